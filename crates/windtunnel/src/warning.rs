//! What a result rests on that the user should know.

use serde::{Deserialize, Serialize};
use windtunnel_graph::{Caveat, Graph};
use windtunnel_machine::Machine;
use windtunnel_network::Model;

/// A guess or a simplification behind a result.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Warning {
    /// A stable name such as `unknown-op`.
    pub code: String,
    /// What was assumed, and how to do better.
    pub message: String,
    /// `file:line`, where known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// The share of the predicted time that rests on it, where known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_share: Option<f64>,
}

impl Warning {
    pub(crate) fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), location: None, time_share: None }
    }

    pub(crate) fn of_caveat(graph: &Graph, caveat: &Caveat) -> Self {
        Self { location: graph.place(caveat.line), ..Self::new(&caveat.code, &caveat.message) }
    }

    pub(crate) fn of_machine(machine: &Machine) -> Vec<Self> {
        let ideal = || format!("The machine is ideal where its file is silent: {}.", machine.ideal.join(", "));
        let ideal = (!machine.ideal.is_empty()).then(|| Self::new("ideal-machine", ideal()));
        let weak = |why| Self::new("uncalibrated", format!("Part of this machine rests on no measurement: {why}."));
        ideal.into_iter().chain(machine.uncalibrated.as_ref().map(weak)).collect()
    }

    /// For traffic that no program makes.
    pub(crate) fn of_device_faults(machine: &Machine) -> impl Iterator<Item = Self> {
        let ignored = |name| format!("The fault `{name}` slows a device's kernels, and bare traffic has none.");
        let faults = machine.faults.iter().filter(|fault| !fault.is_on_links());
        faults.map(move |fault| Self::new("ignored-setting", ignored(&fault.name)))
    }

    pub(crate) fn of_network(network: &Model) -> Option<Self> {
        let message = "On the analytic network, operations do not slow each other down on shared links.";
        (!network.contends).then(|| Self::new("no-contention", message))
    }
}
