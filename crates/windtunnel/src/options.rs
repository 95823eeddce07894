//! How a run is simulated.

use std::path::Path;
use std::sync::Arc;

use windtunnel_base::files::read_text;
use windtunnel_base::{Diagnostic, Picos, Result, did_you_mean};
use windtunnel_collective::{OwnAlgorithm, parse_kind, parse_protocol};
use windtunnel_engine::{Lowering, Observer, Settings};
use windtunnel_graph::CollectiveKind;
use windtunnel_network::MODELS;

use crate::Error;

const MAX_ALGORITHM_BYTES: u64 = 256 << 20;

/// How a long run is getting on.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The share that is done, from 0 to 1; an estimate.
    pub share: f64,
    /// Simulated time so far.
    pub time_s: f64,
    /// Given once, at the start of a run that will be slow, with the reason.
    pub notice: Option<&'a str>,
}

type Callback = dyn Fn(&Progress) -> bool + Send + Sync;

/// How a run is simulated. Names and values are those of the command line's flags.
#[derive(Clone, Default)]
pub struct Options {
    pub(crate) settings: Settings,
    progress: Option<Arc<Callback>>,
}

fn choose<'a, T>(what: &str, name: &str, choices: impl Iterator<Item = (&'a str, T)> + Clone) -> Result<T, Error> {
    choices.clone().find(|(known, _)| known.eq_ignore_ascii_case(name.trim())).map(|(_, value)| value).ok_or_else(
        || {
            let help = did_you_mean(name, choices.map(|(known, _)| known));
            Error::input(Diagnostic::new(format!("there is no {what} named `{name}`")).with_help(help))
        },
    )
}

impl Options {
    /// `flow`, the default, or `analytic`.
    pub fn network(mut self, name: &str) -> Result<Self, Error> {
        self.settings.network = choose("network", name, MODELS.iter().map(|model| (model.name, model)))?;
        Ok(self)
    }

    /// `phases`, the default, or `messages`.
    pub fn lowering(mut self, name: &str) -> Result<Self, Error> {
        self.settings.lowering =
            choose("lowering", name, [("phases", Lowering::Phases), ("messages", Lowering::Messages)].into_iter())?;
        Ok(self)
    }

    /// `NAME`, `KIND=NAME`, `best`, or a schedule or MSCCL file. It adds to earlier choices, and wins where they overlap.
    pub fn algorithm(mut self, choice: &str) -> Result<Self, Error> {
        self.add_algorithm(choice).map_err(Error::input)?;
        Ok(self)
    }

    fn add_algorithm(&mut self, choice: &str) -> Result<()> {
        let (kind, name) = match choice.split_once('=').filter(|_| !Path::new(choice).is_file()) {
            Some((kind, name)) => (Some(parse_kind(kind)?), name),
            None => (None, choice),
        };
        let preferences = &mut self.settings.preferences;
        match preferences.add_algorithm(kind, name) {
            Err(_) if name.contains(['.', '/', '\\']) || Path::new(name).is_file() => {
                read_algorithm(name, kind).map(|own| preferences.add_own(own))
            }
            outcome => outcome,
        }
    }

    /// Forces `simple`, `ll128` or `ll`, where the library would take the fastest.
    pub fn protocol(mut self, name: &str) -> Result<Self, Error> {
        self.settings.preferences.protocol = Some(parse_protocol(name).map_err(Error::input)?);
        Ok(self)
    }

    /// Sends each buffer through its algorithm in this many pieces, one behind the other.
    pub fn chunks(mut self, chunks: u32) -> Result<Self, Error> {
        self.settings.preferences.set_chunks(chunks).map_err(Error::input)?;
        Ok(self)
    }

    /// `auto`, the default, `in-order`, `random`, `axes:SHAPE:ORDER`, or a file with each rank's device.
    pub fn placement(mut self, placement: &str) -> Result<Self, Error> {
        self.settings.placement = crate::placement::parse(placement).map_err(Error::input)?;
        Ok(self)
    }

    /// Simulates every device and iteration. It is slower, and the result is the same.
    pub fn exhaustive(mut self, exhaustive: bool) -> Self {
        self.settings.exhaustive = exhaustive;
        self
    }

    /// Keys the draws of branches and of a random placement.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = seed;
        self
    }

    /// Calls `callback` every so often during a long run, which is cancelled if it returns false.
    pub fn on_progress(mut self, callback: impl Fn(&Progress) -> bool + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(callback));
        self
    }

    pub(crate) fn observer(&self) -> impl Observer + '_ {
        Forwarder(self.progress.as_deref())
    }
}

fn read_algorithm(file: &str, kind: Option<CollectiveKind>) -> Result<OwnAlgorithm> {
    let read = windtunnel_custom::read(file, &read_text(Path::new(file), MAX_ALGORITHM_BYTES)?)?;
    if let Some(kind) = kind.filter(|&kind| kind != read.kind) {
        return Err(
            Diagnostic::new(format!("it is an algorithm for {}, not {}", read.kind.name(), kind.name())).in_file(file)
        );
    }
    let protocol = read.protocol.as_deref().map(parse_protocol).transpose().map_err(|error| error.in_file(file))?;
    let sizes = read.sizes.unwrap_or(0..=u64::MAX);
    Ok(OwnAlgorithm { name: read.name, kind: read.kind, ranks: read.ranks, sizes, protocol, graph: read.graph })
}

struct Forwarder<'a>(Option<&'a Callback>);

impl Observer for Forwarder<'_> {
    fn progress(&mut self, share: f64, now: Picos, notice: Option<&str>) -> bool {
        self.0.is_none_or(|callback| callback(&Progress { share, time_s: now.seconds(), notice }))
    }
}
