//! A schedule as it lies on a machine: what each phase puts on each link, and the hops that time it.
//! Everything here is for one byte of buffer, so it serves every size.

use windtunnel_base::{Picos, mix};
use windtunnel_machine::Link;

/// Rounds away the last bits, in which like sums differ.
pub fn tidy(value: f64) -> f64 {
    f64::from_bits((value.to_bits() + (1 << 11)) & !((1 << 12) - 1))
}

/// A connection as its timing sees it. Like connections are listed once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Hop {
    /// The outermost fabric that it crosses.
    pub level: usize,
    pub latency: Picos,
    /// The share of the buffer in one message.
    pub share: f64,
    /// Seconds for each byte of buffer that one message takes on its fullest link, where the messages
    /// beside it take their turn too; and that link's fabric.
    pub drain: f64,
    pub drain_level: Option<usize>,
    /// Messages that its sender issues at once.
    pub fan_out: u32,
}

impl Hop {
    pub fn key(&self) -> [u64; 4] {
        let small = (self.level as u64) << 40
            | self.drain_level.map_or(0, |level| level as u64 + 1) << 32
            | u64::from(self.fan_out);
        [small, self.latency.0, self.share.to_bits(), self.drain.to_bits()]
    }
}

/// What sets the length of a phase. Hops come with their number.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Pace {
    /// Each of `steps` waits only for the step before it on the hop before it.
    Ring { steps: u32, hops: Vec<(Hop, f64)> },
    /// Rounds one after another, each as long as its slowest hop. A tree's rounds can overlap in chunks.
    Rounds { rounds: Vec<Vec<(Hop, f64)>>, is_tree: bool },
}

#[derive(Clone, Debug)]
pub struct RoutedPhase {
    /// Bytes on each link for each byte of buffer, before any protocol's overhead.
    pub loads: Vec<(Link, f64)>,
    pub in_network: bool,
    pub(crate) paces: Vec<Pace>,
    pub(crate) fullest: Fullest,
}

/// The seconds for each byte of buffer on the fullest link of each fabric, and of memory (`None`).
pub(crate) type Fullest = Vec<(Option<usize>, f64)>;

#[derive(Clone, Debug)]
pub struct Routed {
    pub algorithm: String,
    pub phases: Vec<RoutedPhase>,
    /// Bytes that all members send, and that go into each fabric, for each byte of buffer.
    pub sent: f64,
    pub fabric_shares: Vec<f64>,
    /// Bytes of device memory that an average member reads and writes, for each byte of buffer.
    pub memory_share: f64,
    pub(crate) size: u32,
    pub(crate) copied_share: f64,
    /// With all phases at once.
    pub(crate) fullest: Fullest,
}

impl Routed {
    /// Equal for two groups exactly when they take the same time on an idle machine.
    pub fn fingerprint(&self) -> u64 {
        let hops = |state, hops: &[(Hop, f64)]| {
            hops.iter().flat_map(|(hop, count)| hop.key().into_iter().chain([count.to_bits()])).fold(mix(state, 1), mix)
        };
        let paces = self.phases.iter().flat_map(|phase| &phase.paces).fold(0, |state, pace| match pace {
            Pace::Ring { steps, hops: ring } => hops(mix(state, (*steps).into()), ring),
            Pace::Rounds { rounds, .. } => rounds.iter().fold(mix(state, 0), |state, round| hops(state, round)),
        });
        self.fabric_shares.iter().map(|&share| tidy(share).to_bits()).fold(paces, mix)
    }
}
