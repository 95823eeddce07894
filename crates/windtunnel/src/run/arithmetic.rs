//! The arithmetic of a run, beside the rates that its device has.

use indexmap::IndexMap;
use windtunnel_compute::peak_rate;
use windtunnel_engine::Outcome;
use windtunnel_graph::{Graph, NumberType, OpKind};
use windtunnel_machine::Device;

use crate::Warning;

/// The mean device's FLOPs, by their type and by whether they are in matrix products.
pub struct Arithmetic(IndexMap<(NumberType, bool), f64>);

impl Arithmetic {
    pub fn of(graph: &Graph, outcome: &Outcome) -> Self {
        let mut sums = IndexMap::new();
        for (op, times) in graph.ops.values().zip(outcome.ops.values()).filter(|(_, times)| times.runs > 0.0) {
            let OpKind::Compute(work) = op.kind else { continue };
            let matrix = graph.works[work].matmuls.iter().map(|matmul| ((matmul.number, true), matmul.flops));
            for (key, flops) in
                matrix.chain(graph.works[work].vector_flops.iter().map(|&(number, flops)| ((number, false), flops)))
            {
                *sums.entry(key).or_default() += times.runs * flops as f64;
            }
        }
        Self(sums)
    }

    pub fn total(&self) -> f64 {
        self.0.values().fold(0.0, |sum, flops| sum + flops)
    }

    pub fn peak(&self, device: &Device) -> f64 {
        let commonest = self.0.iter().max_by(|a, b| a.1.total_cmp(b.1));
        commonest.map_or(1.0, |(&(number, is_matrix), _)| {
            device.vector_flops.filter(|_| !is_matrix).unwrap_or(peak_rate(device, number).0)
        })
    }

    /// One rate in place of a preset's table is most often meant for bf16 alone.
    pub fn flat_rate(&self, device: &Device) -> Option<Warning> {
        let mut products = self.0.iter().filter(|(key, flops)| key.1 && **flops > 0.01 * self.total());
        let other = products.find(|own| own.0.0.bits() != 16).filter(|_| matches!(device.flops[..], [(None, _)]))?;
        let message = format!(
            "The device has one rate for all types, so its {} products run at that too. To keep the types apart, set \
             device.flops.bf16, or multiply with device.flops*=FACTOR.",
            other.0.0.name()
        );
        Some(Warning::new("unknown-rate", message))
    }

    /// Counters and indices are too few to matter, so only a noticeable share is reported.
    pub fn missing_rates<'a>(&'a self, device: &'a Device) -> impl Iterator<Item = Warning> + 'a {
        let noticeable = self.0.iter().filter(|(_, flops)| **flops > 0.01 * self.total());
        let is_listed = |number| device.flops.iter().any(|(known, _)| known.is_none_or(|known| known == number));
        noticeable.filter_map(move |(&(number, is_matrix), _)| {
            let runs_as = match number {
                _ if !peak_rate(device, number).1 => "a narrower type",
                NumberType::F8 | NumberType::F4 if is_matrix && !is_listed(number) => "a wider type, on narrow data",
                _ => return None,
            };
            let name = number.name();
            let message =
                format!("The device has no rate for {name}, which runs as {runs_as}. Set device.flops.{name}.");
            Some(Warning::new("unknown-rate", message))
        })
    }
}
