//! A program to be simulated, and how it is read.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use windtunnel_base::files::{MAX_WORKLOAD_BYTES, read_text};
use windtunnel_base::units::{parse_bytes, parse_count, parse_time};
use windtunnel_base::{Diagnostic, Result, did_you_mean};
use windtunnel_formats::source::{self, Format};
use windtunnel_formats::{chakra, goal, hlo, paragraph, patterns, pytorch};
use windtunnel_graph::{Graph, OpKind, stretch, text, verify};

use windtunnel_models::Facts;

use crate::kernels::{KernelOptions, TaskGraph};
use crate::{Error, Inspection, Machine, Options};

/// What the user knows that the file does not say.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    common: hlo::Options,
    group_file: Option<PathBuf>,
    dimensions: Option<Vec<u32>>,
    dimensions_of_machine: Vec<u32>,
    machine_size: Option<u32>,
    settings: Vec<String>,
    /// If it has processors.
    machine: Option<Machine>,
    pub(crate) of_kernels: KernelOptions,
}

impl ReadOptions {
    /// Runs a purely data-parallel program or a model workload on this many devices, or states the
    /// count for a dump that has none.
    pub fn devices(mut self, devices: u32) -> Self {
        self.common.devices = Some(devices);
        self
    }

    /// Sets the trip count of the loop `name`, or of every loop whose count is unknown.
    pub fn trip_count(mut self, name: Option<&str>, trips: u64) -> Self {
        self.common.trip_counts.push((name.map(String::from), trips));
        self
    }

    /// Sets the cost of an instruction, custom-call target, kernel or opcode of an HLO dump: a time
    /// such as `2ms`, or `flops:1e12,bytes:64MB`.
    pub fn kernel_cost(mut self, name: &str, cost: &str) -> Result<Self, Error> {
        let cost = parse_cost(cost).map_err(|error| Error::input(error.about(&format!("the cost of `{name}`"))))?;
        self.common.kernel_costs.push((name.into(), cost));
        Ok(self)
    }

    /// Sets the probability of each arm of the branch `name`.
    pub fn branch(mut self, name: &str, probabilities: &[f64]) -> Self {
        self.common.branch_probabilities.push((name.into(), probabilities.into()));
        self
    }

    /// Changes a key of a model workload, as in `parallel.tensor=8`.
    pub fn set(mut self, setting: &str) -> Self {
        self.settings.push(setting.into());
        self
    }

    /// Names Chakra's group file.
    pub fn groups(self, path: impl AsRef<Path>) -> Self {
        Self { group_file: Some(path.as_ref().into()), ..self }
    }

    /// Gives the sizes that Chakra's `involved_dim` refers to, innermost first.
    pub fn dimensions(self, sizes: &[u32]) -> Self {
        Self { dimensions: Some(sizes.into()), ..self }
    }

    /// Takes what a workload leaves to its machine from this one: a fabric for each of Chakra's dimensions, and
    /// the processors for a graph of kernels.
    pub fn machine(self, machine: &Machine) -> Self {
        let sizes =
            machine.description.fabrics.iter().map(|fabric| fabric.size.or(fabric.max_size).unwrap_or(u32::MAX));
        let ratios = sizes.scan(1, |inner, size| Some(size / std::mem::replace(inner, size)));
        let machine_size = machine.description.fabrics.last().and_then(|fabric| fabric.size);
        let machine = (!machine.description.processors.is_empty()).then(|| machine.clone());
        Self { dimensions_of_machine: ratios.collect(), machine_size, machine, ..self }
    }

    fn refuse_settings(&self, name: &str) -> Result<()> {
        let fault = |setting| Diagnostic::new(format!("it is no model workload, so it takes no --set {setting}"));
        self.settings.first().map_or(Ok(()), |setting| Err(fault(setting).in_file(name)))
    }

    fn refuse_those_of_kernels(&self, name: &str) -> Result<()> {
        let message = "it is no graph of kernels or tasks, so it takes no --policy, --pin, --times, --model, --dialect, --kernels or --var";
        (self.of_kernels == KernelOptions::default())
            .then_some(())
            .ok_or_else(|| Diagnostic::new(message).in_file(name))
    }

    fn refuse_those_of_chakra(&self, name: &str) -> Result<()> {
        let fault = || Diagnostic::new("it is no Chakra trace, so it takes no --groups or --dimensions").in_file(name);
        (self.group_file.is_none() && self.dimensions.is_none()).then_some(()).ok_or_else(fault)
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
    pub(crate) facts: Option<Facts>,
    /// It is scheduled anew for each machine, and `graph` is only one such schedule.
    pub(crate) tasks: Option<Arc<TaskGraph>>,
}

impl Workload {
    pub(crate) fn of(graph: Graph) -> Self {
        Self { graph, picked: None, facts: None, tasks: None }
    }

    pub(crate) fn graph_on(&self, machine: &Machine, options: &Options) -> Result<Cow<'_, Graph>, Error> {
        let lowered = self
            .tasks
            .as_ref()
            .map(|own| own.lower(Some(machine), options.settings.seed))
            .transpose()
            .map_err(Error::input)?;
        Ok(lowered.map_or(Cow::Borrowed(&self.graph), |own| Cow::Owned(own.graph)))
    }

    /// Reads a file or a folder of HLO, StableHLO, Chakra or PyTorch traces, ParaGraph graphs, a GOAL
    /// schedule, a model workload, a graph of kernels or a Windtunnel graph. The content decides which.
    /// A name that is no file may be that of a model, such as `llama3-70b`.
    pub fn load(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self, Error> {
        load(path.as_ref(), options).map_err(Error::input)
    }

    /// Reads HLO, StableHLO, GOAL, a model workload or a Windtunnel graph from memory. `name` stands for the file in messages.
    pub fn parse(name: &str, text: &str, options: &ReadOptions) -> Result<Self, Error> {
        options.refuse_those_of_chakra(name).and_then(|()| read_any(name, text, options)).map_err(Error::input)
    }

    /// `steps` of `stencil-7`, `stencil-27`, `conjugate-gradient`, `fft` or `sweep`, on a `grid` of
    /// ranks with up to three axes. Each rank has a cube with `cells` along an edge.
    pub fn generate(pattern: &str, grid: &[u32], cells: u64, steps: u64) -> Result<Self, Error> {
        if grid.len() > 3 {
            return Err(Error::input(Diagnostic::new(format!("a grid has at most 3 axes, not {}", grid.len()))));
        }
        let grid = [0, 1, 2].map(|axis| grid.get(axis).copied().unwrap_or(1));
        let text = patterns::generate(pattern, patterns::Size { grid, cells, steps }).map_err(Error::input)?;
        Self::parse(pattern, &text, &ReadOptions::default())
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

/// A name that is no file may be that of a model's preset.
pub(crate) fn preset_text(path: &Path) -> Option<String> {
    let name = windtunnel_models::presets().find(|own| path.as_os_str().eq_ignore_ascii_case(own) && !path.exists())?;
    Some(format!("[model]\npreset = \"{name}\"\n"))
}

fn load(path: &Path, options: &ReadOptions) -> Result<Workload> {
    let (name, common) = (path.display().to_string(), &options.common);
    windtunnel_base::confinement::check(path).map_err(|error| Diagnostic::new(error.to_string()).in_file(&name))?;
    if let Some(text) = preset_text(path) {
        return options.refuse_those_of_chakra(&name).and_then(|()| read_any(&name, &text, options));
    }
    let found = source::find(path, common.devices.is_some())?;
    if found.format != Format::Chakra {
        options.refuse_those_of_chakra(&name)?;
    }
    let read_file = |path: &Path| read_any(&path.display().to_string(), &read_text(path, MAX_WORKLOAD_BYTES)?, options);
    let mut picked =
        (!path.is_dir() && found.files.len() > 1).then(|| format!("all {} files of its set", found.files.len()));
    let mut graph = match found.format {
        Format::Text => return read_file(&found.files[0]),
        Format::Dump => {
            let pick = hlo::pick_from_dump_folder(path)?;
            return Ok(Workload { picked: Some(pick.reason), ..read_file(&pick.path)? });
        }
        Format::ParaGraph => paragraph::read(&name, &found.files)?,
        Format::PyTorch => pytorch::read(&name, &found.files)?,
        Format::Chakra => {
            if let (None, Some(file)) = (&options.group_file, &found.group_file) {
                picked = Some(format!("{} traces, and the groups of {}", found.files.len(), file.display()));
            }
            let group_file = options.group_file.clone().or(found.group_file);
            let dimensions = options.dimensions.as_ref().unwrap_or(&options.dimensions_of_machine).clone();
            let (devices, machine_size) = (common.devices, options.machine_size);
            chakra::read(&name, &found.files, &chakra::Options { group_file, dimensions, devices, machine_size })?
        }
    };
    options.refuse_settings(&name).and_then(|()| options.refuse_those_of_kernels(&name))?;
    amend(&mut graph, common).map_err(|error| error.in_file(&name))?;
    common.devices.map_or(Ok(()), |devices| stretch(&mut graph, devices))?;
    Ok(Workload { picked, ..Workload::of(graph) })
}

fn is_program(source: &str) -> bool {
    text::recognises(source) || goal::recognises(source) || hlo::recognises(source)
}

pub(crate) fn is_model(source: &str) -> bool {
    !is_program(source) && windtunnel_models::recognises(source)
}

fn of_tasks(mut tasks: TaskGraph, options: &ReadOptions) -> Result<Workload> {
    let own = &options.common;
    if own.devices.is_some()
        || !(own.trip_counts.is_empty() && own.kernel_costs.is_empty() && own.branch_probabilities.is_empty())
    {
        let error =
            Diagnostic::new("a graph of kernels or tasks takes no --devices, --trip-count, --kernel-cost or --branch");
        return Err(error.in_file(&tasks.file).with_help("--set processor.NAME.count=N gives it more devices"));
    }
    options.refuse_settings(&tasks.file)?;
    let graph = tasks.lower_anyhow(options.machine.as_ref())?;
    Ok(Workload { tasks: Some(Arc::new(tasks)), ..Workload::of(graph) })
}

fn read_any(name: &str, source: &str, options: &ReadOptions) -> Result<Workload> {
    if !is_program(source)
        && let Some(tasks) = TaskGraph::parse(name, source, &options.of_kernels)
    {
        return of_tasks(tasks?, options);
    }
    options.refuse_those_of_kernels(name)?;
    if !is_model(source) {
        let graph = read(name, source, &options.common)?;
        return options.refuse_settings(name).map(|()| Workload::of(graph));
    } else if !(options.common.trip_counts.is_empty() && options.common.branch_probabilities.is_empty()) {
        return Err(Diagnostic::new("a model workload takes no --trip-count or --branch")
            .in_file(name)
            .with_help("use --set"));
    }
    let (mut graph, facts) = windtunnel_models::read(name, source, &options.settings, options.common.devices)?;
    amend(&mut graph, &options.common).map_err(|error| error.in_file(name))?;
    Ok(Workload { facts: Some(facts), ..Workload::of(graph) })
}

fn read(name: &str, source: &str, options: &hlo::Options) -> Result<Graph> {
    let mut graph = if source.len() as u64 > MAX_WORKLOAD_BYTES {
        return Err(Diagnostic::new(format!("it is larger than the limit of {MAX_WORKLOAD_BYTES} bytes")).in_file(name));
    } else if text::recognises(source) || goal::recognises(source) {
        let mut graph = if text::recognises(source) { text::parse } else { goal::read }(name, source)?;
        amend(&mut graph, options).map_err(|error| error.in_file(name))?;
        graph
    } else if hlo::recognises(source) {
        hlo::read(name, source, options)?
    } else {
        let fault = if source.trim().is_empty() { "it is empty" } else { "it is no workload that Windtunnel reads" };
        let help = "HLO starts with `HloModule`, StableHLO with `module`, GOAL with `num_ranks`, a model with `[model]` and a \
                    Windtunnel graph with `windtunnel-graph`; Chakra, ParaGraph, PyTorch profiler and DAG files are read too";
        return Err(Diagnostic::new(fault).in_file(name).with_help(help));
    };
    options.devices.map_or(Ok(()), |devices| stretch(&mut graph, devices))?;
    Ok(graph)
}

/// Applies the options to a graph that was not read from HLO.
fn amend(graph: &mut Graph, options: &hlo::Options) -> Result<()> {
    if let Some((name, _)) = options.kernel_costs.first() {
        return Err(Diagnostic::new(format!("the cost of `{name}` is for HLO dumps")).with_help("use --compute-table"));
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
    if options.branch_probabilities.is_empty() { Ok(()) } else { verify(graph) }
}
