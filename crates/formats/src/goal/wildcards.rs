//! Gives each receive from any source, or with any tag, its send.
//!
//! Which send comes first depends on the machine. The schedule is played through once with messages
//! that take no time, which gives a matching that could happen.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rustc_hash::FxHashMap;
use windtunnel_base::Picos;
use windtunnel_graph::ranks::{Assembler, End, Node, Step};

pub const ANY_SOURCE: u32 = u32::MAX;
const ANY_TAG: i64 = -1;

/// A rank, and a node of it.
type Place = (u32, u32);
/// A receiver, a source and a tag.
type Pattern = (u32, u32, i64);

fn is_open(end: &End) -> bool {
    end.peer == ANY_SOURCE || end.tag == ANY_TAG
}

fn open_patterns((receiver, source, tag): Pattern) -> [Pattern; 3] {
    [(receiver, source, ANY_TAG), (receiver, ANY_SOURCE, tag), (receiver, ANY_SOURCE, ANY_TAG)]
}

#[derive(Default)]
struct Mail {
    /// Sends beyond those that the exact receives need.
    spare: FxHashMap<Pattern, i64>,
    /// Under every pattern that they fit, with their own.
    sent: FxHashMap<Pattern, VecDeque<(Place, Pattern)>>,
    /// With their turns.
    posted: FxHashMap<Pattern, VecDeque<(usize, Place)>>,
    receive_of_send: FxHashMap<Place, Place>,
    turns: usize,
}

impl Mail {
    /// The receive that takes it, if one is waiting.
    fn send(&mut self, send: Place, own: Pattern) -> Option<Place> {
        let patterns = [own].into_iter().chain(open_patterns(own).into_iter().filter(|_| self.spare[&own] > 0));
        let earliest = patterns.filter_map(|pattern| Some((*self.posted.get(&pattern)?.front()?, pattern))).min();
        let Some(((_, receive), pattern)) = earliest else {
            let patterns = [own].into_iter().chain(open_patterns(own));
            patterns.for_each(|pattern| self.sent.entry(pattern).or_default().push_back((send, own)));
            return None;
        };
        self.posted.entry(pattern).or_default().pop_front();
        self.pair(send, own, receive, pattern);
        Some(receive)
    }

    /// Whether its message is there already.
    fn receive(&mut self, receive: Place, pattern: Pattern) -> bool {
        while let Some((send, own)) = self.sent.get_mut(&pattern).and_then(VecDeque::pop_front) {
            if !self.receive_of_send.contains_key(&send) && (own == pattern || self.spare[&own] > 0) {
                self.pair(send, own, receive, pattern);
                return true;
            }
        }
        self.turns += 1;
        self.posted.entry(pattern).or_default().push_back((self.turns, receive));
        false
    }

    fn pair(&mut self, send: Place, own: Pattern, receive: Place, pattern: Pattern) {
        *self.spare.entry(own).or_default() -= i64::from(own != pattern);
        self.receive_of_send.insert(send, receive);
    }
}

fn play(ranks: &[Vec<Node>], assembler: &Assembler) -> FxHashMap<Place, Place> {
    let (mut mail, mut ready) = (Mail::default(), BinaryHeap::new());
    let (mut awaited, mut dependents) = (FxHashMap::default(), FxHashMap::<Place, Vec<u32>>::default());
    for (rank, nodes) in (0..).zip(ranks) {
        for (index, node) in (0..).zip(nodes) {
            match node.step {
                Step::Send(end) => *mail.spare.entry((end.peer, rank, end.tag)).or_default() += 1,
                Step::Receive(end) => *mail.spare.entry((rank, end.peer, end.tag)).or_default() -= 1,
                _ => {}
            }
            node.after.iter().for_each(|&earlier| dependents.entry((rank, earlier)).or_default().push(index));
            awaited.insert((rank, index), (node.after.len(), Picos::ZERO));
            ready.extend(node.after.is_empty().then_some(Reverse((Picos::ZERO, (rank, index)))));
        }
    }
    while let Some(Reverse((now, place @ (rank, index)))) = ready.pop() {
        let (ended, duration) = match ranks[rank as usize][index as usize].step {
            Step::Send(end) => ([Some(place), mail.send(place, (end.peer, rank, end.tag))], None),
            Step::Receive(end) => ([mail.receive(place, (rank, end.peer, end.tag)).then_some(place), None], None),
            Step::Compute(work) => ([Some(place), None], assembler.graph.works[work].duration),
            Step::Delay(time) => ([Some(place), None], Some(time)),
            _ => ([Some(place), None], None),
        };
        for (rank, index) in ended.into_iter().flatten() {
            for &dependent in dependents.get(&(rank, index)).into_iter().flatten() {
                let (left, start) = awaited.entry((rank, dependent)).or_default();
                (*left, *start) = (*left - 1, (*start).max(now + duration.unwrap_or_default()));
                ready.extend((*left == 0).then_some(Reverse((*start, (rank, dependent)))));
            }
        }
    }
    mail.receive_of_send
}

pub fn resolve(ranks: &mut [Vec<Node>], assembler: &mut Assembler) {
    let has_wildcard = |node: &Node| matches!(&node.step, Step::Receive(end) if is_open(end));
    if !ranks.iter().flatten().any(has_wildcard) {
        return;
    }
    let message = "Receives from any source or with any tag are matched before the run, as if messages took no time.";
    let caveat = assembler.caveat("wildcard", message);
    for ((sender, send), (receiver, receive)) in play(ranks, assembler) {
        if let (true, Step::Send(end)) =
            (has_wildcard(&ranks[receiver as usize][receive as usize]), &mut ranks[sender as usize][send as usize].step)
        {
            // A tag that no other message to this rank has keeps the pair together.
            end.tag = ANY_TAG - 1 - i64::from(receive);
            let step = Step::Receive(End { peer: sender, ..*end });
            let node = &mut ranks[receiver as usize][receive as usize];
            (node.step, node.caveat) = (step, Some(caveat));
        }
    }
    // With nothing left for it, a receive waits in vain, and the run says so.
    for (rank, nodes) in (0..).zip(ranks) {
        for node in nodes {
            if let Step::Receive(end) = &mut node.step
                && is_open(end)
            {
                *end = End { peer: if end.peer == ANY_SOURCE { rank } else { end.peer }, tag: ANY_TAG, ..*end };
            }
        }
    }
}
