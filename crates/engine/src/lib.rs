//! The event loop and its exact shortcuts. This crate never knows foreign formats or printing.
//!
//! [`simulate`] plans a run, which finds its symmetry, and then runs it, skipping steady loops.

mod devices;
mod driven;
mod ground;
mod job;
mod ledger;
mod load_curve;
mod log;
mod outcome;
mod placement;
mod plan;
mod simulation;
mod spell_out;
mod steady;
mod traffic;

pub use driven::{Driven, Order, Setup, Way};
pub use load_curve::{LoadCurve, PATTERNS, Pattern, load_curve};
pub use log::LogLine;
pub use outcome::{Method, OpTimes, Outcome};
pub use placement::Placement;
pub use spell_out::spell_out;
pub use traffic::{Flow, TrafficOutcome, simulate_traffic};
use windtunnel_base::{Diagnostic, Picos};
use windtunnel_collective::Preferences;
use windtunnel_compute::Choice;
use windtunnel_graph::Graph;
use windtunnel_machine::Machine;
use windtunnel_network::{Model, PacketReport};
use windtunnel_runtime::Fault;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lowering {
    /// In phases, unless the network or the faults need messages.
    #[default]
    Auto,
    /// A collective starts when its last member arrives and ends for all together.
    Phases,
    /// Every transfer, with its true dependencies.
    Messages,
    /// Permutes as messages and the rest in phases, for an outside simulator that takes whole collectives.
    PairsAsMessages,
}

#[derive(Clone)]
pub struct Settings {
    pub network: &'static Model,
    pub compute: Choice,
    pub lowering: Lowering,
    pub preferences: Preferences,
    pub placement: Placement,
    /// Simulates every device and iteration. The models and the lowering stay as they are.
    pub exhaustive: bool,
    pub seed: u64,
    /// Records every operation of every device, and so skips no iteration.
    pub log: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let (preferences, placement) = (Preferences::default(), Placement::Auto);
        Self {
            network: &windtunnel_network::FLOW,
            compute: Choice::Auto,
            lowering: Lowering::Auto,
            preferences,
            placement,
            exhaustive: false,
            seed: 0,
            log: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    Input(Diagnostic),
    /// The first line says why the program cannot finish, and the others who waits for whom.
    Stuck(Vec<String>),
    Cancelled,
}

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Self {
        Self::Input(error)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Input(error) => Self::Input(error),
            Fault::Stuck(lines) => Self::Stuck(lines),
        }
    }
}

/// Hears how a run goes. Nothing that it does changes the result.
pub trait Observer {
    /// Called every so often with the share that is done, and at the start of a run that will be
    /// slow with the reason. Returns whether to go on.
    fn progress(&mut self, _share: f64, _now: Picos, _notice: Option<&str>) -> bool {
        true
    }
}

impl Observer for () {}

const INSTANTS_BETWEEN_REPORTS: u64 = 256;

fn too_long() -> Failure {
    Diagnostic::new("the run passes 213 days, where simulated time ends")
        .with_help("check the trip counts, sizes and rates")
        .into()
}

/// A verified graph, with where and when it runs.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub graph: &'a Graph,
    pub placement: &'a Placement,
    pub start: Picos,
}

/// Runs a verified graph on a machine.
pub fn simulate(
    graph: &Graph,
    machine: &Machine,
    settings: &Settings,
    observer: &mut dyn Observer,
) -> Result<Outcome, Failure> {
    let (placement, devices) = (&settings.placement, settings.placement.devices_needed(graph.devices));
    let (mut outcomes, packets) =
        simulate_jobs(&[Job { graph, placement, start: Picos::ZERO }], devices, machine, settings, observer)?;
    Ok(Outcome { packets, ..outcomes.remove(0) })
}

/// Runs jobs side by side, each on its own of `devices`. A job's time is from its start.
pub fn simulate_jobs(
    jobs: &[Job],
    devices: u32,
    machine: &Machine,
    settings: &Settings,
    observer: &mut dyn Observer,
) -> Result<(Vec<Outcome>, Option<PacketReport>), Failure> {
    let ground = ground::Ground::new(machine, devices, settings)?;
    let mut atlas = ground::Atlas::new(&ground);
    let plans = jobs.iter().map(|job| plan::RunPlan::new(job, jobs.len() > 1, settings, &mut atlas));
    let plans = plans.collect::<Result<Vec<_>, _>>().map_err(|error| ground.failure(error))?;
    let (paths, notice) = (atlas.finish(), plans.iter().find_map(|plan| plan.lost_symmetry.as_deref()));
    drop(ground);
    if notice.is_some() && !observer.progress(0.0, Picos::ZERO, notice) {
        return Err(Failure::Cancelled);
    }
    let running = (0..).zip(jobs.iter().zip(&plans));
    let running = running.map(|(number, (job, plan))| job::Running::new(job, number, machine, settings, plan));
    simulation::run(running.collect(), machine, &paths, settings, observer)
}
