//! Messages as fluids that share links max-min fairly.

use windtunnel_base::Picos;

use crate::max_min::MaxMin;
use crate::transit::Transits;
use crate::{InFlight, Message, MessageId, Network, Paths};

pub struct FlowNetwork<'a> {
    transits: Transits,
    sharing: MaxMin<'a>,
    started: Vec<MessageId>,
}

impl<'a> FlowNetwork<'a> {
    pub fn new(paths: &'a Paths) -> Self {
        Self { transits: Transits::default(), sharing: MaxMin::new(paths), started: Vec::new() }
    }
}

impl Network for FlowNetwork<'_> {
    fn send(&mut self, now: Picos, message: Message) {
        self.transits.send(now, message);
    }

    fn next_event(&mut self) -> Option<Picos> {
        self.transits.next_event()
    }

    /// Applies everything that happens at `to`, then solves once.
    fn advance(&mut self, to: Picos, delivered: &mut Vec<MessageId>) {
        let earlier = delivered.len();
        self.transits.advance(to, &mut self.started, delivered);
        delivered[earlier..].iter().for_each(|&id| self.sharing.remove(id));
        for id in self.started.drain(..) {
            let transit = self.transits.get(id);
            self.sharing.add(id, transit.path, transit.max_rate);
        }
        self.sharing.solve(|id, rate| self.transits.set_rate(to, id, rate));
    }

    fn in_flight(&mut self, now: Picos) -> Vec<InFlight> {
        self.transits.in_flight(now)
    }

    fn skip(&mut self, time: Picos) {
        self.transits.skip(time);
    }
}
