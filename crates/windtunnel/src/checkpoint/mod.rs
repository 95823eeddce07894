//! Checkpoints: writing them during a run, and going on from one.

mod keeper;
mod resume;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use keeper::Keeper;
pub use resume::{Checkpoint, resume};
use windtunnel_engine::Region;

use crate::{Error, Options};

#[derive(Clone, Default)]
pub(crate) struct Saving {
    pub path: Option<PathBuf>,
    every: Option<Duration>,
}

impl Saving {
    pub fn is_asked(&self) -> bool {
        self.path.is_some() || self.every.is_some()
    }
}

impl Options {
    /// Keeps a checkpoint in this file when the run is cancelled, and every ten minutes unless told when.
    pub fn checkpoint(mut self, path: impl AsRef<Path>) -> Self {
        self.saving.path = Some(path.as_ref().into());
        self
    }

    /// At a simulated time such as `20ms`, or where a region such as `loop:NAME@95` begins.
    pub fn checkpoint_at(mut self, when: &str) -> Result<Self, Error> {
        self.settings.checkpoint_at = Some(Region::parse(when).map_err(Error::input)?);
        Ok(self)
    }

    /// Whenever so much real time has passed.
    pub fn checkpoint_every(mut self, period: Duration) -> Self {
        self.saving.every = Some(period);
        self
    }
}
