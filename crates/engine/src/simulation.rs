//! The event loop. At each instant it applies all completions, lets the runtime release what it
//! can, and only then starts work, so that like devices never drift apart on a tie.

use windtunnel_base::{Id, Picos, Slab, id_type};
use windtunnel_collective::{Costs, EdgeId};
use windtunnel_graph::{ExpectedRuns, Graph};
use windtunnel_machine::Machine;
use windtunnel_network::{Message, MessageId, Network};
use windtunnel_runtime::{Action, Call, Lap, MeetingId, PlanId, Runtime, TransferId};

use crate::devices::Devices;
use crate::ledger::{Account, Ledger};
use crate::log::Recorder;
use crate::plan::RunPlan;
use crate::steady::{Moment, Steady};
use crate::{Failure, Observer, Outcome, REPORT_EVERY, Settings, too_long};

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

pub struct Simulation<'a> {
    graph: &'a Graph,
    machine: &'a Machine,
    plan: &'a RunPlan,
    now: Picos,
    runtime: Runtime<'a>,
    devices: Devices<'a>,
    network: Box<dyn Network + 'a>,
    passages: Slab<PassageId, Passage>,
    ledger: Ledger,
    /// `None` if loops are not to be skipped through.
    steady: Option<Steady>,
    recorder: Option<Recorder<'a>>,
    events: u64,
    skipped_iterations: u64,
}

impl<'a> Simulation<'a> {
    pub fn new(graph: &'a Graph, machine: &'a Machine, settings: &Settings, plan: &'a RunPlan) -> Self {
        Self {
            graph,
            machine,
            plan,
            now: Picos::ZERO,
            runtime: Runtime::new(graph, &plan.wiring, &plan.cast, settings.seed),
            devices: Devices::new(graph, machine, plan),
            network: (settings.network.build)(&plan.paths),
            passages: Slab::default(),
            ledger: Ledger::new(graph.ops.len(), plan.courses.len()),
            steady: (!settings.exhaustive && !settings.log).then(Steady::default),
            recorder: settings.log.then(|| Recorder::new(&plan.cast)),
            events: 0,
            skipped_iterations: 0,
        }
    }

    pub fn run(mut self, observer: &mut dyn Observer) -> Result<Outcome, Failure> {
        let (mut actions, mut delivered, mut laps) = (Vec::new(), Vec::new(), Vec::new());
        let (mut next_report, mut expected_steps) = (REPORT_EVERY, None);
        loop {
            self.runtime.take_actions(&mut actions)?;
            actions.iter().for_each(|&action| self.start(action));
            self.devices.dispatch(self.now, &mut self.ledger);
            laps.extend(self.runtime.take_laps());
            laps.drain(..).for_each(|lap| self.skip_if_steady(lap));
            let network_event = self.network.next_event();
            let Some(next) = self.devices.next_event().into_iter().chain(network_event).min() else { break };
            if next == Picos::MAX {
                return Err(too_long());
            }
            self.now = next;
            let before = self.events;
            self.devices.advance(next, &mut self.ledger, |task, started| {
                self.recorder.iter_mut().for_each(|recorder| recorder.end_task(next, task, started));
                self.runtime.finish_task(task);
                self.events += 1;
            });
            if network_event == Some(next) {
                self.network.advance(next, &mut delivered);
                self.events += delivered.len() as u64;
                delivered.drain(..).for_each(|message| self.deliver(message));
            }
            self.ledger.add(Account::Steps, self.events - before, 1);
            if self.events >= next_report {
                next_report = self.events + REPORT_EVERY;
                self.recorder.as_ref().map_or(Ok(()), Recorder::check_size)?;
                let share = self.ledger.get(Account::Steps) as f64
                    / *expected_steps.get_or_insert_with(|| self.expected_steps());
                if !observer.progress(share.min(1.0), self.now, None) {
                    return Err(Failure::Cancelled);
                }
            }
        }
        self.runtime.check_finished()?;
        let outcome = Outcome::new(self.graph, self.machine, self.plan, &self.ledger, self.now, self.events);
        let log = self.recorder.map(Recorder::finish).transpose()?.unwrap_or_default();
        Ok(Outcome { skipped_iterations: self.skipped_iterations, log, ..outcome })
    }

    #[inline]
    fn start(&mut self, action: Action) {
        match action {
            Action::Whole { meeting, plan } => {
                let passage = self.passages.insert(Passage { meeting, plan, stage: 0, turn: 0 });
                self.send_stage(passage);
            }
            Action::Transfer { id, plan, edge, follows, opens } => self.send_transfer(id, plan, edge, follows, opens),
            _ => {
                self.devices.hear(self.now, action, self.plan, &mut self.ledger);
                self.recorder.iter_mut().for_each(|recorder| recorder.hear(self.now, action));
            }
        }
    }

    fn send_stage(&mut self, id: PassageId) {
        let Passage { plan, stage, turn, .. } = self.passages[id];
        let course = &self.plan.courses[plan];
        let (details, path) = course.stages[stage as usize];
        let startup = if (stage, turn) == (0, 0) { course.startup } else { Picos::ZERO };
        let message = Carried::Passage(id).message();
        let latency = startup + details.wait_of_turn(turn);
        self.network.send(
            self.now,
            Message { id: message, path, bytes: details.bytes, latency, max_rate: details.max_rate, follows: None },
        );
    }

    #[inline]
    fn send_transfer(&mut self, id: TransferId, plan: PlanId, edge: EdgeId, follows: Option<TransferId>, opens: bool) {
        let course = &self.plan.courses[plan];
        let (connection, costs) = (course.connections[edge], Costs::plain(self.machine, course.protocol));
        let mut bytes = connection.share * self.plan.cast.plans[plan].call.bytes as f64;
        let mut latency = if opens { course.startup } else { Picos::ZERO };
        if let Some(level) = connection.level {
            latency += costs.latency(level, connection.latency, bytes, connection.fan_out);
            bytes *= costs.padding(level, bytes);
        }
        let (id, follows) =
            (Carried::Transfer(id).message(), follows.map(|leader| Carried::Transfer(leader).message()));
        self.network
            .send(self.now, Message { id, path: connection.path, bytes, latency, max_rate: f64::INFINITY, follows });
    }

    #[inline]
    fn deliver(&mut self, message: MessageId) {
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
            self.send_stage(id);
        }
    }

    fn moment(&mut self) -> Moment {
        self.devices.settle(self.now, &mut self.ledger);
        let mut snapshot = self.runtime.snapshot();
        self.devices.describe(self.now, &mut snapshot);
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
        let mut messages: Vec<_> = self.network.in_flight(self.now).into_iter().map(describe).collect();
        messages.sort_unstable();
        snapshot.words.extend(messages.into_iter().flatten());
        Moment { at: self.now, snapshot, mark: self.ledger.mark() }
    }

    /// If the whole state has been seen before at this loop, jumps over as many periods as fit.
    fn skip_if_steady(&mut self, lap: Lap) {
        let Some(mut steady) = self.steady.take() else { return };
        if steady.wants(lap, self.runtime.state_size(), self.events) {
            if self.ledger.trim() {
                steady.forget();
            }
            let moment = self.moment();
            let skip = steady
                .matches(lap, &moment)
                .find_map(|earlier| Some((earlier, self.runtime.skip_repeats(&earlier.snapshot)?)));
            if let Some((earlier, (repeats, iterations))) = skip {
                let time = (self.now - earlier.at).times(repeats);
                self.ledger.repeat_since(earlier.mark, repeats);
                self.devices.skip(time);
                self.network.skip(time);
                self.now += time;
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
