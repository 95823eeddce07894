//! users' own collective algorithms, read and checked.
