//! Traces of the PyTorch profiler (Kineto), one file for each rank. `docs/traces.md` says how they are replayed.

mod collectives;
mod events;
mod replay;
mod timeline;

use std::collections::BTreeMap;
use std::path::PathBuf;

use indexmap::IndexMap;
use timeline::{Kind, Timeline};
use windtunnel_base::{Diagnostic, MAX_DEVICES, Result};
use windtunnel_graph::Graph;
use windtunnel_graph::ranks::Assembler;

use crate::profile::{Entry, Profile, collective_name};

pub fn recognises(start: &str) -> bool {
    let keys = ["\"traceEvents\"", "\"schemaVersion\"", "\"deviceProperties\"", "\"distributedInfo\""];
    start.trim_start().starts_with('{') && keys.iter().any(|key| start.contains(key))
}

/// The ranks' timelines in order and on one clock, and how many ranks the run had.
fn load(name: &str, files: &[PathBuf]) -> Result<(Vec<Timeline>, u32)> {
    let mut ranks = BTreeMap::<u32, Timeline>::new();
    for path in files {
        let own = Timeline::read(path)?;
        if let Some(other) = ranks.get(&own.rank) {
            let error = Diagnostic::new(format!("{} is of rank {} too", other.file, own.rank)).in_file(&own.file);
            return Err(error.with_help("keep one trace of each rank in the folder, or name one file"));
        }
        ranks.insert(own.rank, own);
    }
    let world = ranks.values().map(|own| own.world.max(own.rank.saturating_add(1))).max().unwrap_or(1);
    if world > MAX_DEVICES {
        return Err(Diagnostic::new(format!("its {world} ranks exceed the limit of {MAX_DEVICES}")).in_file(name));
    } else if let Some(missing) = (0..world).find(|rank| files.len() > 1 && !ranks.contains_key(rank)) {
        let error = Diagnostic::new(format!("the trace of rank {missing} is missing; the run had {world} ranks"));
        return Err(error.in_file(name).with_help("give the traces of all ranks, or one file to stand for all"));
    }
    let mut ranks: Vec<Timeline> = ranks.into_values().collect();
    align(&mut ranks, world);
    Ok((ranks, world))
}

/// Hosts' clocks differ, but a collective of all ranks ends at about one moment for all.
fn align(ranks: &mut [Timeline], world: u32) {
    let ends = |own: &Timeline| -> Vec<f64> {
        let of_all = own.ops.iter().filter(|op| op.call().is_some_and(|call| call.members.len() == world as usize));
        of_all.map(|op| op.end).collect()
    };
    let (first_ends, first_origin) = (ends(&ranks[0]), ranks[0].origin);
    for own in ranks.iter_mut() {
        let mut leads: Vec<f64> = first_ends.iter().zip(ends(own)).map(|(first, own)| first - own).collect();
        leads.sort_by(f64::total_cmp);
        own.origin = leads.get(leads.len() / 2).copied().unwrap_or(own.origin - first_origin);
    }
    let earliest = ranks.iter().map(|own| own.origin).fold(f64::INFINITY, f64::min);
    ranks.iter_mut().for_each(|own| own.origin -= earliest);
}

/// `name` stands for all of `files`. A single file stands for every rank of its run.
pub fn read(name: &str, files: &[PathBuf]) -> Result<Graph> {
    let (ranks, world) = load(name, files)?;
    let stands_for_all = ranks.len() < world as usize;
    let mut assembler = Assembler::new(name, world);
    assembler.graph.recorded = true;
    if stands_for_all {
        assembler.caveat("one-rank", "One rank's trace stands for all, so no rank waits for a slower one.");
    }
    for own in &ranks {
        let nodes = replay::nodes(own, stands_for_all, &mut assembler);
        assembler.add(own.rank, nodes).map_err(|error| error.in_file(&own.file))?;
    }
    if stands_for_all {
        assembler.stand_for_all().map_err(|error| error.in_file(name))?;
    }
    assembler.even_out_all_to_alls(crate::untyped::uneven_caveat);
    assembler.finish()
}

/// What the traces measured. A collective's kernel also waits for the other members, so each call
/// counts with the time of its last member to arrive, which is the shortest.
pub fn profile(name: &str, files: &[PathBuf]) -> Result<Profile> {
    let (ranks, world) = load(name, files)?;
    let (mut sums, mut calls) = (IndexMap::<_, (f64, f64)>::new(), IndexMap::<_, (u64, f64)>::new());
    for own in &ranks {
        let mut counts = IndexMap::<_, u32>::new();
        for op in &own.ops {
            let seconds = (op.end - op.start) * 1e-6;
            let category = match &op.kind {
                Kind::Collective(call) => {
                    let turn = *counts.entry(&call.members).and_modify(|count| *count += 1).or_default();
                    let known = calls.entry((&call.members, turn, call.kind)).or_insert((call.bytes, seconds));
                    *known = (known.0.max(call.bytes), known.1.min(seconds));
                    continue;
                }
                Kind::Kernel => "kernel",
                Kind::Copy => "copy",
                Kind::Message { .. } | Kind::Opaque => "other communication",
            };
            let sum = sums.entry((op.name.clone(), category)).or_default();
            *sum = (sum.0 + seconds, sum.1 + 1.0);
        }
    }
    for ((_, _, kind), (bytes, seconds)) in calls {
        let sum = sums.entry((collective_name(kind.name(), bytes), kind.name())).or_default();
        *sum = (sum.0 + seconds, sum.1 + 1.0);
    }
    let entry = |((name, category), (total_s, count)): ((_, &str), _)| Entry {
        name,
        category: category.into(),
        total_s,
        count,
    };
    Ok(Profile {
        entries: sums.into_iter().map(entry).collect(),
        span_s: ranks.iter().map(|own| (own.origin + own.length) * 1e-6).reduce(f64::max),
        includes_waiting: ranks.len() < world as usize,
        devices: Some(world),
        unknown_columns: Vec::new(),
    })
}
