//! The `phases` lowering: each phase as a wait and one weighted flow for the whole group.
//! `docs/collectives.md` derives the formulas.

use windtunnel_base::Picos;
use windtunnel_graph::CollectiveKind;
use windtunnel_machine::{Machine, Protocol, Selection};

use crate::routed::{Fullest, Hop, Pace, RoutedPhase};
use crate::{Decision, Routed};

/// A ring's waiting and draining alternate step by step. It is cut into at most this many turns of
/// each, so that other traffic meets it at about the right moments.
const MAX_TURNS: u32 = 8;

/// NCCL's tuning model (2.30, tuning.cc) rates a tree at 0.92 of a ring. Inside a node of eight its
/// chain also moves twice the buffer on a link, where the ring that stands for it here moves 7/4.
const NCCL_TREE_EFFICIENCY: f64 = 0.92 * 7.0 / 8.0;

/// nccl-tests' factor from bytes over time to "bus bandwidth", which compares with a link's.
pub fn bus_factor(kind: CollectiveKind, devices: u32) -> f64 {
    use CollectiveKind::*;
    let others = 1.0 - 1.0 / f64::from(devices);
    match kind {
        AllReduce => 2.0 * others,
        AllGather | ReduceScatter | AllToAll | Gather | Scatter => others,
        Permute | Broadcast | Reduce | Barrier => 1.0,
    }
}

/// The price of messages under one protocol.
#[derive(Clone, Copy)]
pub struct Costs<'a> {
    pub machine: &'a Machine,
    pub protocol: Protocol,
    /// The share of the protocol's bandwidth that the algorithm reaches.
    pub efficiency: f64,
}

impl<'a> Costs<'a> {
    pub fn plain(machine: &'a Machine, protocol: Protocol) -> Self {
        Self { machine, protocol, efficiency: 1.0 }
    }

    /// Link time for each byte, on fabric `level` or in memory.
    pub fn overhead(&self, level: Option<usize>) -> f64 {
        level.map_or(1.0, |level| self.machine.fabrics[level].overhead(self.protocol) / self.efficiency)
    }

    /// From a send to the first byte's arrival, for a message whose links take `latency`.
    #[inline]
    pub fn latency(&self, level: usize, latency: Picos, bytes: f64, fan_out: u32) -> Picos {
        let fabric = &self.machine.fabrics[level];
        let crossings = if fabric.eager_limit.is_some_and(|limit| bytes > limit as f64) { 3 } else { 1 };
        latency.times(crossings)
            + fabric.costs(self.protocol).software_latency
            + fabric.message_cost.times(fan_out.into())
    }

    /// The factor by which a message outgrows its share of headers, as its last packet is not full.
    #[inline]
    pub fn padding(&self, level: usize, bytes: f64) -> f64 {
        let fabric = &self.machine.fabrics[level];
        if fabric.header == 0 || bytes == 0.0 {
            return 1.0;
        }
        let (packets, header) = (bytes / fabric.payload as f64, fabric.header as f64);
        (bytes + (packets - 1e-9).ceil().max(1.0) * header) / (bytes + packets * header)
    }

    /// What an operation pays once: the start on fabric `level`, and copying `copied` bytes into place.
    pub fn startup(&self, level: Option<usize>, copied: f64) -> Picos {
        let copy = self.machine.library.copy_bandwidth.map_or(0.0, |bandwidth| copied / bandwidth);
        level.map_or(Picos::ZERO, |level| self.machine.fabrics[level].costs(self.protocol).startup)
            + Picos::from_seconds(copy)
    }

    /// One message's wait and its time on the links, in seconds.
    fn hop(&self, hop: &Hop, buffer: f64) -> (f64, f64) {
        let bytes = hop.share * buffer;
        let drain = hop.drain * buffer * self.overhead(hop.drain_level) * self.padding(hop.level, bytes);
        (self.latency(hop.level, hop.latency, bytes, hop.fan_out).seconds(), drain)
    }

    fn busy(&self, fullest: &Fullest, buffer: f64) -> f64 {
        fullest.iter().map(|&(level, seconds)| seconds * buffer * self.overhead(level)).fold(0.0, f64::max)
    }
}

/// `turns` times over: wait, then drain `bytes` of buffer over the loads of `phase`, or of all phases.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stage {
    pub phase: Option<usize>,
    pub turns: u32,
    pub bytes: f64,
    pub max_rate: f64,
    pub(crate) total_wait: Picos,
}

impl Stage {
    /// The first turn takes the picoseconds that do not divide evenly.
    pub fn wait_of_turn(&self, turn: u32) -> Picos {
        let turns = u64::from(self.turns);
        Picos(self.total_wait.0 / turns + if turn == 0 { self.total_wait.0 % turns } else { 0 })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Timing {
    pub startup: Picos,
    pub stages: Vec<Stage>,
    /// The whole operation on an idle machine.
    pub seconds: f64,
}

/// A phase on an idle machine: its length, the part of it that sharing a link cannot hide, and its steps.
#[derive(Clone, Copy, Default)]
struct Length {
    total: f64,
    wait: f64,
    steps: u32,
}

impl RoutedPhase {
    pub fn costs<'a>(&self, costs: Costs<'a>) -> Costs<'a> {
        if self.in_network { Costs { protocol: Protocol::InNetwork, ..costs } } else { costs }
    }

    fn is_tree(&self) -> bool {
        self.paces.iter().all(|pace| matches!(pace, Pace::Rounds { is_tree: true, .. }))
    }

    fn top_level(&self) -> Option<usize> {
        let rounds = self.paces.iter().flat_map(|pace| match pace {
            Pace::Ring { hops, .. } => std::slice::from_ref(hops),
            Pace::Rounds { rounds, .. } => rounds,
        });
        rounds.flatten().map(|(hop, _)| hop.level).max()
    }

    fn length(&self, costs: Costs, buffer: f64, tree_chunks: u32) -> Length {
        let costs = self.costs(costs);
        let busy = costs.busy(&self.fullest, buffer);
        let lengths = self.paces.iter().map(|pace| match pace {
            Pace::Ring { steps, hops } => ring_length(costs, buffer, *steps, hops),
            Pace::Rounds { rounds, is_tree } => {
                let chunks = f64::from(if *is_tree { tree_chunks } else { 1 });
                let mut length = Length { total: busy * (1.0 - 1.0 / chunks), wait: 0.0, steps: 1 };
                for round in rounds {
                    let hops = round.iter().map(|(hop, _)| costs.hop(hop, buffer / chunks));
                    let (wait, drain) = hops.max_by(|a, b| (a.0 + a.1).total_cmp(&(b.0 + b.1))).unwrap_or_default();
                    (length.total, length.wait) = (length.total + wait + drain, length.wait + wait);
                }
                length
            }
        });
        let slowest = lengths.max_by(|a, b| a.total.total_cmp(&b.total)).unwrap_or_default();
        let total = slowest.total.max(busy);
        Length { total, wait: slowest.wait.min(total - busy), ..slowest }
    }
}

/// The first step pays the slowest hop. After it the ring moves at the mean hop time, since a fast
/// hop makes up for a slow one, unless one link's drain is slower still.
fn ring_length(costs: Costs, buffer: f64, steps: u32, hops: &[(Hop, f64)]) -> Length {
    let (mut count, mut time, mut draining, mut slowest_hop, mut slowest_drain) = (0.0, 0.0, 0.0, 0.0f64, 0.0f64);
    for (hop, number) in hops {
        let (wait, drain) = costs.hop(hop, buffer);
        (count, time, draining) = (count + number, time + number * (wait + drain), draining + number * drain);
        (slowest_hop, slowest_drain) = (slowest_hop.max(wait + drain), slowest_drain.max(drain));
    }
    let total = slowest_hop + f64::from(steps - 1) * (time / count).max(slowest_drain);
    // If all hops drain alike, a slower drain adds to every step. If only a few are slow, they have slack.
    let evenness = if slowest_drain > 0.0 { draining / count / slowest_drain } else { 1.0 };
    Length { total, wait: (total - f64::from(steps) * slowest_drain).max(0.0) * evenness, steps }
}

impl Routed {
    pub fn costs<'a>(&self, machine: &'a Machine, protocol: Protocol) -> Costs<'a> {
        let is_plain = self.phases.iter().all(|phase| !phase.in_network);
        let is_nccl_tree =
            machine.library.selection == Selection::Nccl && is_plain && self.has_tree() && !self.is_one_tree();
        Costs { machine, protocol, efficiency: if is_nccl_tree { NCCL_TREE_EFFICIENCY } else { 1.0 } }
    }

    /// In one phase or in all: the outermost fabric, which sets the latency, and the one whose links are fullest.
    pub fn levels(&self, phase: Option<usize>) -> [usize; 2] {
        let phases = phase.map_or(&self.phases[..], |phase| &self.phases[phase..=phase]);
        let outermost = phases.iter().filter_map(RoutedPhase::top_level).max().unwrap_or(0);
        let fullest = phase.map_or(&self.fullest, |phase| &self.phases[phase].fullest);
        let wires = fullest.iter().filter_map(|&(level, seconds)| Some((level?, seconds)));
        [outermost, wires.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(outermost, |own| own.0)]
    }

    pub fn is_one_tree(&self) -> bool {
        matches!(&self.phases[..], [only] if only.is_tree())
    }

    pub fn has_tree(&self) -> bool {
        self.phases.iter().any(RoutedPhase::is_tree)
    }

    /// The protocols that every fabric in use has for `kind`, the plain one first.
    pub fn protocols(&self, machine: &Machine, kind: CollectiveKind) -> Vec<Protocol> {
        use CollectiveKind::*;
        let mut protocols = match kind {
            AllToAll | Permute | Gather | Scatter => vec![Protocol::PointToPoint, Protocol::PointToPointLl],
            // Switches reduce plain data, so what runs beside them is plain too.
            _ if self.phases.iter().any(|phase| phase.in_network) => vec![Protocol::Simple],
            _ => vec![Protocol::Simple, Protocol::Ll128, Protocol::Ll],
        };
        let fabrics = machine.fabrics.iter().zip(&self.fabric_shares).filter(|(_, share)| **share > 0.0);
        let plain = protocols[0];
        protocols.retain(|&protocol| {
            protocol == plain || self.sent > 0.0 && fabrics.clone().all(|(fabric, _)| fabric.states(protocol))
        });
        protocols
    }

    pub fn startup(&self, costs: Costs, bytes: u64) -> Picos {
        let copied = if self.size > 1 { self.copied_share * bytes as f64 } else { 0.0 };
        self.phases.iter().map(|phase| phase.costs(costs).startup(phase.top_level(), copied)).max().unwrap_or_default()
    }

    pub fn timing(&self, machine: &Machine, decision: &Decision, bytes: u64) -> Timing {
        let (costs, buffer, pieces) =
            (self.costs(machine, decision.protocol), bytes as f64, f64::from(decision.pieces));
        let mut lengths: Vec<_> =
            self.phases.iter().map(|phase| phase.length(costs, buffer / pieces, decision.tree_chunks)).collect();
        if self.phases.is_empty() {
            // A group of one has no phase, and a stage of nothing.
            lengths.push(Length::default());
        } else if decision.pieces > 1 && self.phases.len() > 1 {
            // Pieces follow one another through the phases, at the pace of the slowest phase or link.
            let overheads =
                |level| self.phases.iter().filter(move |phase| phase.fullest.iter().any(|entry| entry.0 == level));
            let on_level = |&(level, seconds): &(Option<usize>, f64)| {
                seconds * overheads(level).map(|phase| phase.costs(costs).overhead(level)).fold(0.0, f64::max)
            };
            let busy = buffer * self.fullest.iter().map(on_level).fold(0.0, f64::max);
            let in_turn =
                self.phases.iter().zip(&lengths).filter(|(phase, _)| !phase.is_tree()).map(|(_, length)| length.total);
            let (first, wait) =
                lengths.iter().fold((0.0, 0.0), |sum, length| (sum.0 + length.total, sum.1 + length.wait));
            let total = (first + (pieces - 1.0) * in_turn.fold(busy / pieces, f64::max)).max(busy);
            lengths = vec![Length { total, wait: wait.min(total - busy), steps: 1 }];
        } else {
            let repeat = |length: &Length| Length {
                total: length.total * pieces,
                wait: length.wait * pieces,
                steps: length.steps.saturating_mul(decision.pieces),
            };
            lengths = lengths.iter().map(repeat).collect();
        }
        let stage = |(phase, length): (usize, &Length)| {
            let turns = ((2.0 * f64::from(MAX_TURNS) * length.wait.min(length.total - length.wait) / length.total)
                .ceil() as u32)
                .clamp(1, MAX_TURNS.min(length.steps.max(1)));
            let total_wait = Picos::from_seconds(length.wait);
            let max_rate = if length.total > length.wait && bytes > 0 {
                buffer / (length.total - length.wait)
            } else {
                f64::INFINITY
            };
            let phase = (self.phases.len() == lengths.len()).then_some(phase);
            Stage { phase, turns, bytes: buffer / f64::from(turns), max_rate, total_wait }
        };
        let startup = self.startup(costs, bytes);
        let seconds = startup.seconds() + lengths.iter().map(|length| length.total).sum::<f64>();
        Timing { startup, stages: lengths.iter().enumerate().map(stage).collect(), seconds }
    }
}
