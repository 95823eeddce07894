//! Runs a workload on a machine, and says where the time went.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use windtunnel_base::units::show_si;
use windtunnel_compute::peak_rate;
use windtunnel_engine::{OpTimes, Outcome};
use windtunnel_graph::{CaveatId, Graph, NumberType, OpId, OpKind};
use windtunnel_machine::Device;
use windtunnel_models::{Facts, HOST_SOURCE, Purpose};

use crate::explain::Traced;
use crate::inspection::peak_of_all_devices;
use crate::machine::serialize_count;
use crate::subject::Subject;
use crate::{Error, Explanation, Fidelity, Machine, Model, Options, Packets, Throughput, Warning, Workload};

/// The most operations, and collectives, that a result lists.
pub(crate) const LISTED: usize = 100;

/// A prediction.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// The file that was read.
    pub file: String,
    /// Why that file was picked, if a folder was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub picked: Option<String>,
    /// The preset or file of the machine.
    pub machine: String,
    /// The devices that ran it.
    pub devices: u32,
    /// How the ranks were placed on them, in words.
    pub placement: String,
    /// From the start until the last device has finished.
    pub time_s: f64,
    /// Where nine in ten real runs are expected to lie, by how well such predictions have done.
    pub time_range_s: [f64; 2],
    /// Where that time went.
    pub breakdown: Breakdown,
    /// FLOPs done by the mean device.
    #[serde(serialize_with = "serialize_count")]
    pub flops: f64,
    /// Their rate, as a share of the device's peak for the kind of arithmetic that most of them are.
    pub flop_utilization: f64,
    /// The most memory that any device has in use.
    pub peak_memory_bytes: u64,
    /// The memory that a device has.
    pub memory_capacity_bytes: u64,
    /// Whether the one is within the other.
    pub fits: bool,
    /// Bytes that all devices sent.
    pub bytes_sent: u128,
    /// Bytes sent into each fabric, by its name.
    #[serde(serialize_with = "serialize_pairs", deserialize_with = "deserialize_pairs")]
    pub fabric_bytes: Vec<(String, u128)>,
    /// The 100 costliest kernels, copies and delays. Those from one place in the source count as one.
    pub operations: Vec<OperationTime>,
    /// The 100 costliest collectives, sends and receives, by their exposed time; likewise merged.
    pub collectives: Vec<CollectiveTime>,
    /// For a model workload: its size, memory and configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Model>,
    /// For a model workload: tokens a second, MFU and the like.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throughput: Option<Throughput>,
    /// On the packet network: queues, pauses, marks, drops and the times of the messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packets: Option<Packets>,
    /// If parts of it ran in detail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fidelity: Option<Fidelity>,
    /// With the cycle-level GPU: the names of the kernels for which it has no built-in one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub analytic_operations: Vec<String>,
    /// The simulated time of the last checkpoint that was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_at_s: Option<f64>,
    /// That of the checkpoint from which it went on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_at_s: Option<f64>,
    /// If [`Options::explain`] or [`Options::report`] asked for it. Its fields stand beside these in the JSON.
    #[serde(flatten)]
    pub explanation: Option<Explanation>,
    /// What the prediction rests on.
    pub warnings: Vec<Warning>,
    /// What it took to compute.
    pub stats: Stats,
    /// If [`Options::log`] asked for it: a CSV line for each operation of each device, with ParaGraph's columns.
    #[serde(skip)]
    pub log: Option<String>,
    /// If [`Options::timeline`] asked for it: Chrome trace events, which Perfetto opens.
    #[serde(skip)]
    pub timeline: Option<String>,
    /// If [`Options::report`] asked for it: a page of HTML that stands alone.
    #[serde(skip)]
    pub report: Option<String>,
}

/// Means over the devices, which add up to the run's time.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// A kernel or a copy was running.
    pub compute_s: f64,
    /// Nothing was, while the device's data was on the network.
    pub exposed_communication_s: f64,
    /// The rest: waiting for other devices to arrive, delays, or having finished.
    pub idle_s: f64,
}

/// The time of an operation, as a mean over all devices.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct OperationTime {
    /// Its name in the workload.
    pub name: String,
    /// Such as `compute` or `all-reduce`.
    pub kind: String,
    /// Its name in the user's own code, where known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// `file:line` in the user's own code, where known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// How often it ran.
    #[serde(serialize_with = "serialize_count")]
    pub count: f64,
    /// For how long it was under way, in all.
    pub time_s: f64,
}

/// The time of an operation that communicates.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct CollectiveTime {
    /// Its name, count and time.
    #[serde(flatten)]
    pub operation: OperationTime,
    /// The part of its time that no compute hid.
    pub exposed_s: f64,
    /// The whole buffer, as in nccl-tests.
    pub bytes: u64,
    /// Members of a group; 2 for pairs.
    pub group_size: u32,
    /// How it was carried out.
    #[serde(flatten)]
    pub method: Method,
}

/// How the library carried out a collective.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Method {
    /// The algorithm that ran.
    pub algorithm: String,
    /// Its protocol, if the machine has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<String>,
    /// The pieces in which the buffer went through it.
    pub chunks: u32,
}

/// The work of the simulation itself.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Completions of kernels, delays and messages that were simulated.
    pub events: u64,
    /// Data packets times the links that they crossed; 0 on a network that has no packets.
    pub packet_hops: u64,
    /// Devices that were simulated, each standing for its like.
    pub device_classes: u32,
    /// Iterations of steady loops that were skipped.
    pub skipped_iterations: u64,
}

pub(crate) fn serialize_pairs<S: serde::Serializer>(
    pairs: &[(String, impl Serialize)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

pub(crate) fn deserialize_pairs<'a, D: serde::Deserializer<'a>, T: Deserialize<'a>>(
    deserializer: D,
) -> Result<Vec<(String, T)>, D::Error> {
    Ok(IndexMap::<String, T>::deserialize(deserializer)?.into_iter().collect())
}

/// Predicts how long `workload` takes on `machine`.
pub fn run(workload: &Workload, machine: &Machine, options: &Options) -> Result<Run, Error> {
    let subject = Subject::of(workload, machine, options)?;
    let own = options.views.prepare(options);
    let mut outcome = subject.simulate(None, machine, &own)?;
    let (trace, ops) = (outcome.trace.take(), options.views.report.then(|| outcome.ops.clone()));
    let mut run = subject.report(machine, options, outcome);
    add_token_times(&mut run, workload.facts.as_ref(), machine, options)?;
    if options.views.is_asked() {
        let traced = Traced::new(workload, &subject, machine, trace)?;
        traced.add_views(&mut run, &ops.unwrap_or_default(), options)?;
    }
    Ok(run)
}

/// For inference, runs the prefill alone.
pub(crate) fn add_token_times(
    run: &mut Run,
    facts: Option<&Facts>,
    machine: &Machine,
    options: &Options,
) -> Result<(), Error> {
    if let (Some(Facts { purpose: Purpose::Inference { output_length, prefill }, .. }), Some(own)) =
        (facts, &mut run.throughput)
    {
        let (prefill, options) = (Workload::of((**prefill).clone()), options.for_a_part());
        let first_s = Subject::of(&prefill, machine, &options)?.simulate(None, machine, &options)?.time.seconds();
        own.time_to_first_token_s = Some(first_s);
        own.time_per_token_s = (*output_length > 1).then(|| (run.time_s - first_s) / f64::from(output_length - 1));
    }
    Ok(())
}

pub(crate) fn report(
    graph: &Graph,
    picked: Option<String>,
    facts: Option<&Facts>,
    machine: &windtunnel_machine::Machine,
    options: &Options,
    outcome: Outcome,
) -> Run {
    let (time_s, peak_memory_bytes) = (outcome.time.seconds(), peak_of_all_devices(graph));
    let arithmetic = Arithmetic::of(graph, &outcome);
    let mut warnings = caveat_warnings(graph, &outcome);
    if peak_memory_bytes > machine.device.memory {
        let [peak, capacity] = [peak_memory_bytes, machine.device.memory].map(|bytes| show_si(bytes as f64, "B"));
        warnings.push(Warning::new(
            "does-not-fit",
            format!("A device needs {peak} of memory but has {capacity}; the time is as if it fitted."),
        ));
    }
    warnings.extend(arithmetic.missing_rates(&machine.device));
    let is_timed_by_device = !machine.processors.is_empty() && graph.works.iter().any(|own| own.1.duration.is_none());
    let message = "Only a graph of kernels knows unlike processors. Here each rank has the best rates of any.";
    warnings.extend(is_timed_by_device.then(|| Warning::new("ignored-setting", message)));
    let is_software_fitted = facts.is_some_and(|facts| facts.is_validated)
        && options.settings.compute != windtunnel_compute::Choice::Roofline
        && options.models.cycle != Some(true)
        && arithmetic.missing_rates(&machine.device).next().is_none();
    warnings.extend(
        Warning::of_machine(machine)
            .into_iter()
            .chain(Warning::of_network(options.settings.network).filter(|_| !options.detail.is_auto)),
    );
    warnings.extend(setting_warnings(options, &outcome));
    warnings.extend(options.detail_warnings(graph, machine, &outcome));
    let sampled_hops = outcome.fidelity.as_ref().and_then(|own| own.study.as_ref()).map_or(0, |own| own.packet_hops);
    let (mut operations, collectives) = costliest(graph, &outcome);
    operations.retain(|own| facts.is_none() || own.source.as_deref() != Some(HOST_SOURCE));
    let (compute_s, exposed_communication_s) = (outcome.compute_s, outcome.exposed_communication_s);
    Run {
        file: graph.file.clone(),
        picked,
        machine: machine.name.clone(),
        devices: graph.devices,
        time_s,
        time_range_s: crate::error_range::of(time_s, machine, is_software_fitted),
        model: facts.map(Model::of),
        throughput: facts.map(|facts| Throughput::of(facts, graph, &machine.device, &outcome)),
        breakdown: Breakdown { compute_s, exposed_communication_s, idle_s: outcome.idle_s },
        flops: arithmetic.total(),
        flop_utilization: if time_s > 0.0 {
            arithmetic.total() / time_s / arithmetic.peak(&machine.device)
        } else {
            0.0
        },
        peak_memory_bytes,
        memory_capacity_bytes: machine.device.memory,
        fits: peak_memory_bytes <= machine.device.memory,
        bytes_sent: outcome.bytes_sent,
        fabric_bytes: machine.fabrics.iter().map(|fabric| fabric.name.clone()).zip(outcome.fabric_bytes).collect(),
        operations,
        collectives,
        warnings,
        stats: Stats {
            events: outcome.events,
            packet_hops: outcome.packets.as_ref().map_or(sampled_hops, |report| report.packet_hops),
            device_classes: outcome.device_classes as u32,
            skipped_iterations: outcome.skipped_iterations,
        },
        placement: outcome.placement,
        fidelity: outcome.fidelity.map(|own| Fidelity::of(&own, outcome.time, options)),
        analytic_operations: crate::compute::cycle::stayed_analytic(graph),
        checkpoint_at_s: outcome.checkpoints.last().map(|own| own.seconds()),
        resumed_at_s: None,
        explanation: None,
        timeline: None,
        report: None,
        packets: outcome.packets.map(|report| Packets::of(report, outcome.time, machine)),
        log: options.settings.log.then(|| crate::log::to_csv(graph, &outcome.log)),
    }
}

/// The mean device's FLOPs, by their type and by whether they are in matrix products.
struct Arithmetic(IndexMap<(NumberType, bool), f64>);

impl Arithmetic {
    fn of(graph: &Graph, outcome: &Outcome) -> Self {
        let mut sums = IndexMap::new();
        for (op, times) in graph.ops.values().zip(outcome.ops.values()).filter(|(_, times)| times.runs > 0.0) {
            let OpKind::Compute(work) = op.kind else { continue };
            let matrix = graph.works[work].matmuls.iter().map(|matmul| ((matmul.number, true), matmul.flops));
            for (key, flops) in
                matrix.chain(graph.works[work].vector_flops.iter().map(|&(number, flops)| ((number, false), flops)))
            {
                *sums.entry(key).or_default() += times.runs * flops as f64;
            }
        }
        Self(sums)
    }

    fn total(&self) -> f64 {
        self.0.values().fold(0.0, |sum, flops| sum + flops)
    }

    fn peak(&self, device: &Device) -> f64 {
        let commonest = self.0.iter().max_by(|a, b| a.1.total_cmp(b.1));
        commonest.map_or(1.0, |(&(number, is_matrix), _)| {
            device.vector_flops.filter(|_| !is_matrix).unwrap_or(peak_rate(device, number).0)
        })
    }

    /// Counters and indices are too few to matter, so only a noticeable share is reported.
    fn missing_rates<'a>(&'a self, device: &'a Device) -> impl Iterator<Item = Warning> + 'a {
        let noticeable = self.0.iter().filter(|(_, flops)| **flops > 0.01 * self.total());
        let is_listed = |number| device.flops.iter().any(|(known, _)| known.is_none_or(|known| known == number));
        noticeable.filter_map(move |(&(number, is_matrix), _)| {
            let runs_as = match number {
                _ if !peak_rate(device, number).1 => "a narrower type",
                NumberType::F8 | NumberType::F4 if is_matrix && !is_listed(number) => "a wider type, on narrow data",
                _ => return None,
            };
            let name = number.name();
            let message =
                format!("The device has no rate for {name}, which runs as {runs_as}. Set device.flops.{name}.");
            Some(Warning::new("unknown-rate", message))
        })
    }
}

fn caveat_warnings(graph: &Graph, outcome: &Outcome) -> Vec<Warning> {
    let mut marked: IndexMap<CaveatId, Vec<OpId>> = IndexMap::new();
    graph
        .ops
        .iter()
        .for_each(|(id, op)| op.caveat.into_iter().for_each(|caveat| marked.entry(caveat).or_default().push(id)));
    let share = |ops: &Vec<OpId>| {
        let inside = graph.ops_under(ops.iter().flat_map(|&op| graph.ops[op].kind.blocks().map(|(block, _)| block)));
        let all: std::collections::BTreeSet<OpId> = ops.iter().copied().chain(inside).collect();
        // A delay is charged to nothing.
        let own = |op: OpId| match graph.ops[op].kind {
            OpKind::Delay(_) => outcome.ops[op].busy_s,
            _ => outcome.ops[op].charged_s,
        };
        let seconds = all.into_iter().fold(0.0, |sum, op| sum + own(op));
        if seconds > 0.0 { (seconds / outcome.time.seconds()).min(1.0) } else { 0.0 }
    };
    graph
        .caveats
        .iter()
        .map(|(id, caveat)| Warning { time_share: marked.get(&id).map(share), ..Warning::of_caveat(graph, caveat) })
        .collect()
}

fn setting_warnings(options: &Options, outcome: &Outcome) -> Vec<Warning> {
    let calls: Vec<_> =
        outcome.methods.iter().map(|method| (method.call.kind, method.group_size, method.call.bytes)).collect();
    let preferences = &options.settings.preferences;
    let mut unused = preferences.unused(&calls);
    let is_unused = |protocol: &&str| {
        *protocol != "simple" && outcome.methods.iter().all(|method| method.protocol.as_deref() != Some(protocol))
    };
    unused.extend(
        preferences.protocol.map(|protocol| protocol.name()).filter(is_unused).map(|name| format!("protocol `{name}`")),
    );
    let mut warnings: Vec<_> =
        unused.iter().map(|what| Warning::new("ignored-setting", format!("No collective here uses {what}."))).collect();
    warnings.extend(options.ignored.iter().map(|message| Warning::new("ignored-setting", message)));
    if options.settings.checkpoint_at.is_some() && outcome.checkpoints.is_empty() {
        warnings.push(Warning::new(
            "ignored-setting",
            "The run never came to --checkpoint-at, so no checkpoint was written.",
        ));
    }
    warnings
}

fn costliest(graph: &Graph, outcome: &Outcome) -> (Vec<OperationTime>, Vec<CollectiveTime>) {
    let group_size =
        |kind: &OpKind| if let OpKind::Collective { groups, .. } = kind { graph.groups[*groups].size() } else { 2 };
    let mut merged: IndexMap<_, (OpId, OpTimes)> = IndexMap::new();
    for ((id, op), times) in graph.ops.iter().zip(outcome.ops.values()).filter(|(_, times)| times.runs > 0.0) {
        let source = op.source.map(|source| graph.sources[source]).unwrap_or_default();
        let name = Some(graph.text(source.name)).filter(|name| !name.is_empty()).unwrap_or(graph.op_name(id));
        let key = (
            name,
            graph.text(source.file),
            source.line,
            op.kind.name(),
            op.kind.communicated_bytes(),
            group_size(&op.kind),
        );
        let sum = &mut merged.entry(key).or_insert((id, OpTimes::default())).1;
        *sum = OpTimes {
            runs: sum.runs + times.runs,
            busy_s: sum.busy_s + times.busy_s,
            charged_s: sum.charged_s + times.charged_s,
            awaited_s: sum.awaited_s + times.awaited_s,
        };
    }
    let (mut communicating, mut local): (Vec<_>, Vec<_>) =
        merged.into_values().partition(|(id, _)| graph.ops[*id].kind.communicated_bytes().is_some());
    local.sort_by(|a, b| b.1.busy_s.total_cmp(&a.1.busy_s));
    communicating.sort_by(|a, b| b.1.charged_s.total_cmp(&a.1.charged_s).then(b.1.busy_s.total_cmp(&a.1.busy_s)));
    let operation = |&(id, times): &(OpId, OpTimes)| {
        let (source, location) = graph.origin(id);
        let (name, kind) = (graph.op_name(id).into(), graph.ops[id].kind.name().into());
        OperationTime {
            name,
            kind,
            source: source.map(String::from),
            location,
            count: times.runs,
            time_s: times.busy_s,
        }
    };
    let collective = |entry: &(OpId, OpTimes)| {
        let kind = &graph.ops[entry.0].kind;
        let method = outcome.method_of(kind, group_size(kind)).map(|method| Method {
            algorithm: method.algorithm.clone(),
            protocol: method.protocol.clone(),
            chunks: method.chunks,
        });
        let (exposed_s, bytes) = (entry.1.charged_s, kind.communicated_bytes().unwrap_or(0));
        CollectiveTime {
            operation: operation(entry),
            exposed_s,
            bytes,
            group_size: group_size(kind),
            method: method.unwrap_or_default(),
        }
    };
    (local.iter().take(LISTED).map(operation).collect(), communicating.iter().take(LISTED).map(collective).collect())
}
