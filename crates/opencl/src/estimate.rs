//! How much a launch does, without its data.
//!
//! A few work-items are followed through the kernel, each beside its neighbour, with whatever can be known of their integers.
//! A loop's length is found by bisection over the variables that move in equal steps, and its middle iteration stands for all.

use std::collections::BTreeSet;

use serde::Serialize;
use windtunnel_base::{IdVec, mix};

use crate::arithmetic::{evaluate, fit};
use crate::flow::{self, Loop};
use crate::formula::Number;
use crate::ir::{BlockId, Instruction, Kernel, Op, Query, Relation, ValueId};
use crate::spec::Launch;
use crate::types::Space;

/// Of a loop whose length rests on data.
pub const GUESSED_TRIPS: u64 = 16;
const SAMPLES: u64 = 16;
/// Iterations that are followed one by one, which ends any loop that doubles or halves.
const FOLLOWED: u64 = 34;
/// Past so many instructions for one work-item, all further loops are guessed.
const MAX_STEPS: u64 = 1 << 22;
/// An argument's address has its position above these bits.
const OFFSET_BITS: u32 = 54;

/// For the mean work-item.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Work {
    /// Instructions that a compiler would leave, with each lane of a vector as one.
    pub operations: f64,
    pub float_operations: f64,
    pub global_accesses: f64,
    /// Those that lie further from their neighbour's than their own size, or at an unknown place.
    pub strided_accesses: f64,
    pub global_bytes: f64,
    pub local_accesses: f64,
    pub barriers: f64,
    /// For the work-item with most.
    pub most_operations: f64,
    /// The places of loops whose length was guessed.
    pub guessed_loops: BTreeSet<String>,
    /// For each argument, the furthest byte that was seen in use.
    #[serde(skip)]
    pub reach: Vec<u64>,
}

/// Of a work-item and of the next one.
type Pair = [Option<u64>; 2];

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// Passes over inner loops, and counts nothing.
    Probe,
    /// With the number of times that it happens.
    Middle(f64),
    Last(f64),
}

struct Walker<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch,
    loops: Vec<Loop>,
    is_free: IdVec<ValueId, bool>,
    id: [u64; 3],
    known: IdVec<ValueId, Pair>,
    /// The likelihood of each way out of a block, in the latest pass over it.
    flows: IdVec<BlockId, [f64; 2]>,
    /// For each test that was decided and could leave the loop, in the latest pass: if it is of equality, whether its first side is less.
    sides: Vec<Option<bool>>,
    steps: u64,
    work: Work,
}

impl Walker<'_> {
    fn query(&self, query: Query, axis: u64, neighbour: usize) -> u64 {
        let (Launch { global, local, dimensions, .. }, step) = (self.launch, u64::from(axis == 0) * neighbour as u64);
        let [id, global, local] =
            if axis < 3 { [self.id, *global, *local].map(|own| own[axis as usize]) } else { [0, 1, 1] };
        match query {
            Query::GlobalId => id + step,
            Query::LocalId => id % local + step,
            Query::GroupId => id / local,
            Query::GlobalSize => global,
            Query::LocalSize => local,
            Query::Groups => global.div_ceil(local),
            Query::GlobalOffset => 0,
            Query::Dimensions => *dimensions as u64,
        }
    }

    fn result(&self, own: &Instruction, side: usize) -> Option<u64> {
        let (mut inputs, to) = ([0; 3], own.ty.scalar().filter(|_| own.ty.lanes() == 1)?);
        for (place, &input) in own.inputs.iter().enumerate() {
            *inputs.get_mut(place)? = self.known[input][side]?;
        }
        match own.op {
            Op::WorkItem(query) => Some(self.query(query, inputs[0], side)),
            _ => evaluate(
                &own.op,
                &inputs[..own.inputs.len()],
                self.kernel.values[*own.inputs.first()?].ty.scalar()?,
                to,
            ),
        }
    }

    fn side_of(&self, test: ValueId) -> Option<bool> {
        let own = Some(&self.kernel.values[test])
            .filter(|own| matches!(own.op, Op::Compare(Relation::Equal | Relation::Unequal)))?;
        Some((self.known[own.inputs[0]][0]? as i64) < self.known[own.inputs[1]][0]? as i64)
    }

    fn flow(&self, from: BlockId, to: BlockId) -> f64 {
        self.kernel.blocks[from]
            .successors
            .iter()
            .zip(self.flows[from])
            .filter(|own| *own.0 == to)
            .map(|own| own.1)
            .sum()
    }

    /// What all ways in that are taken and `is_wanted` agree on.
    fn merged(&self, block: BlockId, phi: ValueId, is_wanted: impl Fn(BlockId) -> bool) -> Pair {
        let ways = self.kernel.blocks[block].predecessors.iter().zip(&self.kernel.values[phi].inputs);
        let values =
            ways.filter(|own| is_wanted(*own.0) && self.flow(*own.0, block) > 0.0).map(|own| self.known[*own.1]);
        values.reduce(|a, b| [0, 1].map(|side| a[side].filter(|_| a[side] == b[side]))).unwrap_or_default()
    }

    fn count(&mut self, own: &Instruction, times: f64) {
        let (kernel, work) = (self.kernel, &mut self.work);
        let lanes = times * f64::from(own.ty.lanes());
        match own.op {
            Op::Binary(_) | Op::Negate | Op::Math(_) if own.ty.is_float() => work.float_operations += lanes,
            Op::Barrier => work.barriers += times,
            Op::Load | Op::Store | Op::Atomic(_) => match kernel.values[own.inputs[0]].ty.target() {
                Some((_, Space::Local)) => work.local_accesses += times,
                Some((target, Space::Global | Space::Constant)) => {
                    let [here, next] = self.known[own.inputs[0]];
                    let is_strided = here.zip(next).is_none_or(|own| own.0.abs_diff(own.1) > target.bytes());
                    work.global_accesses += times;
                    work.strided_accesses += times * f64::from(is_strided);
                    work.global_bytes += times * target.bytes() as f64;
                    let offset = here.map_or(0, |own| own % (1 << OFFSET_BITS));
                    let reach =
                        here.and_then(|own| work.reach.get_mut(((own >> OFFSET_BITS) as usize).checked_sub(1)?));
                    reach
                        .filter(|_| offset < 1 << (OFFSET_BITS - 1))
                        .into_iter()
                        .for_each(|own| *own = (*own).max(offset + target.bytes()));
                }
                _ => {}
            },
            _ => {}
        }
        work.operations += lanes;
    }

    /// Goes once through a loop, whose phis are set, or through the kernel. Returns the likelihood of going round.
    fn pass(&mut self, within: Option<usize>, pass: Pass) -> f64 {
        let kernel = self.kernel;
        let mut blocks = within.map_or_else(|| kernel.blocks.ids().collect(), |own| self.loops[own].blocks.clone());
        let (first, mut sides) = (blocks[0], Vec::new());
        let times = if let Pass::Middle(times) | Pass::Last(times) = pass { times } else { 0.0 };
        blocks.reverse();
        while let Some(id) = blocks.pop() {
            let block = &kernel.blocks[id];
            let share = if id == first {
                1.0
            } else {
                block.predecessors.iter().filter(|&&own| own < id).map(|&own| self.flow(own, id)).sum()
            };
            self.steps += 1 + block.instructions.len() as u64;
            if let Some(inner) =
                self.loops.binary_search_by_key(&id, |own| own.blocks[0]).ok().filter(|&own| Some(own) != within)
            {
                blocks.retain(|&own| !self.loops[inner].contains(own));
                self.run_loop(inner, share, times);
                continue;
            }
            for &value in block.instructions.iter().filter(|_| share > 0.0) {
                let own = &kernel.values[value];
                self.known[value] = match own.op {
                    Op::Phi if id == first => self.known[value],
                    Op::Phi => self.merged(id, value, |_| true),
                    _ => [0, 1].map(|side| self.result(own, side)),
                };
                if times > 0.0 && !self.is_free[value] {
                    self.count(own, times * share);
                }
            }
            let leaves = |slot: usize| {
                within.zip(block.successors.get(slot)).is_some_and(|(own, &to)| !self.loops[own].contains(to))
            };
            let taken = match block.condition.map(|own| self.known[own][0]) {
                None => 1.0,
                Some(Some(holds)) => {
                    sides.extend(
                        block
                            .condition
                            .filter(|_| share > 0.0 && (leaves(0) || leaves(1)))
                            .map(|own| self.side_of(own)),
                    );
                    f64::from(holds != 0)
                }
                Some(None) if leaves(0) != leaves(1) => f64::from(leaves(0) == matches!(pass, Pass::Last(_))),
                Some(None) => 0.5,
            };
            self.flows[id] = [share * taken, share * (1.0 - taken)];
        }
        self.sides = sides;
        kernel.blocks[first]
            .predecessors
            .iter()
            .map(|&own| if own >= first { self.flow(own, first) } else { 0.0 })
            .sum()
    }

    /// The values of its phis in the iterations that were followed, and how often it goes round, if that can be known.
    fn measure(&mut self, index: usize, phis: &[ValueId]) -> (Vec<Vec<Pair>>, Option<u64>) {
        let header = self.loops[index].blocks[0];
        let mut states = vec![Vec::from_iter(phis.iter().map(|&phi| self.merged(header, phi, |own| own < header)))];
        for iteration in 0..FOLLOWED {
            if self.steps > MAX_STEPS {
                return (states, None);
            } else if self.iterate(index, phis, &states, iteration, Pass::Probe) == 0.0 {
                return (states, Some(iteration));
            }
            states.push(phis.iter().map(|&phi| self.merged(header, phi, |own| own >= header)).collect());
        }
        let first = self.sides.clone();
        // A test for equality that has been passed shows only in the order of its sides.
        let mut ends_by = |iteration| {
            let has_ended = self.iterate(index, phis, &states, iteration, Pass::Probe) == 0.0;
            let is_past = first.iter().zip(&self.sides).any(|(a, b)| a.is_some() && b.is_some() && a != b);
            (has_ended || is_past, !self.sides.is_empty())
        };
        let mut bounds = (6..48).map(|power| 1 << power).map(|own| (own, ends_by(own))).take_while(|own| own.1.1);
        let Some((mut high, _)) = bounds.find(|own| own.1.0) else { return (states, None) };
        let mut low = FOLLOWED - 1;
        while high - low > 1 {
            let middle = low.midpoint(high);
            *if ends_by(middle).0 { &mut high } else { &mut low } = middle;
        }
        (states, Some(high))
    }

    fn iterate(&mut self, index: usize, phis: &[ValueId], states: &[Vec<Pair>], iteration: u64, pass: Pass) -> f64 {
        for (place, &phi) in phis.iter().enumerate() {
            let scalar = self.kernel.values[phi].ty.scalar().filter(|own| !own.is_float());
            let projected = |side: usize| {
                let [first, second] = [states.first()?, states.get(1)?].map(|own| own[place][side]);
                let at = |iteration: u64| {
                    Some(fit(first?.wrapping_add(second?.wrapping_sub(first?).wrapping_mul(iteration)), scalar?))
                };
                at(iteration).filter(|_| at(states.len() as u64 - 1) == states[states.len() - 1][place][side])
            };
            self.known[phi] = states.get(iteration as usize).map_or_else(|| [0, 1].map(projected), |own| own[place]);
        }
        self.pass(Some(index), pass)
    }

    /// It is entered with the likelihood `share` in each of `times` passes. With no times, only its way out is set.
    fn run_loop(&mut self, index: usize, share: f64, times: f64) {
        let (kernel, blocks) = (self.kernel, self.loops[index].blocks.clone());
        let is_run = share * times > 0.0 && self.steps < 2 * MAX_STEPS;
        if is_run {
            let own = &kernel.blocks[blocks[0]].instructions;
            let phis = &own[..own.iter().take_while(|&&own| kernel.values[own].op == Op::Phi).count()];
            let (states, trips) = self.measure(index, phis);
            let placed = blocks
                .iter()
                .find_map(|&own| kernel.blocks[own].condition.or(kernel.blocks[own].instructions.last().copied()));
            self.work
                .guessed_loops
                .extend(trips.is_none().then(|| placed.map_or(kernel.name.clone(), |own| kernel.place(own))));
            let trips = trips.unwrap_or(GUESSED_TRIPS);
            if trips > 0 {
                self.iterate(index, phis, &states, (trips - 1) / 2, Pass::Middle(share * times * trips as f64));
            }
            self.iterate(index, phis, &states, trips, Pass::Last(share * times));
        } else {
            blocks
                .iter()
                .flat_map(|&own| &kernel.blocks[own].instructions)
                .for_each(|&own| self.known[own] = [None; 2]);
        }
        let slots = blocks
            .iter()
            .flat_map(|&from| kernel.blocks[from].successors.iter().enumerate().map(move |own| (from, own.0, *own.1)));
        let exits: Vec<_> = slots.filter(|own| !self.loops[index].contains(own.2)).collect();
        let total = if is_run { exits.iter().map(|own| self.flows[own.0][own.1]).sum() } else { 0.0 };
        for (place, (from, slot, _)) in exits.into_iter().enumerate() {
            self.flows[from][slot] =
                share * if total > 0.0 { self.flows[from][slot] / total } else { f64::from(place == 0) };
        }
    }
}

/// What a compiler would fold into an address or a register's name, or move out of its loop.
fn free_values(kernel: &Kernel, loops: &[Loop]) -> IdVec<ValueId, bool> {
    let mut innermost = IdVec::<BlockId, Option<&Loop>>::filled(None, kernel.blocks.len());
    loops.iter().for_each(|own| own.blocks.iter().for_each(|&block| innermost[block] = Some(own)));
    // For a value that can change within a loop, its block.
    let (mut homes, mut is_free) = (
        IdVec::<ValueId, Option<BlockId>>::filled(None, kernel.values.len()),
        IdVec::filled(false, kernel.values.len()),
    );
    for (block, value, own) in kernel.instructions() {
        let is_pure = matches!(
            own.op,
            Op::Binary(_) | Op::Compare(_) | Op::Negate | Op::Convert | Op::Bitcast | Op::Offset(_) | Op::WorkItem(_)
        );
        let is_invariant = is_pure
            && innermost[block].is_some_and(|within| {
                own.inputs.iter().all(|&input| homes[input].is_none_or(|home| !within.contains(home)))
            });
        homes[value] =
            if is_invariant { own.inputs.iter().filter_map(|&input| homes[input]).max() } else { Some(block) };
        let widens = own.op == Op::Convert && !own.ty.is_float() && !kernel.values[own.inputs[0]].ty.is_float();
        is_free[value] =
            is_invariant || widens || matches!(own.op, Op::Phi | Op::Bitcast | Op::Gather(_) | Op::Offset(_));
    }
    is_free
}

pub fn estimate(kernel: &Kernel, launch: &Launch) -> Work {
    let given = |own: &Instruction| match own.op {
        Op::Constant(bits) => Some(bits),
        Op::Storage(_) => Some(0),
        Op::Argument(position) if own.ty.target().is_some() => Some((position as u64 + 1) << OFFSET_BITS),
        Op::Argument(position) => {
            let (scalar, stated) = (
                own.ty.scalar().filter(|_| own.ty.lanes() == 1)?,
                launch.scalars.iter().find(|own| own.0 == position)?,
            );
            let bits = match *stated.1.first()? {
                own if scalar.is_float() => own.real().to_bits(),
                Number::Whole(own) => own as u64,
                Number::Real(own) => own as i64 as u64,
            };
            Some(fit(bits, scalar))
        }
        _ => None,
    };
    let (known, flows) =
        (kernel.values.values().map(|own| [given(own); 2]).collect(), IdVec::filled([0.0; 2], kernel.blocks.len()));
    let (loops, work) =
        (flow::loops(kernel).unwrap_or_default(), Work { reach: vec![0; kernel.arguments.len()], ..Work::default() });
    let mut walker = Walker {
        kernel,
        launch,
        is_free: free_values(kernel, &loops),
        loops,
        id: [0; 3],
        known,
        flows,
        sides: Vec::new(),
        steps: 0,
        work,
    };
    for sample in 0..SAMPLES {
        // One from each sixteenth of every axis, and of a work-group's first axis.
        let along = |axis: usize| {
            let (global, local, part) = (launch.global[axis], launch.local[axis], sample * [1, 7, 11][axis] % SAMPLES);
            let anywhere = (part * global + mix(sample, axis as u64) % global) / SAMPLES;
            (anywhere / local * local + (sample * 5 % SAMPLES * local + local / 2) / SAMPLES).min(global - 1)
        };
        let before = walker.work.operations;
        (walker.id, walker.steps) = ([0, 1, 2].map(along), 0);
        walker.pass(None, Pass::Last(1.0 / SAMPLES as f64));
        walker.work.most_operations =
            walker.work.most_operations.max(SAMPLES as f64 * (walker.work.operations - before));
    }
    walker.work
}
