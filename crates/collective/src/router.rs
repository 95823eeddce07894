//! Lays a schedule on a machine.

use rustc_hash::FxHashMap;
use windtunnel_base::{Picos, Result};
use windtunnel_machine::{Cluster, Link, Protocol, Route};

use crate::Site;
use crate::messages::tree_hops;
use crate::routed::{Fullest, Hop, Pace, Routed, RoutedPhase, tidy};
use crate::schedule::{Direction, Pattern, Schedule, Strand};

/// Sums weights by link, and is emptied in the time that it took to fill.
struct LinkSums {
    sums: Vec<f64>,
    used: Vec<Link>,
}

impl LinkSums {
    fn new(cluster: &Cluster) -> Self {
        Self { sums: vec![0.0; cluster.links()], used: Vec::new() }
    }

    #[inline]
    fn add(&mut self, link: Link, weight: f64) {
        if self.sums[link.0 as usize] == 0.0 {
            self.used.push(link);
        }
        self.sums[link.0 as usize] += weight;
    }

    /// Whole numbers that were added and taken off again leave dust below `floor`.
    fn take(&mut self, floor: f64) -> Vec<(Link, f64)> {
        let sums = self.used.drain(..).map(|link| (link, std::mem::take(&mut self.sums[link.0 as usize])));
        sums.filter(|&(_, weight)| weight > floor).map(|(link, weight)| (link, tidy(weight))).collect()
    }
}

/// Messages between two devices that are waiting to be timed.
struct Connection {
    /// Its links end here in `Router::links`.
    links_end: usize,
    /// Its `drain` is the least that it can be.
    hop: Hop,
    /// The steps over which its links' loads are spread; and like connections that it stands for.
    messages: f64,
    count: f64,
}

pub struct Router<'a> {
    cluster: &'a Cluster,
    route: Route,
    wave: LinkSums,
    phase: LinkSums,
    links: Vec<Link>,
    connections: Vec<Connection>,
    fan_outs: Vec<u32>,
    /// Whether memory can be slower than the links into it, and so must be a link of its own.
    memory_binds: bool,
    routed: Routed,
}

impl<'a> Router<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let machine = cluster.machine();
        let ports = |level: usize| {
            let fabric = &machine.fabrics[level];
            let degree = cluster
                .grid(level)
                .map_or(1, |grid| grid.shape.iter().map(|&size| if grid.is_complete { size } else { 2 }).sum());
            let widest = if fabric.topology_name() == "custom" {
                f64::INFINITY
            } else {
                fabric.bandwidth.max(fabric.terminal_bandwidth)
            };
            widest * f64::from(degree) * f64::from(fabric.nics_per_device)
        };
        let demand = (0..cluster.levels()).map(ports).sum::<f64>() * (SENDER_ACCESSES + REDUCER_ACCESSES);
        Self {
            cluster,
            route: Route::default(),
            wave: LinkSums::new(cluster),
            phase: LinkSums::new(cluster),
            links: Vec::new(),
            connections: Vec::new(),
            fan_outs: Vec::new(),
            memory_binds: machine.library.uses_memory_bandwidth && demand > cluster.bandwidth(cluster.memory_link(0)),
            routed: blank(0, 0),
        }
    }

    /// The loads on both ends' memory of a message, if they can matter.
    pub fn memory_loads(
        &self,
        from: u32,
        to: u32,
        accesses_at_receiver: f64,
    ) -> impl Iterator<Item = (Link, f64)> + use<> {
        let ends =
            [(self.cluster.memory_link(from), SENDER_ACCESSES), (self.cluster.memory_link(to), accesses_at_receiver)];
        ends.into_iter().take(if self.memory_binds && from != to { 2 } else { 0 })
    }

    pub fn route(&mut self, schedule: &Schedule, site: Site) -> Result<Routed> {
        use windtunnel_graph::CollectiveKind::*;
        self.routed = blank(schedule.size, self.cluster.levels());
        self.routed.algorithm.clone_from(&schedule.algorithm);
        if matches!(schedule.kind, AllReduce | AllGather | ReduceScatter | AllToAll | Gather | Scatter) {
            self.routed.copied_share = 1.0 / f64::from(schedule.size);
        }
        let phases = self.route_phases(schedule, site);
        // A route that failed must leave nothing behind for the next schedule.
        let _ = (self.wave.take(0.0), self.phase.take(0.0), self.links.drain(..), self.connections.drain(..));
        phases?;
        self.routed.fullest = match &self.routed.phases[..] {
            [only] => only.fullest.clone(),
            phases => {
                phases.iter().flat_map(|phase| &phase.loads).for_each(|&(link, weight)| self.phase.add(link, weight));
                fullest(self.cluster, &self.phase.take(0.0))
            }
        };
        self.routed.memory_share /= f64::from(schedule.size);
        Ok(std::mem::replace(&mut self.routed, blank(0, 0)))
    }

    fn route_phases(&mut self, schedule: &Schedule, site: Site) -> Result<()> {
        let (phases, mut added) = (&schedule.phases, Vec::<(f64, Vec<f64>)>::new());
        for (index, strands) in phases.iter().enumerate() {
            let (sent, shares) = (self.routed.sent, self.routed.fabric_shares.clone());
            // An all-reduce comes back by the rings that it went by, which halves the routing.
            let mirror = phases.len() - 1 - index;
            if mirror < index && !self.memory_binds && are_same_rings(&phases[mirror], strands) {
                self.routed.phases.push(self.routed.phases[mirror].clone());
                self.account(added[mirror].0, receiver_accesses(schedule.reduces(), strands[0].direction));
                self.routed.fabric_shares.iter_mut().zip(&added[mirror].1).for_each(|(share, more)| *share += more);
            } else {
                self.route_phase(strands, schedule.reduces(), site)?;
            }
            let more = self.routed.fabric_shares.iter().zip(shares).map(|(now, before)| now - before);
            added.push((self.routed.sent - sent, more.collect()));
        }
        Ok(())
    }

    fn route_phase(&mut self, strands: &[Strand], reduces: bool, site: Site) -> Result<()> {
        // Everything but trees is busy from the start of the phase to its end, as one wave.
        let (mut ends, mut tree_waves) = (Vec::new(), Vec::<Vec<_>>::new());
        for strand in strands {
            let accesses = receiver_accesses(reduces, strand.direction);
            if let Pattern::Tree(edges) = &strand.pattern {
                for hop in tree_hops(strand, edges).1 {
                    tree_waves.resize_with(tree_waves.len().max(hop.depth as usize + 1), Vec::new);
                    let [from, to] =
                        [hop.from, hop.to].map(|member| site.devices[strand.members[member as usize] as usize]);
                    tree_waves[hop.depth as usize].push((from, to, strand.volume(), reduces && hop.is_inward));
                }
            } else {
                self.add_strand(strand, accesses, site)?;
                ends.push((strand, self.connections.len()));
            }
        }
        let mut paces = Vec::new();
        let mut start = 0;
        for (strand, end) in ends {
            let hops = self.time_hops(start..end);
            let pace = match strand.pattern {
                Pattern::Ring(_) | Pattern::Line => Pace::Ring { steps: strand.ring_steps(), hops },
                _ => Pace::Rounds { rounds: vec![hops], is_tree: false },
            };
            paces.extend((!paces.contains(&pace)).then_some(pace));
            start = end;
        }
        self.end_wave();
        let mut rounds = Vec::new();
        for wave in tree_waves {
            for (from, to, share, reduces) in wave {
                let accesses = if reduces { REDUCER_ACCESSES } else { RECEIVER_ACCESSES };
                self.connect([from, to], share, 1.0, 1.0, accesses)?;
            }
            rounds.push(self.time_hops(0..self.connections.len()));
            self.end_wave();
        }
        paces.extend((!rounds.is_empty()).then_some(Pace::Rounds { rounds, is_tree: true }));
        let (loads, in_network) =
            (self.phase.take(0.0), strands.iter().any(|strand| matches!(strand.pattern, Pattern::Switch { .. })));
        self.routed.phases.push(RoutedPhase { fullest: fullest(self.cluster, &loads), loads, in_network, paces });
        Ok(())
    }

    fn add_strand(&mut self, strand: &Strand, accesses: f64, site: Site) -> Result<()> {
        let device = |member: u32| site.devices[strand.members[member as usize] as usize];
        let (n, is_inward) = (strand.members.len() as u32, strand.direction == Direction::Inward);
        let part = strand.volume() / f64::from(n);
        match &strand.pattern {
            Pattern::Ring(rings) => {
                let (share, steps, mut outcome) =
                    (part / f64::from(rings.lanes), f64::from(strand.ring_steps()), Ok(()));
                rings.for_each_hop(|from, to, count| {
                    if outcome.is_ok() {
                        outcome = self.connect([device(from), device(to)], share, steps, count.into(), accesses);
                    }
                });
                outcome
            }
            Pattern::Line => (1..n).try_for_each(|right| {
                let (onward, back) = if is_inward { (n - right, right) } else { (right, n - right) };
                self.connect_in_line([device(right - 1), device(right)], part, [onward, n - 1], accesses)?;
                self.connect_in_line([device(right), device(right - 1)], part, [back, n - 1], accesses)
            }),
            Pattern::Step(moves) => {
                let ends = |from, to| if is_inward { [to, from] } else { [from, to] };
                let mut fan_outs = std::mem::take(&mut self.fan_outs);
                fan_outs.clear();
                fan_outs.resize(n as usize, 0);
                moves.iter().for_each(|step| fan_outs[ends(step.from, step.to)[0] as usize] += 1);
                for step in moves {
                    let ends = ends(step.from, step.to);
                    if device(ends[0]) != device(ends[1]) {
                        self.connect(ends.map(device), step.size * strand.volume(), 1.0, 1.0, accesses)?;
                        self.connections
                            .last_mut()
                            .into_iter()
                            .for_each(|last| last.hop.fan_out = fan_outs[ends[0] as usize]);
                    }
                }
                self.fan_outs = fan_outs;
                Ok(())
            }
            Pattern::Direct => self.all_pairs(&(0..n).map(device).collect::<Vec<_>>(), part, accesses),
            &Pattern::Switch { level, rooted } => {
                self.through_switches(strand, level, rooted, &(0..n).map(device).collect::<Vec<_>>())
            }
            Pattern::Tree(_) => unreachable!("trees are added wave by wave"),
        }
    }

    #[inline]
    fn connect(&mut self, [from, to]: [u32; 2], share: f64, messages: f64, count: f64, accesses: f64) -> Result<()> {
        self.cluster.route(from, to, &mut self.route)?;
        let bytes = share * messages * count;
        for (link, weight) in self.route.loads().chain(self.memory_loads(from, to, accesses)) {
            self.wave.add(link, weight * bytes);
            self.links.push(link);
        }
        let fabrics = self.route.fabrics;
        (0..self.cluster.levels())
            .filter(|level| fabrics >> level & 1 == 1)
            .for_each(|level| self.routed.fabric_shares[level] += bytes);
        self.account(bytes, accesses);
        self.push_connection(fabrics.ilog2() as usize, self.route.latency, share, 1, messages, count);
        Ok(())
    }

    /// A hop near the start of a line carries few `messages`, but what shares its links is spread over all `steps`.
    fn connect_in_line(
        &mut self,
        ends: [u32; 2],
        share: f64,
        [messages, steps]: [u32; 2],
        accesses: f64,
    ) -> Result<()> {
        self.connect(ends, share, messages.into(), 1.0, accesses)?;
        let alone =
            self.route.loads().map(|(link, weight)| weight * share / self.cluster.bandwidth(link)).fold(0.0, f64::max);
        self.connections
            .last_mut()
            .into_iter()
            .for_each(|last| (last.messages, last.hop.drain) = (steps.into(), alone));
        Ok(())
    }

    fn account(&mut self, bytes: f64, accesses: f64) {
        self.routed.sent += bytes;
        self.routed.memory_share += bytes * (SENDER_ACCESSES + accesses);
    }

    fn push_connection(&mut self, level: usize, latency: Picos, share: f64, fan_out: u32, messages: f64, count: f64) {
        let hop = Hop { level, latency, share: tidy(share), drain: 0.0, drain_level: None, fan_out };
        self.connections.push(Connection { links_end: self.links.len(), hop, messages, count });
    }

    /// Adds `loads`, and a connection for each fabric that stands for all its messages there.
    fn add_in_bulk(&mut self, loads: &[(Link, f64)], levels: &[(f64, Picos)], share: f64, fan_out: u32) {
        loads.iter().for_each(|&(link, weight)| self.wave.add(link, weight * share));
        for (level, &(messages, latency)) in levels.iter().enumerate().filter(|(_, entry)| entry.0 > 0.0) {
            let links = loads.iter().map(|load| load.0);
            self.links.extend(links.filter(|&link| self.cluster.level_of(link).is_none_or(|own| own == level)));
            self.routed.fabric_shares[level] += messages * share;
            self.push_connection(level, latency, share, fan_out, 1.0, 1.0);
        }
    }

    fn all_pairs(&mut self, devices: &[u32], share: f64, accesses: f64) -> Result<()> {
        // The phase's sums are still empty, so they can serve as scratch.
        let levels = self.cluster.all_pairs(devices, &mut |link, weight| self.phase.add(link, weight))?;
        let peers = devices.len() as f64 - 1.0;
        for (&from, &to) in devices.iter().zip(devices.iter().cycle().skip(1)) {
            self.memory_loads(from, to, accesses).for_each(|(link, weight)| self.phase.add(link, weight * peers));
        }
        let loads = self.phase.take(1e-6);
        self.add_in_bulk(&loads, &levels, share, peers as u32);
        self.account(share * peers * devices.len() as f64, accesses);
        Ok(())
    }

    fn through_switches(&mut self, strand: &Strand, level: usize, rooted: bool, devices: &[u32]) -> Result<()> {
        let tree = strand.switch_tree(level, rooted, devices.to_vec());
        let (latency, sent) = self.cluster.tree_loads(&tree, &mut |link, weight| self.phase.add(link, weight))?;
        let mut levels = vec![(0.0, Picos::ZERO); level + 1];
        levels[level] = (sent, latency);
        let loads = self.phase.take(0.0);
        self.add_in_bulk(&loads, &levels, strand.volume(), 1);
        self.account(sent * strand.volume(), RECEIVER_ACCESSES);
        Ok(())
    }

    /// The distinct hops among some of the wave's connections, now that all its loads are known.
    fn time_hops(&self, connections: std::ops::Range<usize>) -> Vec<(Hop, f64)> {
        let machine = self.cluster.machine();
        let mut start = connections.start.checked_sub(1).map_or(0, |before| self.connections[before].links_end);
        let (mut hops, mut places, mut place) = (Vec::<(Hop, f64)>::new(), FxHashMap::default(), 0);
        for connection in &self.connections[connections] {
            let (mut hop, mut worst) = (connection.hop, 0.0);
            for &link in &self.links[start..connection.links_end] {
                let (drain, level) =
                    (self.wave.sums[link.0 as usize] / self.cluster.bandwidth(link), self.cluster.level_of(link));
                let slowed = drain * level.map_or(1.0, |level| machine.fabrics[level].overhead(Protocol::Simple));
                if slowed > worst {
                    (worst, hop.drain, hop.drain_level) =
                        (slowed, tidy(connection.hop.drain.max(drain / connection.messages)), level);
                }
            }
            start = connection.links_end;
            if hops.get(place).is_none_or(|previous| previous.0 != hop) {
                place = *places.entry(hop.key()).or_insert(hops.len());
                hops.extend((place == hops.len()).then_some((hop, 0.0)));
            }
            hops[place].1 += connection.count;
        }
        hops.sort_by_key(|(hop, _)| hop.key());
        hops
    }

    fn end_wave(&mut self) {
        self.wave.take(0.0).into_iter().for_each(|(link, weight)| self.phase.add(link, weight));
        self.links.clear();
        self.connections.clear();
    }
}

/// Memory accesses for each byte of a message. The sender reads it and the receiver writes it; to
/// reduce, the receiver also reads its own.
const SENDER_ACCESSES: f64 = 1.0;
pub const RECEIVER_ACCESSES: f64 = 1.0;
pub const REDUCER_ACCESSES: f64 = 2.0;

fn receiver_accesses(reduces: bool, direction: Direction) -> f64 {
    match direction {
        Direction::Inward if reduces => REDUCER_ACCESSES,
        Direction::Both => (REDUCER_ACCESSES + RECEIVER_ACCESSES) / 2.0,
        _ => RECEIVER_ACCESSES,
    }
}

fn are_same_rings(inward: &[Strand], outward: &[Strand]) -> bool {
    let is_same = |(a, b): (&Strand, &Strand)| {
        (a.direction, b.direction) == (Direction::Inward, Direction::Outward)
            && matches!(a.pattern, Pattern::Ring(_))
            && (&a.members, a.volume(), &a.pattern) == (&b.members, b.volume(), &b.pattern)
    };
    !inward.is_empty() && inward.len() == outward.len() && inward.iter().zip(outward).all(is_same)
}

fn blank(size: u32, levels: usize) -> Routed {
    Routed {
        algorithm: String::new(),
        phases: Vec::new(),
        sent: 0.0,
        fabric_shares: vec![0.0; levels],
        memory_share: 0.0,
        size,
        copied_share: 0.0,
        fullest: Fullest::new(),
    }
}

fn fullest(cluster: &Cluster, loads: &[(Link, f64)]) -> Fullest {
    let mut fullest = Fullest::new();
    for &(link, weight) in loads {
        let (level, seconds) = (cluster.level_of(link), weight / cluster.bandwidth(link));
        match fullest.iter_mut().find(|entry| entry.0 == level) {
            Some(entry) => entry.1 = entry.1.max(seconds),
            None => fullest.push((level, seconds)),
        }
    }
    fullest
}
