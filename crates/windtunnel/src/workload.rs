//! A program to be simulated, and how it is read.

use std::path::Path;

use windtunnel_base::files::{MAX_WORKLOAD_BYTES, read_text};
use windtunnel_base::units::{parse_bytes, parse_count, parse_time};
use windtunnel_base::{Diagnostic, Result, did_you_mean};
use windtunnel_formats::hlo;
use windtunnel_graph::{Graph, OpKind, stretch, text, verify};

use crate::{Error, Inspection};

/// What the user knows that the file does not say.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions(hlo::Options);

impl ReadOptions {
    /// Runs a purely data-parallel program on this many devices, or states the count for a dump that has none.
    pub fn devices(mut self, devices: u32) -> Self {
        self.0.devices = Some(devices);
        self
    }

    /// Sets the trip count of the loop `name`, or of every loop whose count is unknown.
    pub fn trip_count(mut self, name: Option<&str>, trips: u64) -> Self {
        self.0.trip_counts.push((name.map(String::from), trips));
        self
    }

    /// Sets the cost of an instruction, custom-call target, kernel or opcode of an HLO dump: a time
    /// such as `2ms`, or `flops:1e12,bytes:64MB`.
    pub fn kernel_cost(mut self, name: &str, cost: &str) -> Result<Self, Error> {
        let cost = parse_cost(cost).map_err(|error| Error::input(error.about(&format!("the cost of `{name}`"))))?;
        self.0.kernel_costs.push((name.into(), cost));
        Ok(self)
    }

    /// Sets the probability of each arm of the branch `name`.
    pub fn branch(mut self, name: &str, probabilities: &[f64]) -> Self {
        self.0.branch_probabilities.push((name.into(), probabilities.into()));
        self
    }
}

fn parse_cost(text: &str) -> Result<hlo::KernelCost> {
    let mut cost = hlo::KernelCost::default();
    for part in text.split(',') {
        let (key, value) = part.split_once([':', '=']).unwrap_or(("time", part));
        match key.trim().to_ascii_lowercase().as_str() {
            "time" => cost.time = Some(parse_time(value)?),
            "flops" => cost.flops = Some(parse_count(value)?),
            "bytes" => cost.bytes = Some(parse_bytes(value)?),
            _ => {
                return Err(
                    Diagnostic::new(format!("`{key}` is no cost")).with_help("write 2ms, or flops:1e12,bytes:64MB")
                );
            }
        }
    }
    Ok(cost)
}

/// A parallel program.
#[derive(Clone, Debug)]
pub struct Workload {
    pub(crate) graph: Graph,
    /// Why this file of a folder was read.
    pub(crate) picked: Option<String>,
}

impl Workload {
    /// Reads an HLO dump, an `--xla_dump_to` folder or a Windtunnel graph. The content decides which.
    pub fn load(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self, Error> {
        let path = path.as_ref();
        let pick = path.is_dir().then(|| hlo::pick_from_dump_folder(path)).transpose().map_err(Error::input)?;
        let path = pick.as_ref().map_or(path, |pick| &pick.path);
        let text = read_text(path, MAX_WORKLOAD_BYTES).map_err(Error::input)?;
        let workload = Self::parse(&path.display().to_string(), &text, options)?;
        Ok(Self { picked: pick.map(|pick| pick.reason), ..workload })
    }

    /// Reads HLO or a Windtunnel graph from memory. `name` stands for the file in messages.
    pub fn parse(name: &str, text: &str, options: &ReadOptions) -> Result<Self, Error> {
        read(name, text, &options.0).map(|graph| Self { graph, picked: None }).map_err(Error::input)
    }

    /// What the program holds, whatever the machine.
    pub fn inspect(&self) -> Inspection {
        Inspection::of(self)
    }

    /// The program in Windtunnel's own text form.
    pub fn to_text(&self) -> String {
        text::print(&self.graph)
    }
}

fn read(name: &str, source: &str, options: &hlo::Options) -> Result<Graph> {
    let mut graph = if source.len() as u64 > MAX_WORKLOAD_BYTES {
        return Err(Diagnostic::new(format!("it is larger than the limit of {MAX_WORKLOAD_BYTES} bytes")).in_file(name));
    } else if text::recognises(source) {
        let mut graph = text::parse(name, source)?;
        amend(&mut graph, options).map_err(|error| error.in_file(name))?;
        graph
    } else if hlo::recognises(source) {
        hlo::read(name, source, options)?
    } else {
        let fault = if source.trim().is_empty() { "it is empty" } else { "it is no workload that Windtunnel reads" };
        let help = "HLO text starts with `HloModule`, and a Windtunnel graph with `windtunnel-graph`";
        return Err(Diagnostic::new(fault).in_file(name).with_help(help));
    };
    options.devices.map_or(Ok(()), |devices| stretch(&mut graph, devices))?;
    Ok(graph)
}

/// Applies the options to a graph that was read from its own text form.
fn amend(graph: &mut Graph, options: &hlo::Options) -> Result<()> {
    if let Some((name, _)) = options.kernel_costs.first() {
        return Err(Diagnostic::new(format!("the cost of `{name}` is for HLO dumps"))
            .with_help("in a graph, write `time=` on the operation"));
    }
    let named = |graph: &Graph, kind: &str, name: Option<&str>| {
        let of_kind = || graph.ops.iter().filter(|(_, op)| op.kind.name() == kind);
        let is_guessed = |kind: &OpKind| matches!(kind, OpKind::Loop { guessed: true, .. });
        let chosen = of_kind().filter(|&(id, op)| name.map_or(is_guessed(&op.kind), |name| graph.op_name(id) == name));
        let chosen: Vec<_> = chosen.map(|(id, _)| id).collect();
        let fault = name
            .map_or("no loop has an unknown trip count".into(), |name| format!("there is no {kind} named `{name}`"));
        let help = || did_you_mean(name.unwrap_or(""), of_kind().map(|(id, _)| graph.op_name(id)));
        if chosen.is_empty() { Err(Diagnostic::new(fault).with_help(help())) } else { Ok(chosen) }
    };
    let mut settled = Vec::new();
    for (name, count) in &options.trip_counts {
        for id in named(graph, "loop", name.as_deref())? {
            if let OpKind::Loop { trips, guessed, .. } = &mut graph.ops[id].kind {
                (*trips, *guessed) = (*count, false);
            }
            settled.extend(graph.ops[id].caveat.take());
        }
    }
    for (name, probabilities) in &options.branch_probabilities {
        for id in named(graph, "branch", Some(name))? {
            match &mut graph.ops[id].kind {
                OpKind::Branch(arms) if arms.len() == probabilities.len() => {
                    arms.iter_mut().zip(probabilities).for_each(|(arm, &probability)| arm.probability = probability);
                }
                _ => return Err(graph.error_at(id, "give one probability for each of its arms")),
            }
            settled.extend(graph.ops[id].caveat.take());
        }
    }
    graph.drop_unused_caveats(&settled);
    verify(graph)
}
