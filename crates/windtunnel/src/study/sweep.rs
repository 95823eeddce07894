//! Runs every point that has no row yet.

use std::collections::HashMap;
use std::path::Path;

use serde::Serialize;
use windtunnel_analysis::space::Point;
use windtunnel_base::files::read_text;
use windtunnel_base::keys::tree::same_word;
use windtunnel_base::{Diagnostic, mix};

use super::row::{Row, RowExt, labelled};
use super::store::{self, BOOKKEEPING, Journal, VERSION};
use super::{Executor, MAX_MODEL_BYTES, Study, Task};
use crate::flags::{SweepFlags, load_machine};
use crate::{Error, Options, Warning};

/// If none of this many points can even be set up, the sweep is refused.
const TRIED_POINTS: usize = 64;

#[derive(Serialize)]
pub struct Sweep {
    /// The columns that were varied.
    pub keys: Vec<String>,
    pub rows: Vec<Row>,
    /// Rows that were not run now, but read.
    pub reused: usize,
    pub failed: usize,
    pub warnings: Vec<Warning>,
    #[serde(skip)]
    pub is_sampled: bool,
}

/// One for each code that some of `rows` have.
pub(super) fn warnings_of(rows: &[Row]) -> Vec<Warning> {
    let mut counts = std::collections::BTreeMap::<String, usize>::new();
    rows.iter().for_each(|row| {
        row.text("warnings").split_whitespace().for_each(|code| *counts.entry(code.into()).or_default() += 1)
    });
    let warning = |(code, count): (String, usize)| {
        let meaning = match code.as_str() {
            "example-costs" => "prices and power are examples. Set your own in the tables `cost`, with example = false",
            "unpriced" => "a fabric has no `cost`, and counts as free",
            "unexplained" => "the run was too long for its critical path to be kept",
            "does-not-fit" => "the time is as if the workload fitted in memory",
            _ => "`windtunnel run` on one of them says more",
        };
        Warning::new(&code, format!("In {count} of {} rows: {meaning}.", rows.len()))
    };
    counts.into_iter().map(warning).collect()
}

impl Sweep {
    pub(super) fn of(keys: Vec<String>, reused: usize, rows: Vec<Row>, is_sampled: bool) -> Self {
        let failed = rows.iter().filter(|row| !row.text("error").is_empty()).count();
        Self { keys, reused, failed, warnings: warnings_of(&rows), rows, is_sampled }
    }
}

fn hash<'a>(texts: impl IntoIterator<Item = &'a str>) -> u64 {
    texts.into_iter().fold(0, |state, text| text.bytes().map(u64::from).fold(mix(state, text.len() as u64), mix))
}

/// What stands behind a value that names a machine or a file.
fn content_of(key: &str, value: &str) -> Option<u64> {
    let text = match same_word(key, "machine") {
        true => load_machine(value, &[]).ok()?.description.stated,
        false => {
            Some(Path::new(value)).filter(|own| own.is_file()).and_then(|own| read_text(own, MAX_MODEL_BYTES).ok())?
        }
    };
    Some(hash([text.as_str()]))
}

fn hashes_of(points: &[Point]) -> Vec<u64> {
    let mut known = HashMap::new();
    let mut of_pair = |pair @ (key, value): &(String, String)| {
        *known
            .entry(pair.clone())
            .or_insert_with(|| content_of(key, value).into_iter().fold(hash([key.as_str(), value]), mix))
    };
    points.iter().map(|point| point.iter().map(&mut of_pair).fold(0, u64::wrapping_add)).collect()
}

impl Study {
    /// Refuses a mistake that every point shares, such as a misspelt key.
    pub(super) fn check_some_point(&self, options: &Options, with_workload: bool) -> Result<(), Error> {
        let (points, mut first_error) = (&self.plan.points, None);
        for index in (0..TRIED_POINTS.min(points.len()))
            .map(|step| if points.len() > TRIED_POINTS { mix(0, step as u64) as usize % points.len() } else { step })
        {
            let setup = self.set_up(&points[index], options);
            match setup
                .and_then(|setup| if with_workload { self.workload(&points[index], &setup).map(drop) } else { Ok(()) })
            {
                Ok(()) => return Ok(()),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        let is_about_a_key = |error: &Error| points.len() <= TRIED_POINTS || error.to_string().contains("unknown key");
        first_error.filter(is_about_a_key).map_or(Ok(()), Err)
    }

    /// Of all that the points share.
    pub fn fingerprint(&self, options: &Options) -> u64 {
        let setup = self.set_up(&Point::new(), options).ok();
        let workload = match (&self.text, &setup) {
            (Some(text), _) if self.is_model => text.clone(),
            (_, Some(setup)) => self.workload(&Point::new(), setup).map_or(self.name(), |own| {
                own.tasks.iter().fold(own.to_text(), |text, own| format!("{text}{:?}", own.options))
            }),
            _ => self.name(),
        };
        let machine = setup.map_or(self.flags.machine.machine.clone(), |own| own.machine.description.stated);
        let table = options
            .models
            .table
            .as_ref()
            .and_then(|path| std::fs::read(path).ok())
            .map(|own| String::from_utf8_lossy(&own).into_owned());
        let placement = format!("{:?}", options.settings.placement);
        let rest = serde_json::json!([
            self.flags.machine.set,
            self.flags.workload.devices,
            options.stated,
            self.plan.factors,
            options.models.program,
            table
        ]);
        hash([workload.as_str(), &machine, &placement, &rest.to_string()])
    }

    pub fn sweep(&self, flags: &SweepFlags, options: &Options, executor: Option<Executor>) -> Result<Sweep, Error> {
        let (points, keys, output) = (&self.plan.points, &self.plan.keys, self.flags.output.as_deref());
        self.check(options)?;
        if keys.is_empty() {
            return Err(Error::input(
                Diagnostic::new("there is nothing to sweep").with_help("add --vary, --space or --generations"),
            ));
        }
        self.check_some_point(options, true)?;
        let (shared, hashes) = (self.fingerprint(options), hashes_of(points));
        let id = |index: usize| format!("{:08x}-{:016x}", shared >> 32, hashes[index]);
        let complete = |index: usize, figures: &Row| {
            let mut row = labelled(keys, &points[index], figures);
            row.extend(BOOKKEEPING.map(String::from).into_iter().zip([
                index.into(),
                points.len().into(),
                id(index).into(),
                VERSION.into(),
            ]));
            row
        };
        let (columns, mut rows) = (Vec::from_iter(complete(0, &Row::new()).keys().cloned()), vec![None; points.len()]);
        let known = |rows: &[Option<Row>]| Vec::from_iter(rows.iter().flatten().cloned());
        let mut journal = output.map(Journal::open).transpose()?;
        if let Some(path) = output {
            let places: HashMap<String, usize> = (0..points.len()).map(id).zip(0..).collect();
            for row in store::read(path)? {
                let foreign = || {
                    let error = Diagnostic::new(
                        "it holds rows of another sweep: the inputs have changed, or a point is no longer among these",
                    );
                    Error::input(
                        error.in_file(&path.display().to_string()).with_help("name another output, or delete this one"),
                    )
                };
                let index = *places.get(&row.text("id")).ok_or_else(foreign)?;
                rows[index] = Some(complete(index, &row));
            }
            journal = journal.map(|own| own.rewrite(&columns, &known(&rows))).transpose()?;
        }
        let (reused, (first, step)) = (rows.iter().flatten().count(), flags.shard.unwrap_or((0, 1)));
        let due: Vec<usize> = (first..points.len()).step_by(step).filter(|&index| rows[index].is_none()).collect();
        let tasks: Vec<_> =
            due.iter().map(|&index| Task { point: points[index].clone(), is_rough: false, must_fit: false }).collect();
        self.execute(&tasks, options, executor, |place, figures| {
            let row = rows[due[place]].insert(complete(due[place], &figures));
            journal.iter_mut().try_for_each(|own| own.add(row))
        })?;
        let rows = known(&rows);
        journal.map(|own| own.rewrite(&columns, &rows)).transpose()?;
        let mut sweep = Sweep::of(keys.clone(), reused, rows, self.plan.is_sampled);
        let repeats = format!(
            "{} of the samples repeat others. A range between whole numbers gives only those; write 1.0..4.0 for all.",
            self.plan.repeats
        );
        sweep
            .warnings
            .extend((self.plan.is_sampled && self.plan.repeats > 0).then(|| Warning::new("ignored-setting", repeats)));
        Ok(sweep)
    }
}
