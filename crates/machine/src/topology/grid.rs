//! Routers on a grid: tori, meshes, twisted tori and HyperX. The last axis changes fastest.

use std::collections::BTreeMap;

use windtunnel_base::{Diagnostic, Picos, Result};

use super::{Crowd, Form, Loads, Topology, tally, walk_pairs};
use crate::GridView;

pub const MAX_AXES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wiring {
    /// Neighbours are joined, and the ends of an axis too if it has at least this many routers.
    Neighbours { wrap_from: u32 },
    /// Wrapping round a short axis also moves half way round each long one, as on TPU v4.
    Twisted,
    /// All routers along an axis are joined to each other.
    Complete,
}

pub struct Grid {
    pub shape: Vec<u32>,
    pub wiring: Wiring,
    strides: Vec<u32>,
    /// Spread over every rotation of the axes' order, and over both ways round where they tie.
    adaptive: bool,
    /// The first of each axis's links among those that leave one router, and at the end their count.
    first_link: Vec<u32>,
    bandwidth: f64,
    latency: Picos,
}

/// `count` as a product of `axes` factors that are as alike as they can be, smallest first.
pub fn most_even_shape(count: u32, axes: u32) -> Vec<u32> {
    if axes == 1 {
        return vec![count];
    }
    let small_factors = (1..=count).take_while(|factor| factor.checked_pow(axes).is_some_and(|power| power <= count));
    let shapes = small_factors.filter(|&factor| count.is_multiple_of(factor)).map(|factor| {
        let mut shape = [vec![factor], most_even_shape(count / factor, axes - 1)].concat();
        shape.sort_unstable();
        shape
    });
    shapes.min_by_key(|shape| shape.iter().sum::<u32>()).unwrap_or(vec![count])
}

impl Grid {
    pub fn new(shape: Vec<u32>, wiring: Wiring, adaptive: bool, bandwidth: f64, latency: Picos) -> Result<Self> {
        let short = shape.iter().copied().min().unwrap_or(1);
        let twists = shape.iter().all(|&size| size == short || size == 2 * short) && shape.contains(&(2 * short));
        if wiring == Wiring::Twisted && !(twists && short > 1) {
            let message = format!("a twisted torus needs axes of k and 2k routers, such as [4, 4, 8], not {shape:?}");
            return Err(Diagnostic::new(message));
        }
        let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect();
        let mut first_link = vec![0];
        for &size in &shape {
            first_link.push(first_link[first_link.len() - 1] + if wiring == Wiring::Complete { size } else { 2 });
        }
        Ok(Self { shape, wiring, strides, adaptive, first_link, bandwidth, latency })
    }

    pub fn routers(&self) -> u32 {
        self.shape.iter().product()
    }

    pub fn coordinate(&self, router: u32, axis: usize) -> u32 {
        router / self.strides[axis] % self.shape[axis]
    }

    pub fn wraps(&self, axis: usize) -> bool {
        match self.wiring {
            Wiring::Neighbours { wrap_from } => self.shape[axis] >= wrap_from.max(2),
            _ => true,
        }
    }

    pub fn is_twisted(&self, axis: usize) -> bool {
        self.wiring == Wiring::Twisted && self.shape.contains(&(2 * self.shape[axis]))
    }

    pub fn with_coordinate(&self, router: u32, axis: usize, coordinate: u32) -> u32 {
        router - self.coordinate(router, axis) * self.strides[axis] + coordinate * self.strides[axis]
    }

    /// The router one step along `axis`, round the end if need be.
    pub fn neighbour(&self, router: u32, axis: usize, forwards: bool) -> u32 {
        let (size, from) = (self.shape[axis], self.coordinate(router, axis));
        let next = self.with_coordinate(router, axis, (from + if forwards { 1 } else { size - 1 }) % size);
        if from != if forwards { size - 1 } else { 0 } || !self.is_twisted(axis) {
            return next;
        }
        let long_axes = (0..self.shape.len()).filter(|&other| !self.is_twisted(other));
        long_axes.fold(next, |next, other| {
            self.with_coordinate(next, other, (self.coordinate(next, other) + size) % (2 * size))
        })
    }

    fn link(&self, router: u32, axis: usize, choice: u32) -> u32 {
        router * self.first_link[self.shape.len()] + self.first_link[axis] + choice
    }

    fn rotations(&self) -> usize {
        if self.adaptive { self.shape.len() } else { 1 }
    }

    /// Goes from `router` to coordinate `to` of an axis that is not twisted, and returns the hops.
    fn cross(&self, router: u32, axis: usize, to: u32, weight: f64, add: &mut dyn FnMut(u32, f64)) -> u32 {
        let (size, from) = (self.shape[axis], self.coordinate(router, axis));
        if from == to {
            return 0;
        }
        if self.wiring == Wiring::Complete {
            add(self.link(router, axis, to), weight);
            return 1;
        }
        let ahead = (to + size - from) % size;
        let forward_share = match (self.wraps(axis), (2 * ahead).cmp(&size)) {
            (false, _) => f64::from(to > from),
            (true, std::cmp::Ordering::Equal) if self.adaptive => 0.5,
            // Half the routers break the tie each way, which loads both directions alike.
            (true, std::cmp::Ordering::Equal) => f64::from(from % 2 == 0),
            (true, order) => f64::from(order.is_lt()),
        };
        for (share, forwards, hops) in [(forward_share, true, ahead), (1.0 - forward_share, false, size - ahead)] {
            if share > 0.0 {
                self.walk(router, axis, forwards, hops, weight * share, add);
            }
        }
        if forward_share > 0.0 { ahead } else { size - ahead }
    }

    fn walk(
        &self,
        router: u32,
        axis: usize,
        forwards: bool,
        hops: u32,
        weight: f64,
        add: &mut dyn FnMut(u32, f64),
    ) -> u32 {
        (0..hops).fold(router, |router, _| {
            add(self.link(router, axis, u32::from(!forwards)), weight);
            self.neighbour(router, axis, forwards)
        })
    }

    /// Each short axis is crossed directly or round its end; the shortest combinations share the load.
    fn route_twisted(&self, from: u32, to: u32, weight: f64, add: &mut dyn FnMut(u32, f64)) -> u32 {
        let (short, long): (Vec<_>, Vec<_>) = (0..self.shape.len()).partition(|&axis| self.is_twisted(axis));
        let follow = |combination: u32, weight: f64, add: &mut dyn FnMut(u32, f64)| {
            let (mut router, mut hops) = (from, 0);
            for (place, &axis) in short.iter().enumerate() {
                let (start, end) = (self.coordinate(router, axis), self.coordinate(to, axis));
                let (forwards, count) = match combination >> place & 1 {
                    0 => (end > start, start.abs_diff(end)),
                    _ if start == end => (from % 2 == 0, self.shape[axis]),
                    _ => (end < start, self.shape[axis] - start.abs_diff(end)),
                };
                (router, hops) = (self.walk(router, axis, forwards, count, weight, add), hops + count);
            }
            for &axis in &long {
                hops += self.cross(router, axis, self.coordinate(to, axis), weight, add);
                router = self.with_coordinate(router, axis, self.coordinate(to, axis));
            }
            hops
        };
        let lengths: Vec<u32> =
            (0..1 << short.len()).map(|combination| follow(combination, 0.0, &mut |_, _| {})).collect();
        let shortest = lengths.iter().copied().min().unwrap_or(0);
        let ties: Vec<u32> = (0..).zip(&lengths).filter(|(_, hops)| **hops == shortest).map(|(tie, _)| tie).collect();
        ties.iter().for_each(|&tie| _ = follow(tie, weight / ties.len() as f64, add));
        shortest
    }

    /// All traffic along `order[turn]`. It runs on lines whose earlier coordinates are a receiver's and
    /// whose later ones are a sender's, so only each side's projection matters.
    fn load_axis(&self, order: &[usize], turn: usize, crowds: [&Crowd; 2], share: f64, add: &mut dyn FnMut(u32, f64)) {
        let axis = order[turn];
        let lines = |crowd: &Crowd, kept: &[usize]| {
            let mut lines: BTreeMap<u32, Vec<(u32, f64)>> = BTreeMap::new();
            for &(router, count) in crowd {
                let line = kept.iter().map(|&kept| self.coordinate(router, kept) * self.strides[kept]).sum();
                lines.entry(line).or_default().push((self.coordinate(router, axis), count));
            }
            lines.into_iter().map(|(line, stops)| (line, tally(stops))).collect::<Vec<_>>()
        };
        let (starts, ends) = (lines(crowds[0], &order[turn + 1..]), lines(crowds[1], &order[..turn]));
        // Regular groups put the same stops on every line, so one line's loads serve again and again.
        let (mut cached_stops, mut cached_loads) = (None, Vec::new());
        for ((later, senders), (earlier, receivers)) in
            starts.iter().flat_map(|start| ends.iter().map(move |end| (start, end)))
        {
            if cached_stops != Some((senders, receivers)) {
                let mut weights = BTreeMap::<u32, f64>::new();
                for (&(from, sending), &(to, receiving)) in
                    senders.iter().flat_map(|from| receivers.iter().map(move |to| (from, to)))
                {
                    let mut add = |link, weight| *weights.entry(link).or_default() += weight;
                    self.cross(from * self.strides[axis], axis, to, share * sending * receiving, &mut add);
                }
                (cached_stops, cached_loads) = (Some((senders, receivers)), weights.into_iter().collect());
            }
            cached_loads.iter().for_each(|&(link, weight)| add(self.link(later + earlier, 0, link), weight));
        }
    }

    /// The most hops from a sender to a receiver, taking each axis at its worst.
    fn farthest(&self, senders: &Crowd, receivers: &Crowd) -> u32 {
        let reach = |axis: usize| {
            let stops =
                |crowd: &Crowd| tally(crowd.iter().map(|&(router, count)| (self.coordinate(router, axis), count)));
            let (starts, ends, size) = (stops(senders), stops(receivers), self.shape[axis]);
            let hops = |gap: u32| match self.wiring {
                Wiring::Complete => gap.min(1),
                _ if self.wraps(axis) => gap.min(size - gap),
                _ => gap,
            };
            starts.iter().flat_map(|start| ends.iter().map(|end| hops(start.0.abs_diff(end.0)))).max().unwrap_or(0)
        };
        (0..self.shape.len()).map(reach).sum()
    }
}

impl Topology for Grid {
    fn form(&self) -> Form<'_> {
        Form::Grid(self)
    }

    fn links(&self) -> u64 {
        u64::from(self.routers()) * u64::from(self.first_link[self.shape.len()])
    }

    fn bandwidth(&self, _: u32) -> f64 {
        self.bandwidth
    }

    fn route(&self, from: u32, to: u32, weight: f64, loads: &mut Loads) -> Option<Picos> {
        let mut add = |link, weight| loads.push((link, weight));
        if self.wiring == Wiring::Twisted {
            return Some(self.latency.times(self.route_twisted(from, to, weight, &mut add).into()));
        }
        let (axes, mut hops) = (self.shape.len(), 0);
        for rotation in 0..self.rotations() {
            let mut router = from;
            hops = 0;
            for axis in (0..axes).map(|turn| (turn + rotation) % axes) {
                hops += self.cross(router, axis, self.coordinate(to, axis), weight / self.rotations() as f64, &mut add);
                router = self.with_coordinate(router, axis, self.coordinate(to, axis));
            }
        }
        Some(self.latency.times(hops.into()))
    }

    fn between(&self, senders: &Crowd, receivers: &Crowd, add: &mut dyn FnMut(u32, f64)) -> Result<Option<Picos>> {
        /// One line's loads take the cube of its length to add up.
        const LONGEST_AXIS: u32 = 1024;
        if self.wiring == Wiring::Twisted || senders.len() * receivers.len() <= 64 {
            return walk_pairs(self, senders, receivers, add);
        }
        if self.wiring != Wiring::Complete
            && self.shape.iter().any(|&size| size.min(senders.len() as u32) > LONGEST_AXIS)
        {
            return Err(Diagnostic::new(format!("all-to-all traffic is limited to axes of {LONGEST_AXIS} routers")));
        }
        for rotation in 0..self.rotations() {
            let order: Vec<usize> = (0..self.shape.len()).map(|turn| (turn + rotation) % self.shape.len()).collect();
            for turn in 0..order.len() {
                self.load_axis(&order, turn, [senders, receivers], 1.0 / self.rotations() as f64, add);
            }
        }
        Ok(Some(self.latency.times(self.farthest(senders, receivers).into())))
    }

    fn grid(&self) -> Option<GridView> {
        let closes = (0..self.shape.len()).map(|axis| self.wraps(axis) && !self.is_twisted(axis)).collect();
        Some(GridView { shape: self.shape.clone(), closes, is_complete: self.wiring == Wiring::Complete })
    }
}
