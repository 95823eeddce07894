//! Turns the timed connections of a phase into legs of the critical paths.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Connection;
use crate::critical_path::{Leg, LegId, PathBuilder, Ring};
use crate::messages::TreeHop;
use crate::routed::Hop;
use crate::schedule::{Direction, Pattern, Rings, Strand};

/// On a longer ring the order of the hops moves the time by a few percent at most, and is not kept.
const MAX_ORDERED_HOPS: usize = 48;

/// Where a strand's connections stand among the router's.
pub enum Laid {
    /// Timed as a whole.
    Together(Range<usize>),
    /// Followed from member to member. If it is staggered, a hop's `drain` leaves out the nearer messages.
    Messages {
        range: Range<usize>,
        is_staggered: bool,
    },
    Tree(Vec<(TreeHop, usize)>),
    /// A tree without branches, of which only the end matters.
    Chain(Vec<u32>),
}

impl Laid {
    /// Replaces each index that a tree or chain holds by its entry in `indices`.
    pub fn renumber_tree(&mut self, indices: &[usize]) {
        match self {
            Self::Tree(hops) => {
                for (_, index) in hops {
                    *index = indices[*index];
                }
            }
            Self::Chain(hops) => {
                for index in hops {
                    *index = indices[*index as usize] as u32;
                }
            }
            Self::Together(_) | Self::Messages { .. } => {}
        }
    }
}

/// Adds a phase to `paths`. Returns the legs of the strands that are timed as a whole.
pub fn add_phase(paths: &mut PathBuilder, strands: &[Strand], laid: &[Laid], connections: &[Connection]) -> Vec<LegId> {
    let mut whole_legs = Vec::new();
    for (strand, laid) in strands.iter().zip(laid) {
        match laid {
            Laid::Together(range) => {
                let leg = paths.leg(whole_leg(strand, &connections[range.clone()]));
                paths.add_together(&strand.members, leg);
                whole_legs.push(leg);
            }
            Laid::Messages { range, is_staggered } => {
                let latencies = connections[range.clone()].iter().map(|connection| connection.hop.latency);
                let nearest = latencies.min().unwrap_or_default();
                let mut legs = SingleHops::new(Leg::Exchange);
                for connection in &connections[range.clone()] {
                    let [from, to] = connection.members.map(|member| strand.members[member as usize]);
                    let hop = connection.hop;
                    let leg = if *is_staggered && hop.drain != hop.chunked_drain {
                        // A far message arrives no sooner than its links have drained the nearer ones too.
                        let behind_nearer = Hop { latency: nearest, drain: hop.chunked_drain, ..hop };
                        paths.leg(Leg::Exchange(vec![(hop, 1.0), (behind_nearer, 1.0)]))
                    } else {
                        legs.get(paths, hop)
                    };
                    paths.add_message(from, to, leg, strand.awaits_receivers());
                }
            }
            Laid::Tree(hops) => {
                let mut legs = SingleHops::new(Leg::Chain);
                let hops: Vec<_> =
                    hops.iter().map(|&(hop, index)| (hop, legs.get(paths, connections[index].hop))).collect();
                paths.add_tree(&strand.members, &hops, strand.direction == Direction::Both);
            }
            Laid::Chain(indices) => {
                let hops = tally(indices.iter().map(|&index| (&connections[index as usize].hop, 1.0)));
                let leg = paths.leg(Leg::Chain(hops));
                paths.add_together(&strand.members[..1], leg);
            }
        }
    }
    paths.end_phase();
    whole_legs
}

/// Makes legs of one hop. Neighbouring connections are mostly alike, so it remembers the last.
struct SingleHops {
    make: fn(Vec<(Hop, f64)>) -> Leg,
    last: Option<(Hop, LegId)>,
}

impl SingleHops {
    fn new(make: fn(Vec<(Hop, f64)>) -> Leg) -> Self {
        Self { make, last: None }
    }

    fn get(&mut self, paths: &mut PathBuilder, hop: Hop) -> LegId {
        let leg = match self.last {
            Some((last, leg)) if last == hop => leg,
            _ => paths.leg((self.make)(vec![(hop, 1.0)])),
        };
        self.last = Some((hop, leg));
        leg
    }
}

fn whole_leg(strand: &Strand, connections: &[Connection]) -> Leg {
    let hops = tally(connections.iter().map(|connection| (&connection.hop, connection.count)));
    match &strand.pattern {
        Pattern::Ring(rings) => {
            let size = strand.members.len();
            let steps = strand.ring_steps();
            let needs_order = hops.len() > 1 && size <= MAX_ORDERED_HOPS;
            let orders = if needs_order { orders(rings, connections, &hops) } else { Vec::new() };
            Leg::Ring(Ring { steps, skipped_hops: steps.next_multiple_of(size as u32) - steps, hops, orders })
        }
        Pattern::Line => {
            let (one_way, other_way) = connections.split_at(connections.len() / 2);
            let order = |way: &[Connection]| way.iter().map(|connection| place_of(connection, &hops)).collect();
            let mut orders: [Vec<usize>; 2] = [order(one_way), order(other_way)];
            orders.sort_unstable();
            Leg::Line { hops, orders }
        }
        Pattern::Switch { .. } => Leg::Switches(hops),
        _ => Leg::Exchange(hops),
    }
}

/// The distinct hops with their numbers, in an order that like groups share.
fn tally<'a>(all: impl Iterator<Item = (&'a Hop, f64)>) -> Vec<(Hop, f64)> {
    let mut hops = Vec::<(Hop, f64)>::new();
    let mut places = FxHashMap::default();
    let mut place = 0;
    for (hop, count) in all {
        if hops.get(place).is_none_or(|previous| previous.0 != *hop) {
            place = *places.entry(hop.fingerprint()).or_insert(hops.len());
            if place == hops.len() {
                hops.push((*hop, 0.0));
            }
        }
        hops[place].1 += count;
    }
    hops.sort_by_key(|(hop, _)| hop.fingerprint());
    hops
}

fn place_of(connection: &Connection, hops: &[(Hop, f64)]) -> usize {
    if hops.len() == 1 {
        return 0;
    }
    let fingerprint = connection.hop.fingerprint();
    hops.partition_point(|(hop, _)| hop.fingerprint() < fingerprint)
}

/// Each different ring as places in `hops`. Rings that differ only in where they start are the same.
fn orders(rings: &Rings, connections: &[Connection], hops: &[(Hop, f64)]) -> Vec<Vec<usize>> {
    let places: FxHashMap<[u32; 2], usize> =
        connections.iter().map(|connection| (connection.members, place_of(connection, hops))).collect();
    let mut orders = Vec::new();
    for lane in 0..rings.lanes {
        let members = rings.lane(lane);
        let size = members.len();
        let order: Vec<usize> = (0..size).map(|from| places[&[members[from], members[(from + 1) % size]]]).collect();
        let two_turns = order.repeat(2);
        orders.extend(two_turns.windows(size).min().map(<[usize]>::to_vec));
    }
    orders.sort_unstable();
    orders.dedup();
    orders
}
