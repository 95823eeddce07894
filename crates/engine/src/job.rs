//! One workload during a run: its runtime, its devices, and its messages on a network that others may share.

use windtunnel_base::{Id, Picos, Slab, id_type};
use windtunnel_collective::{Costs, EdgeId};
use windtunnel_graph::{ExpectedRuns, Graph};
use windtunnel_machine::Machine;
use windtunnel_network::{Message, MessageId, Network, PathId};
use windtunnel_runtime::{Action, Call, Lap, MeetingId, PlanId, Runtime, TransferId};

use crate::devices::Devices;
use crate::ledger::{Account, Ledger};
use crate::log::Recorder;
use crate::plan::RunPlan;
use crate::steady::{Moment, Steady};
use crate::{Failure, Job, Outcome, Settings};

id_type! {
    /// A whole call on its way through its stages.
    PassageId
}

#[derive(Clone, Copy)]
struct Passage {
    meeting: MeetingId,
    plan: PlanId,
    stage: u32,
    turn: u32,
}

/// Transfers take the even message ids and passages the odd ones.
enum Carried {
    Transfer(TransferId),
    Passage(PassageId),
}

impl Carried {
    fn message(self) -> MessageId {
        match self {
            Self::Transfer(id) => MessageId(2 * id.0),
            Self::Passage(id) => MessageId(2 * id.0 + 1),
        }
    }

    fn by(message: MessageId) -> Self {
        if message.0.is_multiple_of(2) {
            Self::Transfer(TransferId(message.0 / 2))
        } else {
            Self::Passage(PassageId(message.0 / 2))
        }
    }
}

pub struct Shared<'a> {
    pub now: Picos,
    pub network: Box<dyn Network + 'a>,
    /// They take the network's message ids in turn.
    pub jobs: u32,
    /// When faults will begin or end, the latest first.
    pub changes: Vec<Picos>,
}

pub struct Running<'a> {
    graph: &'a Graph,
    machine: &'a Machine,
    plan: &'a RunPlan,
    number: u32,
    start: Picos,
    has_started: bool,
    /// When something of it last finished, and whether its runtime has yet to hear.
    latest: Picos,
    is_stale: bool,
    runtime: Runtime<'a>,
    actions: Vec<Action>,
    devices: Devices<'a>,
    passages: Slab<PassageId, Passage>,
    ledger: Ledger,
    /// `None` if loops are not to be skipped through.
    steady: Option<Steady>,
    recorder: Option<Recorder<'a>>,
    events: u64,
    expected_steps: Option<f64>,
    skipped_iterations: u64,
}

impl<'a> Running<'a> {
    pub fn new(job: &Job<'a>, number: u32, machine: &'a Machine, settings: &Settings, plan: &'a RunPlan) -> Self {
        let graph = job.graph;
        Self {
            graph,
            machine,
            plan,
            number,
            start: job.start,
            has_started: false,
            latest: job.start,
            is_stale: true,
            runtime: Runtime::new(graph, &plan.wiring, &plan.cast, settings.seed),
            actions: Vec::new(),
            devices: Devices::new(graph, machine, plan, settings.seed),
            passages: Slab::default(),
            ledger: Ledger::new(graph.ops.len(), plan.courses.len()),
            steady: (plan.may_repeat && !settings.log).then(Steady::default),
            recorder: settings.log.then(|| Recorder::new(&plan.cast)),
            events: 0,
            expected_steps: None,
            skipped_iterations: 0,
        }
    }

    pub fn meet_faults(&mut self, now: Picos) {
        self.devices.meet_faults(now);
        self.steady.iter_mut().for_each(Steady::forget);
        self.is_stale = true;
    }

    #[inline]
    pub fn start_ready_work(&mut self, shared: &mut Shared) -> Result<(), Failure> {
        if shared.now < self.start || !std::mem::take(&mut self.is_stale) {
            return Ok(());
        }
        self.has_started = true;
        let mut actions = std::mem::take(&mut self.actions);
        self.runtime.take_actions(&mut actions)?;
        actions.iter().for_each(|&action| self.start(action, shared));
        self.actions = actions;
        self.devices.dispatch(shared.now, &mut self.ledger);
        let laps: Vec<_> = self.runtime.take_laps().into_iter().collect();
        laps.into_iter().for_each(|lap| self.skip_if_steady(lap, shared));
        Ok(())
    }

    #[inline]
    pub fn next_event(&mut self) -> Option<Picos> {
        if self.has_started { self.devices.next_event() } else { Some(self.start) }
    }

    /// Ends the work that is due, and returns how much that was.
    #[inline]
    pub fn advance(&mut self, now: Picos) -> u64 {
        let mut count = 0;
        self.devices.advance(now, &mut self.ledger, |task, started| {
            self.recorder.iter_mut().for_each(|recorder| recorder.end_task(now, task, started));
            self.runtime.finish_task(task);
            count += 1;
        });
        if count > 0 {
            self.count(now, count);
        }
        count
    }

    #[inline]
    fn count(&mut self, now: Picos, events: u64) {
        (self.latest, self.is_stale, self.events) = (now, true, self.events + events);
        self.ledger.add(Account::Steps, events, 1);
    }

    /// The share that is done.
    pub fn progress(&mut self) -> Result<f64, Failure> {
        self.recorder.as_ref().map_or(Ok(()), Recorder::check_size)?;
        let expected = self.expected_steps.unwrap_or_else(|| self.expected_steps());
        Ok((self.ledger.get(Account::Steps) as f64 / *self.expected_steps.insert(expected)).min(1.0))
    }

    pub fn finish(self) -> Result<Outcome, Failure> {
        self.runtime.check_finished()?;
        let outcome =
            Outcome::new(self.graph, self.machine, self.plan, &self.ledger, self.latest - self.start, self.events);
        let log = self.recorder.map(Recorder::finish).transpose()?.unwrap_or_default();
        Ok(Outcome { skipped_iterations: self.skipped_iterations, log, ..outcome })
    }

    #[inline]
    fn start(&mut self, action: Action, shared: &mut Shared) {
        match action {
            Action::Whole { meeting, plan } => {
                let passage = self.passages.insert(Passage { meeting, plan, stage: 0, turn: 0 });
                self.send_stage(passage, shared);
            }
            Action::Transfer { id, plan, edge, follows, opens } => {
                let named = |transfer| self.id_of(Carried::Transfer(transfer), shared);
                let (id, follows) = (named(id), follows.map(named));
                let (path, bytes, latency) = self.price_transfer(plan, edge, opens);
                shared.network.send(shared.now, Message { id, path, bytes, latency, max_rate: f64::INFINITY, follows });
            }
            _ => {
                self.devices.hear(shared.now, action, self.plan, &mut self.ledger);
                self.recorder.iter_mut().for_each(|recorder| recorder.hear(shared.now, action));
            }
        }
    }

    #[inline]
    fn id_of(&self, carried: Carried, shared: &Shared) -> MessageId {
        MessageId(carried.message().0 * shared.jobs + self.number)
    }

    fn send_stage(&mut self, id: PassageId, shared: &mut Shared) {
        let Passage { plan, stage, turn, .. } = self.passages[id];
        let course = &self.plan.courses[plan];
        let (details, path) = course.stages[stage as usize];
        let startup = if (stage, turn) == (0, 0) { course.startup } else { Picos::ZERO };
        let (id, latency) = (self.id_of(Carried::Passage(id), shared), startup + details.wait_of_turn(turn));
        let message = Message { id, path, bytes: details.bytes, latency, max_rate: details.max_rate, follows: None };
        shared.network.send(shared.now, message);
    }

    /// Its path, bytes and latency.
    #[inline]
    fn price_transfer(&self, plan: PlanId, edge: EdgeId, opens: bool) -> (PathId, f64, Picos) {
        let course = &self.plan.courses[plan];
        let connection = course.connections[edge];
        let costs = Costs::plain(self.machine, connection.protocol);
        let mut bytes = connection.share * self.plan.cast.plans[plan].call.bytes as f64;
        let mut latency = if opens { course.startup } else { Picos::ZERO };
        if let Some(level) = connection.level {
            latency += costs.latency(level, connection.latency, bytes, connection.fan_out);
            bytes *= costs.padding(level, bytes);
        }
        (connection.path, bytes, latency)
    }

    #[inline]
    pub fn deliver(&mut self, message: MessageId, shared: &mut Shared) {
        self.count(shared.now, 1);
        let id = match Carried::by(message) {
            Carried::Transfer(transfer) => return self.runtime.finish_transfer(transfer),
            Carried::Passage(id) => id,
        };
        let passage = &mut self.passages[id];
        let stages = &self.plan.courses[passage.plan].stages;
        passage.turn += 1;
        if passage.turn == stages[passage.stage as usize].0.turns {
            (passage.stage, passage.turn) = (passage.stage + 1, 0);
        }
        if passage.stage as usize == stages.len() {
            self.runtime.finish_meeting(self.passages.remove(id).meeting);
        } else {
            self.send_stage(id, shared);
        }
    }

    /// Of a job that has the network to itself.
    fn moment(&mut self, shared: &mut Shared) -> Moment {
        self.devices.settle(shared.now, &mut self.ledger);
        let mut snapshot = self.runtime.snapshot();
        self.devices.describe(shared.now, &mut snapshot);
        let describe = |message: windtunnel_network::InFlight| match Carried::by(message.id) {
            Carried::Transfer(transfer) => {
                [0, self.runtime.connection(&snapshot, transfer), message.progress[0], message.progress[1]]
            }
            Carried::Passage(id) => {
                let Passage { meeting, stage, turn, .. } = self.passages[id];
                [
                    1 + snapshot.meeting(meeting),
                    u64::from(stage) << 32 | u64::from(turn),
                    message.progress[0],
                    message.progress[1],
                ]
            }
        };
        let mut messages: Vec<_> = shared.network.in_flight(shared.now).into_iter().map(describe).collect();
        messages.sort_unstable();
        snapshot.words.extend(messages.into_iter().flatten());
        Moment { at: shared.now, snapshot, mark: self.ledger.mark() }
    }

    /// If the whole state has been seen before at this loop, jumps over as many periods as fit.
    fn skip_if_steady(&mut self, lap: Lap, shared: &mut Shared) {
        let Some(mut steady) = self.steady.take() else { return };
        if steady.wants(lap, self.runtime.state_size(), self.events) {
            if self.ledger.trim() {
                steady.forget();
            }
            let moment = self.moment(shared);
            // It stops short of the next change of the faults.
            let room = shared.changes.last().map(|&change| (change - shared.now).0 - 1);
            let skip = steady.matches(lap, &moment).find_map(|earlier| {
                let most = room.and_then(|room| room.checked_div((shared.now - earlier.at).0)).unwrap_or(u64::MAX);
                Some((earlier, self.runtime.skip_repeats(&earlier.snapshot, most)?))
            });
            if let Some((earlier, (repeats, iterations))) = skip {
                let time = (shared.now - earlier.at).times(repeats);
                self.ledger.repeat_since(earlier.mark, repeats);
                self.devices.skip(time);
                shared.network.skip(time);
                shared.now += time;
                self.latest += time;
                self.skipped_iterations = self.skipped_iterations.saturating_add(iterations);
            } else {
                steady.remember(lap, moment);
            }
        }
        self.steady = Some(steady);
    }

    /// About how many steps the whole run has, for the progress bar.
    fn expected_steps(&self) -> f64 {
        let cast = &self.plan.cast;
        let mut steps_of_call = rustc_hash::FxHashMap::default();
        for (plan, course) in cast.plans.values().zip(self.plan.courses.values()) {
            let steps: f64 = match plan.script.map(|script| &cast.scripts[script].graph) {
                Some(graph) => graph.edges.values().map(|edge| f64::from(graph.nodes[edge.from].firings)).sum(),
                None => course.stages.iter().map(|(stage, _)| f64::from(stage.turns)).sum(),
            };
            steps_of_call.insert(plan.call, steps / f64::from(cast.parties[plan.party].seats));
        }
        let steps_of_program = |program| {
            let steps = |kind: &windtunnel_graph::OpKind| match Call::of(kind) {
                Some(call) => steps_of_call.get(&call).copied().unwrap_or(1.0),
                None => f64::from(!kind.is_control_flow() && kind.name() != "wait"),
            };
            ExpectedRuns::of(self.graph, program)
                .0
                .into_iter()
                .map(|(op, runs)| runs * steps(&self.graph.ops[op].kind))
                .sum()
        };
        let of_programs: Vec<f64> = self.graph.programs.ids().map(steps_of_program).collect();
        cast.classes.values().map(|class| of_programs[class.program.index()]).sum()
    }
}
