//! TOML files of keys with units, as machines and model workloads are written, with `--set` laid over them.

mod resolved;
pub mod section;
pub mod tree;

pub use resolved::Resolved;
