//! Bare flows on a machine, with no program around them.

use rustc_hash::FxHashMap;
use windtunnel_base::{Id, Picos};
use windtunnel_collective::Costs;
use windtunnel_machine::{Cluster, Machine, Protocol, Route};
use windtunnel_network::{Message, MessageId, Model, Paths};

use crate::{Failure, Observer, too_long};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub source: u32,
    pub destination: u32,
    pub bytes: u64,
    pub start: Picos,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TrafficOutcome {
    /// In the order of the flows.
    pub finishes: Vec<Picos>,
    pub fabric_bytes: Vec<u128>,
}

/// Each flow is one message of the fabric's own protocol, with no library's start-up cost.
pub fn simulate_traffic(
    flows: &[Flow],
    devices: u32,
    machine: &Machine,
    model: &Model,
    observer: &mut dyn Observer,
) -> Result<TrafficOutcome, Failure> {
    let (cluster, costs) = (Cluster::new(machine, devices)?, Costs::plain(machine, Protocol::Simple));
    let (mut paths, mut links, mut route) = (Paths::default(), FxHashMap::default(), Route::default());
    let (mut messages, mut fabric_bytes, mut loads) = (Vec::new(), vec![0; machine.fabrics.len()], Vec::new());
    for flow in flows {
        cluster.route(flow.source, flow.destination, &mut route)?;
        let mut solo_rate = f64::INFINITY;
        for (link, share) in route.loads() {
            let (bandwidth, weight) = (cluster.bandwidth(link), share * costs.overhead(cluster.level_of(link)));
            solo_rate = solo_rate.min(bandwidth / weight);
            loads.push((*links.entry(link).or_insert_with(|| paths.add_link(bandwidth)), weight));
        }
        let (mut bytes, mut latency) = (flow.bytes as f64, flow.start);
        if let Some(level) = route.fabrics.checked_ilog2() {
            latency += costs.latency(level as usize, route.latency, bytes, 1);
            bytes *= costs.padding(level as usize, bytes);
        }
        let crossed = fabric_bytes.iter_mut().enumerate().filter(|(level, _)| route.fabrics >> level & 1 == 1);
        crossed.for_each(|(_, sum)| *sum += u128::from(flow.bytes));
        let (id, path) = (MessageId::new(messages.len()), paths.add_path(loads.drain(..), solo_rate));
        messages.push(Message { id, path, bytes, latency, max_rate: f64::INFINITY, follows: None });
    }
    let mut network = (model.build)(&paths);
    messages.into_iter().for_each(|message| network.send(Picos::ZERO, message));
    let (mut finishes, mut delivered, mut done) = (vec![Picos::ZERO; flows.len()], Vec::new(), 0);
    for instant in 0u64.. {
        let Some(now) = network.next_event() else { break };
        if now == Picos::MAX {
            return Err(too_long());
        }
        network.advance(now, &mut delivered);
        done += delivered.len();
        delivered.drain(..).for_each(|id| finishes[id.index()] = now);
        if instant % 256 == 255 && !observer.progress(done as f64 / flows.len() as f64, now, None) {
            return Err(Failure::Cancelled);
        }
    }
    Ok(TrafficOutcome { finishes, fabric_bytes })
}
