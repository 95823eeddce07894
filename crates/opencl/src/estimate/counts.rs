//! What an instruction adds to the work.

use windtunnel_base::IdVec;

use super::walker::{OFFSET_BITS, Walker};
use crate::access::source_of_copy;
use crate::flow::Loop;
use crate::ir::{BlockId, Instruction, Kernel, Op, ValueId};
use crate::types::Space;

/// Four floats, whatever the image's own format.
const PIXEL_BYTES: f64 = 16.0;

/// What a compiler would fold into an address or a register's name, or move out of its loop.
pub fn free_values(kernel: &Kernel, loops: &[Loop]) -> IdVec<ValueId, bool> {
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

fn is_float_arithmetic(own: &Instruction) -> bool {
    matches!(own.op, Op::Binary(_) | Op::Negate | Op::Math(_)) && own.ty.is_float()
}

/// What one pass through each block adds to [`Work`](super::Work): its `operations` and its `float_operations`.
pub fn operations_of_blocks(kernel: &Kernel) -> IdVec<BlockId, [u64; 2]> {
    let is_free = free_values(kernel, &crate::flow::loops(kernel).unwrap_or_default());
    let mut sums = IdVec::filled([0; 2], kernel.blocks.len());
    for (block, _, own) in kernel.instructions().filter(|own| !is_free[own.1]) {
        sums[block][0] += u64::from(own.ty.lanes());
        sums[block][1] += u64::from(own.ty.lanes()) * u64::from(is_float_arithmetic(own));
    }
    sums
}

impl Walker<'_> {
    fn access(&mut self, pointer: ValueId, times: f64) {
        let ([here, next], work) = (self.known[pointer], &mut self.work);
        match self.kernel.values[pointer].ty.target() {
            Some((_, Space::Local)) => work.local_accesses += times,
            Some((target, Space::Global | Space::Constant)) => {
                let is_strided = here.zip(next).is_none_or(|own| own.0.abs_diff(own.1) > target.bytes());
                work.global_accesses += times;
                work.strided_accesses += times * f64::from(is_strided);
                work.global_bytes += times * target.bytes() as f64;
                let offset = here.map_or(0, |own| own % (1 << OFFSET_BITS));
                let reach = here.and_then(|own| work.reach.get_mut(((own >> OFFSET_BITS) as usize).checked_sub(1)?));
                reach
                    .filter(|_| offset < 1 << (OFFSET_BITS - 1))
                    .into_iter()
                    .for_each(|own| *own = (*own).max(offset + target.bytes()));
            }
            _ => {}
        }
    }

    /// One work-item's part of the product of these inputs, or 1 if that is unknown.
    fn share_of(&self, own: &Instruction, places: &[usize]) -> f64 {
        let known = |&place: &usize| own.inputs.get(place).and_then(|&own| self.known[own][0]).map(|own| own as f64);
        places
            .iter()
            .map(known)
            .product::<Option<f64>>()
            .map_or(1.0, |all| all / self.launch.local.iter().product::<u64>() as f64)
    }

    pub(super) fn count(&mut self, own: &Instruction, times: f64) {
        let lanes = times * f64::from(own.ty.lanes());
        match &own.op {
            _ if is_float_arithmetic(own) => self.work.float_operations += lanes,
            Op::Barrier => self.work.barriers += times,
            Op::Load | Op::Store | Op::Atomic(_) => self.access(own.inputs[0], times),
            // A group shares its elements, of which an unknown number is one for each work-item.
            Op::Builtin(name) if name.starts_with("async") => {
                let source = source_of_copy(name);
                let share = self.share_of(own, if source == 1 { &[2] } else { &[5, 6] });
                [0, source]
                    .iter()
                    .filter_map(|&place| own.inputs.get(place))
                    .for_each(|&own| self.access(own, times * share));
            }
            Op::Builtin(name) if &**name == "work_group_multiply_add" => {
                let products = times * self.share_of(own, &[3, 4, 5]);
                self.work.operations += 2.0 * products;
                self.work.float_operations += 2.0 * products;
            }
            Op::Builtin(name) if name.starts_with("read_image") || name.starts_with("write_image") => {
                self.work.global_accesses += times;
                self.work.global_bytes += times * PIXEL_BYTES;
            }
            _ => {}
        }
        self.work.operations += lanes;
    }
}
