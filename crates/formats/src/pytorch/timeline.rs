//! What one rank's GPU did, and what its host asked of it. Times are microseconds from the rank's first event.

use std::path::Path;

use rustc_hash::FxHashMap;
use windtunnel_base::files::{MAX_WORKLOAD_BYTES, read_text};
use windtunnel_base::{Diagnostic, Result};
use windtunnel_graph::CollectiveKind;

use super::collectives::{describe, is_communication};
use super::events::{Category, Event, Trace};
use crate::json_error;

/// How far back the ranges around a call are looked for, in ranges that start before it.
const SEARCHED_RANGES: usize = 64;
/// How the host's ranges of the communication library start.
const LIBRARY: [&str; 3] = ["nccl:", "c10d::", "record_param_comms"];
const SYNCHRONIZERS: [(&str, Scope); 4] = [
    ("DeviceSynchronize", Scope::Device),
    ("CtxSynchronize", Scope::Device),
    ("StreamSynchronize", Scope::Stream),
    ("EventSynchronize", Scope::Event),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub kind: CollectiveKind,
    pub bytes: u64,
    pub members: Vec<u32>,
    pub is_group_known: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Kernel,
    Copy,
    Collective(Call),
    Message {
        sends: bool,
        peer: u32,
        bytes: u64,
    },
    /// Communication whose peers the trace does not name.
    Opaque,
}

pub struct Op {
    pub name: String,
    pub kind: Kind,
    pub stream: i64,
    pub start: f64,
    pub end: f64,
}

impl Op {
    pub fn call(&self) -> Option<&Call> {
        if let Kind::Collective(call) = &self.kind { Some(call) } else { None }
    }

    pub fn communicates(&self) -> bool {
        !matches!(self.kind, Kind::Kernel | Kind::Copy)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    /// Of an op, by its index.
    Launch(usize),
    /// Some stream is to wait for another; the trace does not say which.
    WaitOnUnknown,
    /// `stream` is to wait for what `other` was given before the moment `before`.
    Wait { stream: i64, other: i64, before: f64 },
    /// The host waits until `end`.
    Synchronize { scope: Scope, end: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Device,
    Stream,
    Event,
}

pub struct Timeline {
    pub file: String,
    pub rank: u32,
    pub world: u32,
    /// The moment of its first event on a clock that all ranks share.
    pub origin: f64,
    pub length: f64,
    /// By their starts.
    pub ops: Vec<Op>,
    /// Of all threads, in the order of their moments.
    pub requests: Vec<(f64, Request)>,
}

/// A trace's events by their starts, with what is needed to find who launched what.
struct Index<'a> {
    events: &'a [Event<'a>],
    calls: FxHashMap<i64, &'a Event<'a>>,
    /// The library's ranges, and whether each launched a kernel.
    ranges: Vec<(&'a Event<'a>, bool)>,
}

fn of<'a>(events: &'a [Event<'a>], wanted: &'static [Category]) -> impl Iterator<Item = &'a Event<'a>> {
    events.iter().filter(move |event| wanted.contains(&event.category()))
}

impl Timeline {
    pub fn read(path: &Path) -> Result<Self> {
        let (file, text) = (path.display().to_string(), read_text(path, MAX_WORKLOAD_BYTES)?);
        let trace: Trace = serde_json::from_str(&text).map_err(|error| json_error(&file, &text, &error))?;
        let (mut events, run) = (trace.trace_events, trace.distributed_info);
        events.retain(|event| event.category() != Category::Other);
        events.sort_by(|a, b| a.start().total_cmp(&b.start()));
        let first = events.first().map_or(0.0, Event::start);
        events.iter_mut().for_each(|event| event.ts = Some(event.start() - first));
        let is_library = |range: &&Event| LIBRARY.iter().any(|start| range.name.starts_with(start));
        let mut index = Index {
            events: &events,
            calls: of(&events, &[Category::Runtime]).filter_map(|call| Some((call.correlation()?, call))).collect(),
            ranges: of(&events, &[Category::Host]).filter(is_library).map(|range| (range, false)).collect(),
        };
        let mut requests = Vec::new();
        let ops = index.ops(&run, &mut requests).map_err(|error| error.in_file(&file))?;
        index.add_waits(&mut requests);
        requests.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (origin, length) =
            (first + trace.base_time_nanoseconds / 1e3, events.iter().map(Event::end).fold(0.0, f64::max));
        Ok(Self { file, rank: run.rank, world: run.world_size, origin, length, ops, requests })
    }
}

impl Index<'_> {
    fn ranges_around(&self, call: &Event) -> Vec<usize> {
        let before = self.ranges.partition_point(|range| range.0.start() <= call.start());
        (0..before).rev().take(SEARCHED_RANGES).filter(|&index| self.ranges[index].0.encloses(call)).collect()
    }

    fn ops(&mut self, run: &super::events::Distributed, requests: &mut Vec<(f64, Request)>) -> Result<Vec<Op>> {
        let (mut ops, mut own_device, mut latest_launches) = (Vec::new(), None, FxHashMap::default());
        for event in of(self.events, &[Category::Kernel, Category::Copy]) {
            let call = event.correlation().and_then(|id| self.calls.get(&id).copied());
            let kind = match event.category() {
                Category::Copy => Kind::Copy,
                _ if is_communication(&event.name) => {
                    let own = call.map(|call| self.ranges_around(call)).unwrap_or_default();
                    own.iter().for_each(|&index| self.ranges[index].1 = true);
                    let described =
                        describe(event, &own.iter().map(|&index| self.ranges[index].0).collect::<Vec<_>>(), run);
                    described.map_err(|error| error.about(&format!("`{}` at {:.0} us", event.name, event.start())))?
                }
                _ => Kind::Kernel,
            };
            let args = event.args.as_deref();
            if let Some(device) = args.and_then(|args| args.device.as_i64()).filter(|_| kind == Kind::Kernel)
                && let Some(other) = own_device.replace(device).filter(|&other| other != device)
            {
                return Err(Diagnostic::new(format!(
                    "it has kernels of GPUs {other} and {device}, but a rank is one GPU"
                )));
            }
            let stream = args.and_then(|args| args.stream.as_i64()).or(event.tid.as_i64()).unwrap_or(0);
            // The host's clock and the GPU's differ a little. An op whose launch was not recorded is taken as just launched.
            let latest = latest_launches.entry(stream).or_insert(0.0);
            *latest = call.map_or(event.start(), |call| call.start().min(event.start())).max(*latest);
            requests.push((*latest, Request::Launch(ops.len())));
            // A copy into pageable memory holds the host until it is done.
            let holder = call.filter(|call| event.name.contains("DtoH") && call.end() >= event.end());
            requests
                .extend(holder.map(|call| (*latest, Request::Synchronize { scope: Scope::Stream, end: call.end() })));
            ops.push(Op { name: event.name.to_string(), kind, stream, start: event.start(), end: event.end() });
        }
        let none = || Diagnostic::new("it has no GPU kernels").with_help("record it with `ProfilerActivity.CUDA`");
        Some(ops).filter(|ops| !ops.is_empty()).ok_or_else(none)
    }

    fn add_waits(&self, requests: &mut Vec<(f64, Request)>) {
        let recorded = of(self.events, &[Category::Sync]).filter_map(|event| {
            let args = event.args.as_ref().filter(|_| event.name.contains("Wait Event"))?;
            let before = self.calls.get(&args.wait_on_cuda_event_record_corr_id?)?.start();
            Some((
                event.correlation()?,
                Request::Wait { stream: args.stream.as_i64()?, other: args.wait_on_stream?, before },
            ))
        });
        let recorded: FxHashMap<i64, Request> = recorded.collect();
        for call in of(self.events, &[Category::Runtime]) {
            // The waits of a collective's own launch are the library's, and hold up no other stream.
            let unknown = || {
                self.ranges_around(call)
                    .into_iter()
                    .all(|index| !self.ranges[index].1)
                    .then_some(Request::WaitOnUnknown)
            };
            let request = match SYNCHRONIZERS.into_iter().find(|(name, _)| call.name.contains(name)) {
                Some((_, scope)) => Some(Request::Synchronize { scope, end: call.end() }),
                None if call.name.contains("StreamWaitEvent") => {
                    call.correlation().and_then(|id| recorded.get(&id).copied()).or_else(unknown)
                }
                None => None,
            };
            requests.extend(request.map(|request| (call.start(), request)));
        }
    }
}
