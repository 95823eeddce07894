//! Runs, explanations, sweeps and searches of one workload on one machine.

use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use windtunnel_base::keys::Resolved;
use windtunnel_studio::Call;

use super::{Shown, as_word, flags, heard, refusal};
use crate::bindings::parse;
use crate::explain::{describe, run_with_causes};
use crate::flags::{ModelFlags, RunFlags, SearchFlags, StudyFlags, SweepFlags, load_machine, split_settings};
use crate::study::{Search, Study, Sweep};
use crate::{CauseTime, Error, Machine, Options, Run, Workload};

/// A page can show no more.
const MAX_POINTS: usize = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setup {
    #[serde(default)]
    pub workload: String,
    machine: String,
    #[serde(default)]
    pub set: Vec<String>,
    pub devices: Option<u32>,
    network: Option<String>,
    /// Of a sweep or a search.
    #[serde(default)]
    vary: Vec<String>,
}

impl Setup {
    fn words(&self) -> Vec<String> {
        let start = [as_word(&self.workload)]
            .into_iter()
            .chain(flags("machine", [&self.machine]))
            .chain(flags("devices", self.devices));
        start
            .chain(flags("set", &self.set))
            .chain(flags("network", &self.network))
            .chain(flags("vary", &self.vary))
            .collect()
    }

    pub fn load(&self) -> Result<(Workload, Machine, Options), Error> {
        parse::<RunFlags>(&self.words())?.load()
    }
}

pub fn machine(own: Setup, _: &Call) -> Result<Shown<Value>, Error> {
    let set = split_settings(&own.set).1;
    let (machine, words) = (
        load_machine(&own.machine, &set)?,
        [as_word(&own.machine)].into_iter().chain(flags("devices", own.devices)).chain(flags("set", &set)),
    );
    let (description, words) = (&machine.description, Vec::from_iter(words.chain(flags("svg", ["fabric.svg"]))));
    let rate = |label: &str, key: &str, unit| {
        let value = description
            .resolved
            .get(key)
            .map(|own| own.get("bf16").or(own.get("f16")).or(own.children().next().map(|own| own.1)).unwrap_or(own));
        let (Resolved::Number(number) | Resolved::Quantity { number, .. }) = value? else { return None };
        Some(json!({"label": label, "key": key, "unit": unit, "value": number}))
    };
    let of_device =
        [rate("Matrix rate", "device.flops", "FLOP/s"), rate("Memory bandwidth", "device.memory_bandwidth", "B/s")];
    let of_fabrics = description
        .fabrics
        .iter()
        .map(|own| rate(&format!("{} links", own.name), &format!("fabric.{}.bandwidth", own.name), "B/s"));
    let rates =
        Vec::from_iter(of_device.into_iter().chain(of_fabrics).flatten().filter(|_| description.processors.is_empty()));
    let (fabrics, svg) = (machine.survey(own.devices)?, machine.draw(own.devices)?);
    Ok(Shown::new(
        "machines",
        &words,
        json!({"description": machine.description(), "rates": rates, "fabrics": fabrics, "svg": svg}),
    ))
}

#[derive(Serialize)]
pub struct Quick {
    run: Run,
    causes: Vec<CauseTime>,
    cause_names: Vec<String>,
}

/// With its critical path's causes, which take no further run.
pub fn run(own: Setup, call: &Call) -> Result<Shown<Quick>, Error> {
    let (workload, machine, options) = own.load()?;
    let (run, causes) = run_with_causes(&workload, &machine, &heard(options, call))?;
    let cause_names = causes.iter().flatten().map(|own| describe(&own.cause, own.fabric.as_deref())).collect();
    Ok(Shown::new("run", &own.words(), Quick { run, causes: causes.unwrap_or_default(), cause_names }))
}

#[derive(Serialize)]
pub struct Explained {
    report: Box<RawValue>,
}

pub fn explain(own: Setup, call: &Call) -> Result<Shown<Explained>, Error> {
    let (workload, machine, options) = own.load()?;
    let mut options = heard(options, call).report(true);
    options.views.is_report_bare = true;
    let data = crate::run(&workload, &machine, &options)?.report.unwrap_or_default();
    let report = RawValue::from_string(data).map_err(|error| refusal(error.to_string()))?;
    Ok(Shown::new(
        "run",
        &[own.words(), Vec::from_iter(flags("report", ["report.html"]))].concat(),
        Explained { report },
    ))
}

#[derive(Args)]
struct Flags<Own: Args> {
    #[command(flatten)]
    study: StudyFlags,
    #[command(flatten)]
    own: Own,
    #[command(flatten)]
    models: ModelFlags,
}

/// Its rows go to the client as they end.
fn study<Own: Args>(setup: &Setup, call: &Call) -> Result<(Study, Own, Options), Error> {
    let (Flags { study, own, models }, listener) = (parse::<Flags<Own>>(&setup.words())?, call.listener.clone());
    let options = heard(models.options()?, call);
    let mut study = Study::new(study, None, Default::default(), &options)?;
    if study.points() > MAX_POINTS {
        return Err(refusal(format!(
            "that is {} points, and the studio takes {MAX_POINTS}; the command line takes more",
            study.points()
        )));
    }
    study.on_row = Some(Box::new(move |row| listener.send(json!({"row": row}).to_string())));
    Ok((study, own, options))
}

fn announce(name: &str, setup: &Setup, call: &Call) {
    call.listener.send(json!(Shown::new(name, &setup.words(), ())).to_string());
}

pub fn sweep(setup: Setup, call: &Call) -> Result<Sweep, Error> {
    let (study, own, options) = study::<SweepFlags>(&setup, call)?;
    announce("sweep", &setup, call);
    study.sweep(&own, &options, None)
}

pub fn search(setup: Setup, call: &Call) -> Result<Search, Error> {
    let (study, own, options) = study::<SearchFlags>(&setup, call)?;
    announce("search", &setup, call);
    study.search(&own, &options, None)
}
