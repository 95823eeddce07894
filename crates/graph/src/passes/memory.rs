//! Peak device memory from buffer lifetimes.

use rustc_hash::FxHashMap;

use crate::{BlockId, Graph, OpKind, ProgramId};

/// How a stretch of code moves the bytes in use, relative to its start.
#[derive(Clone, Copy, Default)]
struct Profile {
    peak: i128,
    net: i128,
}

/// The most memory that a device running `program` has in use, taking each branch at its worst.
pub fn peak_memory(graph: &Graph, program: ProgramId) -> u64 {
    let program = &graph.programs[program];
    let mut profiles: FxHashMap<BlockId, Profile> = FxHashMap::default();
    for block in graph.blocks_inside_out([program.entry]) {
        let mut profile = Profile::default();
        for op in graph.blocks[block].ops.iter().map(|&op| &graph.ops[op]) {
            let inner = match op.kind {
                OpKind::Loop { trips: 0, .. } => Profile::default(),
                OpKind::Loop { body, trips, .. } => {
                    let Profile { peak, net } = profiles[&body];
                    let before_last = net.saturating_mul(i128::from(trips - 1));
                    Profile { peak: peak.saturating_add(before_last.max(0)), net: before_last.saturating_add(net) }
                }
                _ => (op.kind.blocks().filter(|&(_, runs)| runs > 0.0).map(|(inner, _)| profiles[&inner]))
                    .reduce(|a, b| Profile { peak: a.peak.max(b.peak), net: a.net.max(b.net) })
                    .unwrap_or_default(),
            };
            let at_start = profile.net.saturating_add(op.allocates.into());
            profile.peak = profile.peak.max(at_start.saturating_add(inner.peak));
            profile.net = at_start.saturating_add(inner.net).saturating_sub(op.frees.into());
        }
        profiles.insert(block, profile);
    }
    u64::try_from(profiles[&program.entry].peak.saturating_add(program.resident_bytes.into())).unwrap_or(u64::MAX)
}
