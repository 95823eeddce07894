//! Foreign files to program graphs, a folder for each format.
//!
//! This crate never knows how anything is simulated.

pub mod hlo;
