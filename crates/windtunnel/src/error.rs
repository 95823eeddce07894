//! Why there is no result.

use std::fmt;

use windtunnel_base::{Diagnostic, printable};
use windtunnel_engine::Failure;

/// Why there is no result. It prints its place, its cause and, where there is one, a remedy.
#[derive(Debug)]
pub struct Error(Failure);

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, a value or their combination is wrong.
    Input,
    /// The program cannot finish: it deadlocks, or its messages do not match.
    Stuck,
    /// The progress callback asked to stop.
    Cancelled,
}

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        match self.0 {
            Failure::Input(_) => ErrorKind::Input,
            Failure::Stuck(_) => ErrorKind::Stuck,
            Failure::Cancelled => ErrorKind::Cancelled,
        }
    }

    // These are no `From` impls, which would make the internal types public.
    pub(crate) fn input(error: Diagnostic) -> Self {
        Self(Failure::Input(error))
    }

    pub(crate) fn failure(failure: Failure) -> Self {
        Self(failure)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Failure::Input(error) => error.fmt(out),
            Failure::Stuck(lines) => {
                write!(out, "{}", lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n  "))
            }
            Failure::Cancelled => write!(out, "the run was cancelled"),
        }
    }
}

impl std::error::Error for Error {}
