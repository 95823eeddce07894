//! Measurements as a CSV table.

use windtunnel_base::units::{parse_bytes, parse_count};
use windtunnel_base::{Diagnostic, MAX_DEVICES, Result};
use windtunnel_collective::parse_kind;

use crate::Measurement;

/// The separator of the header, if the first line is one.
pub fn separator(text: &str) -> Option<u8> {
    let header = text
        .lines()
        .find(|line| !line.trim().is_empty())
        .filter(|line| line.to_ascii_lowercase().contains("measured_s"))?;
    b"\t;,".iter().copied().find(|&separator| header.contains(char::from(separator)))
}

pub fn read(file: &str, text: &str, separator: u8, machine: &str) -> Result<Vec<Measurement>> {
    let mut reader =
        csv::ReaderBuilder::new().delimiter(separator).trim(csv::Trim::All).flexible(true).from_reader(text.as_bytes());
    let broken = |error: csv::Error| Diagnostic::new(error.to_string()).in_file(file);
    let header = reader.headers().map_err(broken)?.clone();
    let mut measurements = Vec::new();
    for record in reader.records() {
        let record = record.map_err(broken)?;
        let cell = |name: &str| {
            record
                .get(header.iter().position(|known| known.eq_ignore_ascii_case(name))?)
                .filter(|cell| !cell.is_empty())
        };
        if record.iter().all(str::is_empty) || cell("machine").is_some_and(|own| !own.eq_ignore_ascii_case(machine)) {
            continue;
        }
        let needed = |name: &str| cell(name).ok_or_else(|| Diagnostic::new(format!("`{name}` is missing")));
        let measurement = || {
            let devices = u32::try_from(parse_count(needed("devices")?)?)
                .ok()
                .filter(|devices| (2..=MAX_DEVICES).contains(devices));
            let seconds =
                needed("measured_s")?.replace(',', ".").parse().ok().filter(|seconds| (1e-9..1e6).contains(seconds));
            Ok(Measurement {
                kind: parse_kind(needed("collective")?)?,
                bytes: parse_bytes(needed("bytes")?)?,
                devices: devices
                    .ok_or_else(|| Diagnostic::new(format!("`devices` must lie between 2 and {MAX_DEVICES}")))?,
                hosts: Vec::new(),
                algorithm: cell("algorithm").map(String::from),
                seconds: seconds
                    .ok_or_else(|| Diagnostic::new("`measured_s` must be a number of seconds above zero"))?,
            })
        };
        let line = record.position().map_or(0, |position| position.line() as u32);
        measurements.push(measurement().map_err(|error: Diagnostic| error.at_line(file, line))?);
    }
    Ok(measurements)
}
