//! Ideal machines and hand-written programs.

use std::io::Write;

use windtunnel_engine::{Failure, Outcome, Settings, simulate};
use windtunnel_graph::text::parse;
use windtunnel_machine::{Machine, load};

/// 1 TFLOP/s and 1 TB/s. Each fabric is one switch with links of 1 GB/s and 1 us, unless it says otherwise.
pub fn machine(fabrics: &[&str], library: &str) -> Machine {
    let mut text =
        format!("[device]\nflops = '1 TFLOP/s'\nmemory = '1 GB'\nmemory_bandwidth = '1 TB/s'\n[library]\n{library}\n");
    for (index, keys) in fabrics.iter().enumerate() {
        text += &format!("[[fabric]]\nname = 'f{index}'\n{}\n", keys.replace("; ", "\n"));
        for (key, default) in [("topology", "switch"), ("bandwidth", "1 GB/s"), ("latency", "1 us")] {
            if !keys.split("; ").any(|line| line.starts_with(key)) {
                text += &format!("{key} = '{default}'\n");
            }
        }
    }
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    load(file.path().to_str().unwrap(), &[]).unwrap()
}

/// `;` separates lines.
pub fn run(devices: u32, text: &str, machine: &Machine, settings: &Settings) -> Result<Outcome, Failure> {
    let text = format!("windtunnel-graph devices={devices}\n{}", text.replace("; ", "\n"));
    simulate(&parse("test", &text).unwrap_or_else(|error| panic!("{error}")), machine, settings, &mut ())
}
