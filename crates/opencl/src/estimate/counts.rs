//! What an instruction adds to the work.

use windtunnel_base::IdVec;

use super::walker::{OFFSET_BITS, Walker};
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

    pub(super) fn count(&mut self, own: &Instruction, times: f64) {
        let lanes = times * f64::from(own.ty.lanes());
        match &own.op {
            Op::Binary(_) | Op::Negate | Op::Math(_) if own.ty.is_float() => self.work.float_operations += lanes,
            Op::Barrier => self.work.barriers += times,
            Op::Load | Op::Store | Op::Atomic(_) => self.access(own.inputs[0], times),
            // A group shares its elements, of which an unknown number is one for each work-item.
            Op::Builtin(name) if name.starts_with("async") => {
                let (group, count) = (
                    self.launch.local.iter().product::<u64>() as f64,
                    own.inputs.get(2).and_then(|&own| self.known[own][0]),
                );
                own.inputs
                    .iter()
                    .take(2)
                    .for_each(|&own| self.access(own, times * count.map_or(1.0, |own| own as f64 / group)));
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
