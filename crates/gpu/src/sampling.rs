//! Times only some waves of a launch's work-groups, and estimates the others.
//!
//! Whole waves are left out at the moment when they would start, so the cores stay full and the last wave keeps its size.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    None,
    /// Waves from all over the launch are timed. The others are executed, and charged by their steps.
    Spread,
    /// For like work-groups without data: the first waves and the last are timed, and the others never run.
    Ends,
}

/// Fewer waves are all timed.
const LEAST_WAVES: u64 = 12;
/// `Ends` waits so long for the queues to fill.
const SETTLING_CYCLES: u64 = 10_000;

#[derive(Clone, Copy)]
struct Mark {
    cycle: u64,
    /// The work of the timed clusters that have ended, and that of the waves left out just before this one.
    ended: u64,
    skipped: u64,
}

pub struct Sampler {
    pub sampling: Sampling,
    /// In clusters.
    pub wave: u64,
    waves: u64,
    /// The start of each timed wave but the first.
    marks: Vec<Mark>,
    pub ended: u64,
    pub skipped: u64,
}

impl Sampler {
    pub fn new(sampling: Sampling, wave: u64, clusters: u64) -> Self {
        Self { sampling, wave, waves: clusters.div_ceil(wave), marks: Vec::new(), ended: 0, skipped: 0 }
    }

    /// Whether the wave that starts with this cluster is left out. If it is timed, its start is noted.
    pub fn skips(&mut self, cluster: u64, now: u64) -> bool {
        let (wave, left) = (cluster / self.wave, self.waves - cluster / self.wave);
        if cluster == 0 || !cluster.is_multiple_of(self.wave) {
            return false;
        }
        let skips = match self.sampling {
            Sampling::None => false,
            Sampling::Spread => {
                self.waves >= LEAST_WAVES && wave > 2 && left > 2 && wave % (self.waves / 8).clamp(3, 25) != 0
            }
            Sampling::Ends => wave > 1 && left > 1 && now > SETTLING_CYCLES,
        };
        if !skips {
            self.marks.push(Mark { cycle: now, ended: self.ended, skipped: std::mem::take(&mut self.skipped) });
        }
        skips
    }

    /// The cycles of what was left out, and two standard errors of those. Each stretch goes at the rate of the timed waves around it.
    pub fn estimate(&self) -> (f64, f64) {
        let rate = |from: usize, to: usize| {
            let (from, to) = (self.marks[from], self.marks[to.min(self.marks.len() - 1)]);
            (to.cycle - from.cycle) as f64 / (to.ended - from.ended).max(1) as f64
        };
        let (mut cycles, mut variance) = (0.0, 0.0);
        for (place, mark) in self.marks.iter().enumerate().filter(|own| own.1.skipped > 0) {
            let first = if self.sampling == Sampling::Ends { (place - 1) / 2 } else { place - 1 };
            cycles += mark.skipped as f64 * rate(first, place + 1);
            if place + 1 < self.marks.len() {
                variance += (mark.skipped as f64 * (rate(place - 1, place) - rate(place, place + 1))).powi(2) / 2.0;
            }
        }
        (cycles, 2.0 * variance.sqrt())
    }
}
