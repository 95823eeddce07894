//! Foreign files to program graphs.
