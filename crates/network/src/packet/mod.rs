//! Messages as packets that queue at the ports of switches. `docs/packets.md` gives the model.
//!
//! [`switching`] moves a packet over one link, [`routes`] picks the next, and [`transport`] and [`reduction`] are the two
//! kinds of message that make packets. Only what is in flight takes memory.

mod congestion;
mod foresight;
mod port;
mod reduction;
mod report;
mod routes;
mod switching;
mod transport;
mod wheel;

use indexmap::IndexSet;
use port::{Design, Port};
use reduction::Reducers;
use report::Totals;
pub use report::{LinkReport, PacketReport};
use routes::Routes;
use transport::{Connection, Flow};
use wheel::Wheel;
use windtunnel_base::{Calendar, Id, IdVec, Picos, Slab, id_type, mix, unit_interval};
use windtunnel_machine::{Cluster, Epoch, Link};

use crate::{InFlight, LinkId, Message, MessageId, Network, PathId, Paths};

id_type! {
    /// A message, for as long as any of its packets exists.
    FlowId
}

/// The work of one [`Network::run_ahead`], which takes some milliseconds.
const HOPS_AHEAD: u64 = 1 << 12;
/// In place of a packet, a port or a node.
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Data,
    /// The answer to a load, a store or an atomic.
    Reply,
    /// On a tree: towards its root, past a switch's reduction unit, and away from the root.
    Up,
    Reduced,
    Down,
}

/// One line of the cache.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub struct Packet {
    sequence: u64,
    /// When it left its source.
    sent: Picos,
    /// When its last byte reaches the node that it is at; in a queue, when it joined.
    since: Picos,
    flow: FlowId,
    size: u32,
    /// Its next step among the routes.
    cursor: u32,
    /// While it is steered, its node and any waypoint. On a tree, the node that it makes for and the port to it.
    at: u32,
    via: u32,
    entropy: u32,
    /// The port whose buffer holds it, and the lane there; none at its source.
    from: u32,
    lane: u8,
    /// The one behind it in its queue.
    next: u32,
    /// How often its message had started over when it was sent.
    round: u16,
    kind: Kind,
    is_marked: bool,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    /// At a node, where it needs its next link or has come home.
    Arrival(u32),
    /// Enough of it has come in for a faster link to begin.
    Ready {
        packet: u32,
        port: u32,
    },
    Free(u32),
    /// PFC's pause and resume are credits too.
    Credit {
        port: u32,
        lane: u8,
        bytes: i32,
    },
    /// What became of a packet reaches its sender.
    Feedback(u32, Fate),
    /// The end of a message that crosses no wire.
    Done(FlowId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Arrived,
    /// It came out of order, and its `sequence` is now the one that the receiver wants.
    Refused,
    RefusedAgain,
    Lost,
}

pub struct PacketNetwork<'a> {
    paths: &'a Paths,
    /// The present one first.
    epochs: &'a [Epoch],
    /// The time inside, which is behind the caller's by all that was `skipped`.
    now: Picos,
    skipped: Picos,
    events: Wheel<Event>,
    /// Events for which memory has been read ahead.
    foreseen: usize,
    starts: Calendar<FlowId>,
    ports: Vec<Port>,
    designs: Vec<Design>,
    design_of_port: Vec<u32>,
    packets: Vec<Packet>,
    free_packets: Vec<u32>,
    routes: Routes,
    flows: Slab<FlowId, Flow>,
    flow_of_message: Vec<FlowId>,
    undelivered: usize,
    delivered: Vec<MessageId>,
    connections: IdVec<PathId, Option<Box<Connection>>>,
    /// When each link that is no wire, such as a device's memory, has served all that it was given.
    served_until: IdVec<LinkId, Picos>,
    reducers: Reducers,
    draws: u64,
    totals: Totals,
}

impl<'a> PacketNetwork<'a> {
    pub fn new(paths: &'a Paths) -> Self {
        let (mut ports, mut designs, mut design_of_port) = (Vec::new(), IndexSet::new(), Vec::new());
        for cluster in paths.epochs.first().map(|epoch| &epoch.cluster).iter() {
            ports.reserve_exact(cluster.memory_link(0).index());
            for link in (0..cluster.memory_link(0).0).map(Link) {
                let design = Design::of(cluster, link);
                design_of_port.push(designs.insert_full(design).0 as u32);
                ports.push(Port::new(cluster, link, &design));
            }
        }
        let mut network = Self {
            paths,
            epochs: &paths.epochs,
            now: Picos::ZERO,
            skipped: Picos::ZERO,
            events: Wheel::new(designs.iter().map(|design| design.hop_time).max().unwrap_or_default()),
            foreseen: 0,
            starts: Calendar::default(),
            ports,
            designs: designs.into_iter().collect(),
            design_of_port,
            packets: Vec::new(),
            free_packets: Vec::new(),
            routes: Routes::default(),
            flows: Slab::default(),
            flow_of_message: Vec::new(),
            undelivered: 0,
            delivered: Vec::new(),
            connections: (0..paths.len()).map(|_| None).collect(),
            served_until: IdVec::filled(Picos::ZERO, paths.capacities().len()),
            reducers: Reducers::default(),
            draws: 0,
            totals: Totals::default(),
        };
        network.apply_conditions();
        network
    }

    fn cluster(&self) -> &'a Cluster {
        &self.epochs[0].cluster
    }

    /// Evenly between 0 and 1.
    fn draw(&mut self) -> f64 {
        self.draws += 1;
        unit_interval(mix(mix(self.paths.seed, 2), self.draws))
    }

    #[inline]
    fn new_packet(&mut self, flow: FlowId, sequence: u64, size: u32, kind: Kind) -> u32 {
        let own = &mut self.flows[flow];
        own.packets_alive += 1;
        let packet = Packet {
            sequence,
            sent: self.now,
            since: self.now,
            flow,
            size,
            cursor: routes::HOME,
            at: NONE,
            via: NONE,
            entropy: 0,
            from: NONE,
            lane: 0,
            next: NONE,
            round: own.round,
            kind,
            is_marked: false,
        };
        let id = self.free_packets.pop().unwrap_or_else(|| {
            self.packets.push(packet);
            self.packets.len() as u32 - 1
        });
        self.packets[id as usize] = packet;
        id
    }

    #[inline]
    fn end_packet(&mut self, id: u32) {
        let flow = self.packets[id as usize].flow;
        self.free_packets.push(id);
        self.flows[flow].packets_alive -= 1;
        self.forget_if_over(flow);
    }

    fn next_change(&self) -> Option<Picos> {
        self.epochs.get(1).map(|epoch| Picos(epoch.at.0.saturating_sub(self.skipped.0)))
    }

    fn apply_conditions(&mut self) {
        let Some(epoch) = self.epochs.first() else { return };
        for &(link, condition) in &epoch.conditions {
            self.ports[link.index()].set_condition(epoch.cluster.bandwidth(link), condition);
        }
        let dead = epoch.conditions.iter().filter(|(_, condition)| condition.speed == 0.0);
        dead.for_each(|(link, _)| self.drop_queues(link.0));
    }

    /// Routes converge at once.
    fn begin_epoch(&mut self) {
        self.epochs = &self.epochs[1..];
        let mut flows: Vec<_> = self.flows.iter().map(|(id, flow)| (flow.order(), id)).collect();
        flows.sort_unstable();
        flows.iter().for_each(|&(_, flow)| self.flows[flow].plain_route = None);
        self.apply_conditions();
        flows.into_iter().for_each(|(_, flow)| self.resume(flow));
    }

    #[inline]
    fn next_instant(&self) -> Option<Picos> {
        let earlier = |a: Option<Picos>, b: Option<Picos>| a.zip(b).map(|(a, b)| a.min(b)).or(a).or(b);
        earlier(earlier(self.next_change(), self.starts.next_time()), self.events.next_time())
    }

    #[inline]
    fn run_instant(&mut self, now: Picos) {
        self.now = now;
        self.events.turn_to(now);
        if self.next_change() == Some(now) {
            self.begin_epoch();
        }
        loop {
            if self.foreseen == 0 && self.ports.len() >= foresight::MANY_PORTS {
                self.foreseen = self.foresee();
            }
            let Some(event) = self.events.pop_due(now) else { break };
            self.foreseen = self.foreseen.saturating_sub(1);
            self.handle(event);
        }
        if self.starts.next_time() == Some(now) {
            let mut starting: Vec<_> = std::iter::from_fn(|| self.starts.pop_due(now)).collect();
            starting.sort_by_key(|&flow| self.flows[flow].order());
            starting.into_iter().for_each(|flow| self.release(flow));
        }
    }

    #[inline]
    fn handle(&mut self, event: Event) {
        match event {
            Event::Arrival(packet) => self.arrive(packet),
            Event::Ready { packet, port } => self.offer(packet, port),
            Event::Free(port) => self.wake(port),
            Event::Credit { port, lane, bytes } => self.credit(port, lane, bytes),
            Event::Feedback(packet, fate) => self.hear(packet, fate),
            Event::Done(flow) => self.finish(flow),
        }
    }
}

impl Network for PacketNetwork<'_> {
    fn send(&mut self, now: Picos, message: Message) {
        self.accept(now - self.skipped, message);
    }

    fn next_event(&mut self) -> Option<Picos> {
        // What is left of delivered messages is worked off when the next ones come.
        let next =
            if self.delivered.is_empty() { self.next_instant().filter(|_| self.undelivered > 0)? } else { self.now };
        Some(next.max(self.totals.latest_send) + self.skipped)
    }

    fn advance(&mut self, to: Picos, delivered: &mut Vec<MessageId>) {
        while let Some(now) = self.next_instant().filter(|&now| now + self.skipped <= to) {
            self.run_instant(now);
        }
        delivered.append(&mut self.delivered);
    }

    fn run_ahead(&mut self, limit: Picos) {
        let enough = self.totals.packet_hops + HOPS_AHEAD;
        for _ in 0..HOPS_AHEAD {
            let is_free = self.delivered.is_empty() && self.undelivered > 0 && self.totals.packet_hops < enough;
            let Some(now) = self.next_instant().filter(|&now| is_free && now + self.skipped < limit) else { return };
            self.run_instant(now);
        }
    }

    /// The progress is that of the packets, whose places are left out. So this never shows a period.
    fn in_flight(&mut self, _: Picos) -> Vec<InFlight> {
        self.flows.iter().filter_map(|(_, flow)| flow.describe()).collect()
    }

    fn skip(&mut self, time: Picos) {
        self.skipped += time;
    }

    fn report(&self) -> Option<PacketReport> {
        Some(self.summarise())
    }
}
