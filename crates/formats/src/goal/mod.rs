//! GOAL, the schedules of LogGOPSim. `docs/formats.md` says how they are read.

mod read;
mod wildcards;

use std::fmt::Write;

pub use read::read;
use windtunnel_graph::ranks::{Step, Unrolled};

const PICOS_PER_NANO: u64 = 1000;

pub fn recognises(start: &str) -> bool {
    read::Words::new(start).next().is_some_and(|word| word.eq_ignore_ascii_case("num_ranks"))
}

/// The ranks have no loops and no collectives.
pub fn write(unrolled: &Unrolled) -> String {
    let mut out = format!("num_ranks {}\n", unrolled.ranks.len());
    for (rank, nodes) in unrolled.ranks.iter().enumerate() {
        _ = writeln!(out, "\nrank {rank} {{");
        for (label, node) in nodes.iter().enumerate() {
            let nanos = unrolled.duration(&node.step).0.saturating_add(PICOS_PER_NANO / 2) / PICOS_PER_NANO;
            _ = match &node.step {
                Step::Send(end) => writeln!(out, "l{label}: send {}b to {} tag {}", end.bytes, end.peer, end.tag),
                Step::Receive(end) => writeln!(out, "l{label}: recv {}b from {} tag {}", end.bytes, end.peer, end.tag),
                Step::Compute(_) => writeln!(out, "l{label}: calc {nanos}"),
                _ => writeln!(out, "l{label}: calc {nanos} cpu 1"),
            };
            node.after.iter().for_each(|other| _ = writeln!(out, "l{label} requires l{other}"));
        }
        out += "}\n";
    }
    out
}
