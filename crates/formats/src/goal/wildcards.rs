//! Gives each receive from any source, or with any tag, one of the sends that no other receive takes.

use rustc_hash::FxHashMap;
use windtunnel_graph::ranks::{Assembler, End, Node, Step};

pub const ANY_SOURCE: u32 = u32::MAX;
const ANY_TAG: i64 = -1;

fn is_open(end: &End) -> bool {
    end.peer == ANY_SOURCE || end.tag == ANY_TAG
}

/// Which send comes first is known only in a run. The senders are taken in turn, each in the order of its text.
pub fn resolve(ranks: &mut [Vec<Node>], assembler: &mut Assembler) {
    if !ranks.iter().flatten().any(|node| matches!(&node.step, Step::Receive(end) if is_open(end))) {
        return;
    }
    let message = "Receives from any source or with any tag are matched before the run, not by arrival.";
    let caveat = assembler.caveat("wildcard", message);
    // For each receiver: each send's turn among those of its sender, and the receive that it needs.
    let mut incoming = vec![Vec::new(); ranks.len()];
    for (sender, nodes) in (0..).zip(ranks.iter()) {
        let mut turns = FxHashMap::default();
        for end in nodes.iter().filter_map(|node| if let Step::Send(end) = node.step { Some(end) } else { None }) {
            let turn = *turns.entry(end.peer).and_modify(|turn| *turn += 1).or_insert(0u32);
            incoming[end.peer as usize].push((turn, End { peer: sender, ..end }));
        }
    }
    for (rank, (nodes, mut sends)) in (0..).zip(ranks.iter_mut().zip(incoming)) {
        sends.sort_by_key(|&(turn, end)| (turn, end.peer));
        // The sends that each pattern would take, the earliest last.
        let mut matching: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        for (index, (_, end)) in sends.iter().enumerate().rev() {
            for pattern in [(end.peer, end.tag), (end.peer, ANY_TAG), (ANY_SOURCE, end.tag), (ANY_SOURCE, ANY_TAG)] {
                matching.entry(pattern).or_default().push(index);
            }
        }
        let mut is_taken = vec![false; sends.len()];
        // The choosiest receives pick first.
        for openness in 0..=2 {
            for node in nodes.iter_mut().filter(|node| node.caveat.is_none()) {
                let Step::Receive(end) = &mut node.step else { continue };
                if u8::from(end.peer == ANY_SOURCE) + u8::from(end.tag == ANY_TAG) != openness {
                    continue;
                }
                let candidates = matching.entry((end.peer, end.tag)).or_default();
                let taken = std::iter::from_fn(|| candidates.pop())
                    .find(|&index| !std::mem::replace(&mut is_taken[index], true));
                if openness > 0 {
                    // With nothing left for it, it waits in vain, and the run says so.
                    let lonely =
                        End { peer: if end.peer == ANY_SOURCE { rank } else { end.peer }, tag: ANY_TAG, ..*end };
                    (*end, node.caveat) = (taken.map_or(lonely, |index| sends[index].1), Some(caveat));
                }
            }
        }
    }
}
