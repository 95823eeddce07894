//! A workload as it runs, from its start or from a checkpoint.

use std::borrow::Cow;

use windtunnel_analysis::Cause;
use windtunnel_base::Diagnostic;
use windtunnel_engine::{Detail, Outcome, Settings, Start, simulate_from};
use windtunnel_graph::{Graph, Op, OpId, OpKind, WorkId};
use windtunnel_models::Facts;

use crate::checkpoint::Keeper;
use crate::compute::priced_within;
use crate::kernels::Lowered;
use crate::run::report;
use crate::{Error, Machine, Options, Run, Workload};

pub(crate) struct Subject<'a> {
    /// With any kernel times from outside.
    pub graph: Cow<'a, Graph>,
    pub picked: Option<String>,
    pub facts: Option<&'a Facts>,
    /// The operations that got such a time, each with its work without it.
    pub priced: Vec<(OpId, WorkId)>,
    /// As in [`Lowered`]; empty unless it is a schedule.
    pub causes: Vec<(OpId, Cause)>,
}

impl<'a> Subject<'a> {
    pub fn of(workload: &'a Workload, machine: &Machine, options: &Options) -> Result<Self, Error> {
        if let Some(tasks) = &workload.tasks {
            if options.models.is_outside() {
                return Err(Error::input(Diagnostic::new(
                    "a graph of kernels takes its times from --times, not from a compute table or program",
                )));
            }
            let Lowered { graph, causes } = tasks.lower(Some(machine), options.settings.seed).map_err(Error::input)?;
            return Ok(Self { graph: Cow::Owned(graph), picked: None, facts: None, priced: Vec::new(), causes });
        }
        let (plain, detail) = (&workload.graph, options.detail_for(&workload.graph).map_err(Error::input)?);
        let reach = detail
            .filter(|_| options.models.is_outside())
            .map(|own| own.reach(plain))
            .transpose()
            .map_err(Error::input)?;
        let graph = priced_within(plain, |op| reach.as_ref().is_none_or(|own| own[op.0 as usize]), machine, options)?;
        let changed = |(id, op): (OpId, &Op)| match op.kind {
            OpKind::Compute(work) | OpKind::Copy(work)
                if op.kind != graph.ops[id].kind && plain.works[work].duration.is_none() =>
            {
                Some((id, work))
            }
            _ => None,
        };
        let priced = plain.ops.iter().take_while(|_| options.models.is_outside()).filter_map(changed).collect();
        Ok(Self { graph, picked: workload.picked.clone(), facts: workload.facts.as_ref(), priced, causes: Vec::new() })
    }

    pub fn simulate(&self, start: Option<Start>, machine: &Machine, options: &Options) -> Result<Outcome, Error> {
        let detail = options.detail_for(&self.graph).map_err(Error::input)?;
        let settings = Settings {
            detail: detail.map(|own| Detail { plain_works: self.priced.clone(), ..own }),
            ..options.settings.clone()
        };
        let mut keeper = Keeper::new(options.observer(), self, machine, options)?;
        simulate_from(start, &self.graph, &machine.description, &settings, &mut keeper)
            .map_err(|failure| keeper.explain(failure))
    }

    pub fn report(&self, machine: &Machine, options: &Options, outcome: Outcome) -> Run {
        report(&self.graph, self.picked.clone(), self.facts, &machine.description, options, outcome)
    }
}
