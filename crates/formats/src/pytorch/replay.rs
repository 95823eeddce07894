//! Rebuilds who waited for whom in one rank's timeline.
//!
//! The host is one chain of delays, from each request to the next. An op waits for its launch, for
//! its stream and for what other streams it must have waited for, and then for whatever gap remains
//! to its recorded start. So with the recorded communication times, the replay is the recording.

use std::collections::{BTreeMap, VecDeque};

use windtunnel_base::Picos;
use windtunnel_graph::ranks::{self, Assembler, End, Node, Step};

use super::timeline::{Kind, Op, Request, Scope, Timeline};

/// Microseconds by which the recorded ends of two events may be out of order.
const SLACK: f64 = 1.0;
/// A longer gap before an op needs a cause, and an op that ended this shortly before is taken for it.
const HAND_OVER: f64 = 20.0;

#[derive(Default)]
struct Lane {
    /// Its ops, each with the moment of its launch.
    launched: Vec<(f64, usize)>,
    /// Communication that nothing has waited for yet.
    unawaited: VecDeque<usize>,
    /// Ops of other streams that its next op waits for.
    awaited: Vec<usize>,
}

struct Replay<'a, 'b> {
    ops: &'a [Op],
    assembler: &'b mut Assembler,
    nodes: Vec<Node<'a>>,
    node_of_op: Vec<u32>,
    lanes: BTreeMap<i64, Lane>,
    /// The host's latest node, and the recorded moment of its end.
    host: (u32, f64),
    /// The stream of the latest kernel or copy.
    current: Option<i64>,
    /// For each wait on an unknown stream since then, the latest op that every stream had.
    unknown_waits: Vec<usize>,
}

fn picos(micros: f64) -> Picos {
    Picos::from_seconds(micros.max(0.0) * 1e-6)
}

pub fn nodes<'a>(timeline: &'a Timeline, stands_for_all: bool, assembler: &mut Assembler) -> Vec<Node<'a>> {
    let (ops, late) = (&timeline.ops[..], Node::new("(late start)", Step::Delay(picos(timeline.origin)), []));
    let (node_of_op, lanes, unknown_waits) = (vec![0; ops.len()], BTreeMap::new(), Vec::new());
    let mut replay =
        Replay { ops, assembler, nodes: vec![late], node_of_op, lanes, host: (0, 0.0), current: None, unknown_waits };
    let overlaps = overlaps(ops);
    for (index, &(moment, request)) in timeline.requests.iter().enumerate() {
        match request {
            Request::Launch(op) => replay.launch(moment, op, overlaps[op], stands_for_all),
            Request::WaitOnUnknown => replay.unknown_waits.extend(replay.tails().collect::<Vec<_>>()),
            Request::Wait { stream, other, before } => {
                let launched = replay.lanes.get(&other).map_or(&[][..], |lane| &lane.launched);
                let op = launched[..launched.partition_point(|entry| entry.0 < before)].last().map(|entry| entry.1);
                replay.lanes.entry(stream).or_default().awaited.extend(op);
            }
            Request::Synchronize { scope, end } => {
                // If another thread went on launching meanwhile, the host as a whole was not held up.
                let mut meanwhile =
                    timeline.requests[index + 1..].iter().take_while(|(moment, _)| *moment < end - SLACK);
                if !meanwhile.any(|(_, request)| matches!(request, Request::Launch(_))) {
                    replay.synchronize(moment, scope, end);
                }
            }
        }
    }
    // A recording that outlasts the GPU's work ends with the host.
    if ops.iter().all(|op| op.end < timeline.length) {
        replay.advance_host(timeline.length);
    }
    replay.nodes
}

/// For each op, how long it ran beside earlier ones of its unit. A simulated device runs one at a time.
fn overlaps(ops: &[Op]) -> Vec<f64> {
    let mut busy_until = [0.0f64; 2];
    let overlap = |op: &Op| {
        let Some(unit) = [Kind::Kernel, Kind::Copy].iter().position(|kind| *kind == op.kind) else { return 0.0 };
        let earlier = busy_until[unit];
        busy_until[unit] = earlier.max(op.end);
        (earlier.min(op.end) - op.start).max(0.0)
    };
    ops.iter().map(overlap).collect()
}

impl<'a> Replay<'a, '_> {
    fn push(&mut self, node: Node<'a>) -> u32 {
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }

    fn tails(&self) -> impl Iterator<Item = usize> + '_ {
        self.lanes.values().filter_map(|lane| Some(lane.launched.last()?.1))
    }

    /// The op of each stream that ended last by `moment`.
    fn ended_by(&self, moment: f64) -> impl Iterator<Item = usize> + '_ {
        self.lanes.values().filter_map(move |lane| {
            let count = lane.launched.partition_point(|entry| self.ops[entry.1].end <= moment + SLACK);
            Some(lane.launched[count.checked_sub(1)?].1)
        })
    }

    /// The recorded moment at which the host and all of `ops` had ended.
    fn ready_after(&self, ops: &[usize]) -> f64 {
        ops.iter().map(|&op| self.ops[op].end).fold(self.host.1, f64::max)
    }

    fn nodes_of(&self, ops: &[usize]) -> Vec<u32> {
        ops.iter().map(|&op| self.node_of_op[op]).chain([self.host.0]).collect()
    }

    fn advance_host(&mut self, moment: f64) {
        if moment > self.host.1 {
            self.host =
                (self.push(Node::new("(host)", Step::Delay(picos(moment - self.host.1)), [self.host.0])), moment);
        }
    }

    fn note_awaited(&mut self, ops: &[usize]) {
        for &op in ops {
            let unawaited = &mut self.lanes.entry(self.ops[op].stream).or_default().unawaited;
            unawaited.drain(..unawaited.partition_point(|&other| other <= op));
        }
    }

    fn synchronize(&mut self, moment: f64, scope: Scope, end: f64) {
        self.advance_host(moment);
        let is_meant =
            |op: &usize| scope == Scope::Device || scope == Scope::Stream && Some(self.ops[*op].stream) == self.current;
        let mut awaited: Vec<usize> =
            self.tails().filter(is_meant).filter(|&op| self.ops[op].end <= end + SLACK).collect();
        let last = self.ended_by(end).max_by(|&a, &b| self.ops[a].end.total_cmp(&self.ops[b].end));
        awaited.extend(last.filter(|&op| self.ops[op].end > moment && end - self.ops[op].end < HAND_OVER));
        self.note_awaited(&awaited);
        self.host =
            (self.push(Node::new("(synchronize)", Step::Wait, self.nodes_of(&awaited))), self.ready_after(&awaited));
    }

    /// The ops that `op` waited for. One that ended after its start cannot be among them.
    fn causes(&mut self, op: &Op) -> Vec<usize> {
        let ops = self.ops;
        let lane = self.lanes.entry(op.stream).or_default();
        let (mut causes, previous) = (std::mem::take(&mut lane.awaited), lane.launched.last().map(|entry| entry.1));
        let has_ended = |other: &usize| ops[*other].end <= op.start + SLACK && ops[*other].stream != op.stream;
        if op.communicates() {
            // PyTorch makes every collective wait for the stream that it was called on.
            causes.extend(self.tails().filter(|&other| Some(ops[other].stream) == self.current));
        } else {
            for tail in std::mem::take(&mut self.unknown_waits) {
                // A wait that was not for a stream's latest op was for its oldest that nothing has waited for.
                let oldest = self.lanes[&ops[tail].stream].unawaited.front().copied().filter(|&oldest| oldest <= tail);
                let cause = [Some(tail), oldest].into_iter().flatten().find(has_ended);
                self.note_awaited(cause.as_slice());
                causes.extend(cause);
            }
            self.current = Some(op.stream);
        }
        causes.retain(has_ended);
        causes.extend(previous);
        if op.start - self.ready_after(&causes) > HAND_OVER {
            causes.extend(self.ended_by(op.start).filter(|&other| op.start - ops[other].end < HAND_OVER));
        }
        causes.sort_unstable();
        causes.dedup();
        causes
    }

    fn launch(&mut self, moment: f64, index: usize, overlap: f64, stands_for_all: bool) {
        let op = &self.ops[index];
        self.advance_host(moment);
        let causes = self.causes(op);
        let (ready, mut after) = (self.ready_after(&causes), self.nodes_of(&causes));
        let begins = (op.start + overlap).max(ready.min(op.end));
        if begins > ready {
            let name = if overlap > 0.0 { "(beside another kernel)" } else { "(launch)" };
            after = vec![self.push(Node::new(name, Step::Delay(picos(begins - ready)), after))];
        }
        let (mut node, duration) = (Node::new(&op.name[..], Step::Wait, after), picos(op.end - begins));
        node.step = match &op.kind {
            Kind::Kernel => Step::Compute(self.assembler.timed(duration)),
            Kind::Copy => Step::Copy(self.assembler.timed(duration)),
            Kind::Collective(call) => {
                let message =
                    "The trace does not name the groups of its collectives, which are taken to have all ranks.";
                node.caveat = (!call.is_group_known).then(|| self.assembler.caveat("unknown-group", message));
                Step::Collective(ranks::Call::new(
                    call.kind,
                    self.assembler.members.intern(call.members.clone()),
                    call.bytes,
                ))
            }
            &Kind::Message { sends, peer, bytes } if !stands_for_all => {
                (if sends { Step::Send } else { Step::Receive })(End { peer, tag: 0, bytes })
            }
            Kind::Message { .. } | Kind::Opaque => {
                let message = "Sends and receives whose other ends are not in the trace keep their recorded times, whatever the network.";
                node.caveat = Some(self.assembler.caveat("recorded-communication", message));
                Step::Delay(duration)
            }
        };
        self.node_of_op[index] = self.push(node);
        let lane = self.lanes.entry(op.stream).or_default();
        lane.launched.push((moment, index));
        lane.unawaited.extend(op.communicates().then_some(index));
    }
}
