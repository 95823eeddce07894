//! Devices, fabrics, routes and presets. This crate never knows programs.
//!
//! A [`Machine`] is what a file describes, of no particular size. A [`Cluster`] is that machine
//! built for a number of devices, with numbered links and routes over them.

mod cluster;
mod description;
mod drawing;
mod fabric;
mod file;
mod presets;
mod survey;
mod topology;

pub use cluster::{Cluster, Link, Route};
pub use description::{Chip, Device, Fabric, Library, Machine, Protocol, ProtocolCosts, Selection};
pub use fabric::GridView;
pub use file::load;
pub use presets::{PRESETS, Preset};
pub use survey::Survey;
pub use windtunnel_base::keys::Resolved;
