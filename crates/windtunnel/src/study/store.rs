//! Files of rows: CSV or JSON Lines, a line for each point.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::Value;
use windtunnel_base::Diagnostic;
use windtunnel_base::files::{read_text, write_atomically};
use windtunnel_base::table::as_text;

use super::row::{Row, RowExt, figures, typed};
use super::sweep::Sweep;
use crate::{Error, Warning};

pub const VERSION: u64 = 1;
/// The last columns of a sweep's rows. An `id` is a hash of all that the points share, a dash, and a hash of the point.
pub const BOOKKEEPING: [&str; 4] = ["point", "points", "id", "version"];
const TEXT_COLUMNS: [&str; 4] = ["bottleneck", "warnings", "error", "id"];
const MAX_FILE_BYTES: u64 = 2 << 30;

fn is_json(path: &Path) -> bool {
    let name = path.to_string_lossy().to_ascii_lowercase();
    [".jsonl", ".ndjson", ".json"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending))
}

fn csv_line(cells: impl Iterator<Item = String>) -> String {
    let mut out = csv::Writer::from_writer(Vec::new());
    out.write_record(cells).expect("memory takes all that is written");
    String::from_utf8(out.into_inner().unwrap_or_default()).unwrap_or_default()
}

fn line(path: &Path, row: &Row) -> String {
    let cell = |(column, value): (&String, &Value)| {
        value.as_str().map_or(row.text(column), |text| as_text(text).replace(['\n', '\r'], " "))
    };
    if is_json(path) { format!("{}\n", Value::from(row.clone())) } else { csv_line(row.iter().map(cell)) }
}

pub fn write(path: &Path, columns: &[String], rows: &[Row]) -> Result<(), Error> {
    let header = if is_json(path) { String::new() } else { csv_line(columns.iter().map(|own| as_text(own).into())) };
    let text: String = [header].into_iter().chain(rows.iter().map(|row| line(path, row))).collect();
    write_atomically(path, text.as_bytes()).map_err(|error| Error::write(path, &error))
}

fn rows_of_csv(text: &str) -> Vec<(u32, Result<Row, String>)> {
    let header = text.lines().next().unwrap_or_default();
    let separator = [b',', b';', b'\t']
        .into_iter()
        .max_by_key(|&own| header.bytes().filter(|&byte| byte == own).count())
        .unwrap_or(b',');
    let mut reader =
        csv::ReaderBuilder::new().delimiter(separator).flexible(true).trim(csv::Trim::All).from_reader(text.as_bytes());
    let plain = |text: &str| text.strip_prefix('\'').unwrap_or(text).to_owned();
    let known: Vec<String> = figures().chain(BOOKKEEPING.map(String::from)).collect();
    let name =
        |own: &str| known.iter().find(|known| known.eq_ignore_ascii_case(own)).cloned().unwrap_or_else(|| plain(own));
    let columns: Vec<String> = reader.headers().into_iter().flatten().map(name).collect();
    // A spreadsheet may have saved it again, with decimal commas and flags in capitals.
    let cell = |column: &String, text: &str| match typed(
        &text.to_ascii_lowercase().replace(if separator == b',' { '.' } else { ',' }, "."),
    ) {
        _ if text.is_empty() => Value::Null,
        own if !own.is_string() && !TEXT_COLUMNS.contains(&column.as_str()) => own,
        _ => plain(text).into(),
    };
    let row = |record: csv::Result<csv::StringRecord>| match record {
        Ok(own) => {
            let cells = columns.iter().zip(&own).map(|(column, text)| (column.clone(), cell(column, text)));
            let fault = || format!("it has {} cells for {} columns", own.len(), columns.len());
            (
                own.position().map_or(0, |own| own.line() as u32),
                (own.len() == columns.len()).then(|| cells.collect()).ok_or_else(fault),
            )
        }
        Err(error) => (0, Err(error.to_string())),
    };
    reader.records().filter(|own| !own.as_ref().is_ok_and(|own| own.iter().all(str::is_empty))).map(row).collect()
}

/// Returns it with its columns in their usual order.
fn checked(mut row: Row) -> Result<Row, String> {
    if let Some(absent) = BOOKKEEPING.into_iter().find(|own| row.text(own).is_empty()) {
        return Err(format!("`{absent}` is missing"));
    } else if row.number("version") != Some(VERSION as f64) {
        return Err(format!("this Windtunnel reads version {VERSION}, not {}", row["version"]));
    } else if row.text("time_s").is_empty() && row.text("error").is_empty() {
        return Err("it has neither `time_s` nor `error`".into());
    }
    let is_devices_key = row.keys().take_while(|own| *own != "time_s").any(|own| own == "devices");
    for column in figures().chain(BOOKKEEPING.map(String::from)).filter(|own| own != "devices" || !is_devices_key) {
        let value = row.shift_remove(&column).ok_or_else(|| format!("`{column}` is missing"))?;
        if value.is_string() && !TEXT_COLUMNS.contains(&column.as_str()) {
            return Err(format!("`{column}` cannot be {value}"));
        }
        row.insert(column, value);
    }
    Ok(row)
}

/// A last line that a crash has cut short is left out.
pub fn read(path: &Path) -> Result<Vec<Row>, Error> {
    let (name, text) = (path.display().to_string(), read_text(path, MAX_FILE_BYTES).map_err(Error::input)?);
    let fault = |line: u32, why: String| {
        Error::input(Diagnostic::new(format!("it holds no rows of a sweep: {why}")).at_line(&name, line.max(1)))
    };
    let rows = if text.trim_start().starts_with('{') {
        let lines = (1..).zip(text.lines()).filter(|own| !own.1.trim().is_empty());
        lines
            .map(|(number, line)| {
                (number, serde_json::from_str(line).map_err(|_| "this line is no JSON object".into()))
            })
            .collect()
    } else if text.trim().is_empty()
        || text.lines().next().is_some_and(|own| own.to_ascii_lowercase().contains("points"))
    {
        rows_of_csv(text.trim_start())
    } else {
        return Err(fault(1, "its first line does not name their columns".into()));
    };
    let (count, is_cut) =
        (rows.len(), !text.ends_with('\n') && (rows.len() > 1 || !text.starts_with('{') || !text.ends_with('}')));
    let rows = rows.into_iter().map(|(line, row)| row.and_then(checked).map_err(|why| fault(line, why))).enumerate();
    rows.filter(|(index, row)| !(is_cut && index + 1 == count && row.is_err())).map(|own| own.1).collect()
}

/// A file that rows are added to as they come. Nobody else can open it so meanwhile.
pub struct Journal {
    path: PathBuf,
    file: File,
}

impl Journal {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let refuse = |why: &str| Error::input(Diagnostic::new(why).in_file(&path.display().to_string()));
        if path.extension().is_some_and(|own| own == "gz") || path.metadata().is_ok_and(|own| !own.is_file()) {
            return Err(refuse("a sweep adds to its output as it goes, which must be a plain file"));
        }
        let file = File::options().create(true).append(true).open(path).map_err(|error| Error::write(path, &error))?;
        match file.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => {
                Err(refuse("another sweep is writing to it; give each shard a file of its own"))
            }
            // Some shared file systems have no locks.
            _ => Ok(Self { path: path.into(), file }),
        }
    }

    /// Replaces what it holds, in one step.
    pub fn rewrite(self, columns: &[String], rows: &[Row]) -> Result<Self, Error> {
        write(&self.path, columns, rows)?;
        Self::open(&self.path)
    }

    pub fn add(&mut self, row: &Row) -> Result<(), Error> {
        self.file.write_all(line(&self.path, row).as_bytes()).map_err(|error| Error::write(&self.path, &error))
    }
}

/// The rows of several shards of one sweep, in order and each once.
pub fn merge(paths: &[PathBuf], output: Option<&Path>) -> Result<Sweep, Error> {
    let (mut rows, mut places) = (std::collections::BTreeMap::<u64, Row>::new(), std::collections::HashMap::new());
    let sweep_of = |row: &Row| {
        (row.text("id").split('-').next().map(String::from), row.text("points"), Vec::from_iter(row.keys().cloned()))
    };
    for path in paths {
        for row in read(path)? {
            let point = row.number("point").unwrap_or_default() as u64;
            let is_foreign = rows.values().next().is_some_and(|first| sweep_of(first) != sweep_of(&row));
            let has_moved = *places.entry(row.text("id")).or_insert(point) != point;
            if is_foreign || has_moved || rows.get(&point).is_some_and(|known| known.text("id") != row.text("id")) {
                return Err(Error::input(
                    Diagnostic::new("it holds rows of another sweep than the others")
                        .in_file(&path.display().to_string()),
                ));
            }
            rows.entry(point).or_insert(row);
        }
    }
    let first = rows.values().next().ok_or_else(|| Error::input(Diagnostic::new("these files hold no rows")))?;
    let (columns, points) = (Vec::from_iter(first.keys().cloned()), first.number("points").unwrap_or_default() as u64);
    let missing = (0..points).find(|point| !rows.contains_key(point)).map(|first| {
        let count = points.saturating_sub(rows.len() as u64);
        Warning::new(
            "missing-points",
            format!("Of {points} points, {count} are in none of the files, such as point {first}."),
        )
    });
    let rows: Vec<Row> = rows.into_values().collect();
    output.map_or(Ok(()), |path| write(path, &columns, &rows))?;
    let keys = columns.into_iter().take_while(|own| own != "time_s").collect();
    let mut sweep = Sweep::of(keys, rows.len(), rows, false);
    sweep.warnings.extend(missing);
    Ok(sweep)
}
