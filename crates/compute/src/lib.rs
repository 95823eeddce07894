//! One operation on one device to a duration. This crate never knows networks.

mod roofline;

pub use roofline::{Roofline, peak_rate};
use windtunnel_graph::Work;

/// A kernel's seconds on an otherwise idle device, by what limits it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub launch: f64,
    pub arithmetic: f64,
    pub memory: f64,
}

impl Cost {
    /// The duration when the kernel is left these shares of the cores and of the memory bandwidth.
    /// Without cores it does not move.
    pub fn seconds(&self, cores: f64, memory: f64) -> f64 {
        if cores == 0.0 { f64::INFINITY } else { self.launch + (self.arithmetic / cores).max(self.memory / memory) }
    }
}

/// Prices work on one kind of device.
///
/// The same work always has the same cost, more work never costs less, and a duration that the
/// work states is taken as it is.
pub trait ComputeModel {
    fn kernel(&self, work: &Work) -> Cost;
    /// A transfer by the copy engine.
    fn copy(&self, work: &Work) -> Cost;
}
