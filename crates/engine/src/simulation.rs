//! The event loop. At each instant it applies all completions, lets the runtimes release what they
//! can, and only then starts work, so that like devices never drift apart on a tie.

use windtunnel_base::Picos;
use windtunnel_machine::Machine;
use windtunnel_network::{MessageId, PacketReport, Paths};

use crate::ground::check_delivered;
use crate::job::{Running, Shared};
use crate::{Failure, INSTANTS_BETWEEN_REPORTS, Observer, Outcome, Settings, too_long};

/// Completions between two reports of progress.
const EVENTS_BETWEEN_REPORTS: u64 = 1 << 14;

pub fn run<'a>(
    mut jobs: Vec<Running<'a>>,
    machine: &Machine,
    paths: &'a Paths,
    settings: &Settings,
    observer: &mut dyn Observer,
) -> Result<(Vec<Outcome>, Option<PacketReport>), Failure> {
    let mut changes = machine.changes(|_| true);
    changes.reverse();
    let (network, count) = ((settings.network.build)(paths), jobs.len() as u32);
    let mut shared = Shared { now: Picos::ZERO, network, jobs: count, changes };
    let (mut delivered, mut until_report) = (Vec::new(), EVENTS_BETWEEN_REPORTS);
    // Packets take many instants for each completion.
    let cost_of_instant =
        if settings.network.has_packets { EVENTS_BETWEEN_REPORTS / INSTANTS_BETWEEN_REPORTS } else { 0 };
    loop {
        if shared.changes.pop_if(|at| *at <= shared.now).is_some() {
            jobs.iter_mut().for_each(|job| job.meet_faults(shared.now));
        }
        jobs.iter_mut().try_for_each(|job| job.start_ready_work(&mut shared))?;
        let own_event = jobs.iter_mut().filter_map(Running::next_event).min();
        shared
            .network
            .run_ahead(own_event.into_iter().chain(shared.changes.last().copied()).min().unwrap_or(Picos::MAX));
        let network_event = shared.network.next_event();
        let Some(next) = own_event.into_iter().chain(network_event).min() else { break };
        shared.now = shared.changes.last().map_or(next, |&change| change.min(next));
        if shared.now == Picos::MAX {
            return Err(too_long());
        }
        let mut events: u64 = jobs.iter_mut().map(|job| job.advance(shared.now)).sum();
        if network_event == Some(shared.now) {
            shared.network.advance(shared.now, &mut delivered);
            events += delivered.len() as u64;
            for MessageId(id) in delivered.drain(..) {
                jobs[(id % count) as usize].deliver(MessageId(id / count), &mut shared);
            }
        }
        until_report = until_report.saturating_sub(events + cost_of_instant);
        if until_report == 0 {
            until_report = EVENTS_BETWEEN_REPORTS;
            let done = jobs.iter_mut().map(Running::progress).sum::<Result<f64, _>>()?;
            if !observer.progress(done / f64::from(count), shared.now, None) {
                return Err(Failure::Cancelled);
            }
        }
    }
    check_delivered(paths, shared.network.in_flight(shared.now))?;
    Ok((jobs.into_iter().map(Running::finish).collect::<Result<_, _>>()?, shared.network.report()))
}
