//! Measured times of operations, from a table: XLA's per-operation CSV, or one of the user's own.

use windtunnel_base::units::{parse_count, parse_time};
use windtunnel_base::{Diagnostic, Result};
use windtunnel_graph::{Matmul, NumberType};

const SEPARATORS: [u8; 3] = *b",;\t";

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// Empty if the profiler could not tell.
    pub name: String,
    pub category: String,
    /// Over all of its runs.
    pub total_s: f64,
    pub count: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub entries: Vec<Entry>,
    /// From the first event to the last, if the profile is a timeline.
    pub span_s: Option<f64>,
    /// Whether the times of collectives include waiting for other ranks.
    pub includes_waiting: bool,
}

/// Kernels of one name run collectives of all sizes, so a collective is known by its kind and size.
pub fn collective_name(kind: &str, bytes: u64) -> String {
    format!("{kind} of {bytes} bytes")
}

/// The name of a row for a matrix product, whatever its kernel is called.
pub fn product_name(product: &Matmul) -> String {
    format!("{}:{}x{}x{}x{}", product.number.name(), product.batch, product.m, product.n, product.k)
}

/// The columns that may hold a mean time, best first, each with the unit of a bare number.
const TIMES: [(&str, &str); 5] =
    [("avg_self_time_us", "us"), ("time_s", "s"), ("measured_s", "s"), ("time_us", "us"), ("time", "")];

/// `Avg. time (us)` is `avg_time_us`.
fn plain(name: &str) -> String {
    let lower = name.to_lowercase();
    lower
        .split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("_")
}

/// Of a table with a `machine` column, only the rows of `machine` are taken.
pub fn read_table(file: &str, text: &str, machine: &str) -> Result<Profile> {
    let reader = |separator| {
        let mut builder = csv::ReaderBuilder::new();
        builder
            .delimiter(separator)
            .trim(csv::Trim::All)
            .flexible(true)
            .comment(Some(b'#'))
            .from_reader(text.as_bytes())
    };
    let with_header = |separator| {
        let header: Vec<String> = reader(separator).headers().ok()?.iter().map(plain).collect();
        let time = TIMES.into_iter().find(|(name, _)| header.iter().any(|known| known == name))?;
        Some((separator, header, time))
    };
    let (separator, header, (time_column, unit)) = SEPARATORS.into_iter().find_map(with_header).ok_or_else(|| {
        let help = "give XLA's per-operation CSV, or a table with the columns name,time_s or m,n,k,time_s";
        Diagnostic::new("its first line names no column of times").in_file(file).with_help(help)
    })?;
    let mut entries = Vec::new();
    for record in reader(separator).records() {
        let record = record.map_err(|error| Diagnostic::new(error.to_string()).in_file(file))?;
        let column = |name: &str| header.iter().position(|known| known == name);
        let cell = |name: &str| record.get(column(name)?).filter(|cell| !cell.is_empty());
        if record.iter().all(str::is_empty) || cell("machine").is_some_and(|own| !own.eq_ignore_ascii_case(machine)) {
            continue;
        }
        let needed = |name: &str| cell(name).ok_or_else(|| Diagnostic::new(format!("`{name}` is missing")));
        let entry = || {
            let name = match (column("hlo_op"), cell("name")) {
                (Some(_), _) => cell("hlo_op")
                    .and_then(|text| text.trim_start_matches('%').split([' ', '=']).next())
                    .unwrap_or("")
                    .into(),
                (None, Some(name)) => name.into(),
                (None, None) => {
                    let number = cell("type").map_or(Some(NumberType::Bf16), NumberType::from_name);
                    let number = number.ok_or_else(|| Diagnostic::new("its `type` is no number type"))?;
                    let [m, n, k] = ["m", "n", "k"].map(|name| needed(name).and_then(parse_count));
                    let batch = cell("batch").map_or(Ok(1), parse_count)?;
                    product_name(&Matmul { number, batch, m: m?, n: n?, k: k?, flops: 0 })
                }
            };
            let time = needed(time_column)?.replace(',', if separator == b',' { "" } else { "." });
            let time = parse_time(&if time.ends_with(char::is_alphabetic) { time } else { format!("{time} {unit}") })?;
            let count = cell("occurrences").or(cell("count")).map_or(Ok(1), parse_count)? as f64;
            Ok(Entry {
                name,
                category: cell("category").unwrap_or("kernel").into(),
                total_s: time.seconds() * count,
                count,
            })
        };
        let line = record.position().map_or(0, |position| position.line() as u32);
        entries.push(entry().map_err(|error: Diagnostic| error.at_line(file, line))?);
    }
    if entries.is_empty() {
        return Err(Diagnostic::new(format!("it has no rows for `{machine}`")).in_file(file));
    }
    Ok(Profile { entries, ..Profile::default() })
}
