//! The output of nccl-tests and rccl-tests, as people paste it: any version's columns, with INFO
//! lines, launchers' tags and several runs in one file.

use std::collections::BTreeMap;

use windtunnel_base::{Diagnostic, MAX_DEVICES, Result};
use windtunnel_collective::bus_factor;
use windtunnel_graph::CollectiveKind::{self, *};

use crate::{Hints, Measurement};

/// The programs' names, without separators. Longer ones stand before those that they contain.
const PROGRAMS: [(&str, CollectiveKind); 9] = [
    ("allreduce", AllReduce),
    ("allgather", AllGather),
    ("reducescatter", ReduceScatter),
    ("alltoall", AllToAll),
    ("sendrecv", Permute),
    ("broadcast", Broadcast),
    ("reduce", Reduce),
    ("gather", Gather),
    ("scatter", Scatter),
];

#[derive(Clone, Copy)]
struct Row {
    line: u32,
    bytes: u64,
    seconds: f64,
    /// The algorithm's and the bus's bandwidth, whose ratio tells the kind and the group's size.
    bandwidths: [f64; 2],
    reduces: bool,
    has_root: bool,
}

/// One program's run.
#[derive(Default)]
struct Table {
    named: Option<CollectiveKind>,
    algorithm: Option<String>,
    hosts: BTreeMap<u32, String>,
    groups: BTreeMap<u32, String>,
    rows: Vec<Row>,
}

fn kind_named_in(text: &str) -> Option<CollectiveKind> {
    let letters = text.to_ascii_lowercase().replace(['_', '-'], "");
    PROGRAMS.into_iter().find(|(name, _)| letters.contains(name)).map(|(_, kind)| kind)
}

/// Takes out what `mpirun --tag-output` puts in, even in the middle of a number: `[1,0]<stdout>:`.
fn without_tags(line: &str) -> String {
    let mut line = line.to_owned();
    while let Some(end) = line.find("]<stdout>:") {
        line.replace_range(line[..end].rfind('[').unwrap_or(end)..end + "]<stdout>:".len(), "");
    }
    line
}

/// A row has a size, a count, a type, perhaps an operation and a root, then a time and two bandwidths.
/// The out-of-place figures come first; one slow outlier is common, so the faster of the two is taken.
fn row(words: &[&str], line: u32) -> Option<Row> {
    let is_type = |word: &str| {
        ["float", "half", "double", "int", "uint", "bf", "f8", "fp8"].iter().any(|start| word.starts_with(start))
    };
    let at = (2..words.len())
        .find(|&at| is_type(words[at]) && words[at - 2..at].iter().all(|word| word.parse::<u64>().is_ok()))?;
    let mut rest = &words[at + 1..];
    let operation = rest.first().copied().filter(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic()));
    rest = &rest[usize::from(operation.is_some())..];
    // The figures come in fours, so a word left over before them is the root.
    let root = rest.first().and_then(|word| word.parse::<i32>().ok()).filter(|&root| root < 0 || rest.len() % 4 == 1);
    rest = &rest[usize::from(root.is_some())..];
    let figures = |words: &[&str]| {
        let number = |index: usize| words.get(index)?.parse::<f64>().ok().filter(|number| number.is_finite());
        Some((number(0).filter(|&micros| micros > 0.0)? * 1e-6, [number(1)?, number(2)?]))
    };
    let (seconds, bandwidths) = figures(rest)?;
    let in_place = rest.get(4..).and_then(figures).map(|(seconds, _)| seconds).filter(|&other| other < seconds / 1.3);
    let (reduces, has_root) = (operation.is_some_and(|name| name != "none"), root.is_some_and(|root| root >= 0));
    Some(Row {
        line,
        bytes: words[at - 2].parse().ok()?,
        seconds: in_place.unwrap_or(seconds),
        bandwidths,
        reduces,
        has_root,
    })
}

pub fn read(file: &str, text: &str, hints: Hints) -> Result<Vec<Measurement>> {
    let mut tables = vec![Table::default()];
    for (number, line) in (1..).zip(text.lines()) {
        let line = without_tags(&line[..line.floor_char_boundary(4096)]);
        let words: Vec<&str> =
            line.split(|c: char| c.is_whitespace() || c == '|').filter(|word| !word.is_empty()).collect();
        let after = |key: &str| words.iter().position(|word| *word == key).and_then(|at| words.get(at + 1));
        let program = words
            .iter()
            .find(|word| word.ends_with("_perf") || word.ends_with("_perf_mpi"))
            .filter(|_| !line.contains("concluded"));
        if (program.is_some() || words.contains(&"nThread"))
            && tables.last().is_some_and(|table| !table.rows.is_empty())
        {
            tables.push(Table::default());
        }
        let table = tables.last_mut().expect("there is always a table");
        table.named = program.and_then(|path| kind_named_in(path.rsplit('/').next()?)).or(table.named);
        let set_here = words.iter().find_map(|word| word.strip_prefix("NCCL_ALGO="));
        let reported = words.last().copied().filter(|_| line.contains("NCCL_ALGO set by environment"));
        let algorithm =
            [("ring", "ring"), ("tree", "double-binary-tree"), ("nvls", "in-network")].into_iter().find(|(name, _)| {
                set_here
                    .or(reported)
                    .is_some_and(|value| value.trim_matches(['"', '\'', '.']).eq_ignore_ascii_case(name))
            });
        table.algorithm = algorithm.map(|(_, own)| own.into()).or(table.algorithm.take());
        if let (Some(Ok(rank)), Some(host), Some(_)) =
            (after("Rank").map(|rank| rank.parse()), after("on"), after("Pid"))
        {
            table.hosts.insert(rank, (*host).into());
            // With NCCL_TESTS_SPLIT, each group runs the collective by itself.
            table.groups.extend(after("Group").map(|group| (rank, (*group).into())));
        } else {
            table.rows.extend(row(&words, number).filter(|row| row.bytes > 0));
        }
    }
    let name = std::path::Path::new(file).file_name().map(|name| name.to_string_lossy());
    let measurements = tables
        .iter()
        .filter(|table| !table.rows.is_empty())
        .map(|table| table.measurements(file, name.as_deref().unwrap_or(""), hints));
    Ok(measurements.collect::<Result<Vec<_>>>()?.concat())
}

impl Table {
    fn measurements(&self, file: &str, file_name: &str, hints: Hints) -> Result<Vec<Measurement>> {
        let fastest =
            self.rows.iter().max_by(|a, b| a.bandwidths[0].total_cmp(&b.bandwidths[0])).expect("the table has rows");
        let fault = |message: String, flag: &str| {
            Diagnostic::new(message).at_line(file, self.rows[0].line).with_help(format!("state it with {flag}"))
        };
        // A pasted list of ranks often has its middle cut out, and then tells the count alone.
        let first_group = self.groups.values().next();
        let members: Vec<&String> =
            self.hosts.iter().filter(|(rank, _)| self.groups.get(rank) == first_group).map(|entry| entry.1).collect();
        let is_split = self.groups.values().any(|group| Some(group) != first_group);
        let listed = self
            .hosts
            .last_key_value()
            .map(|(last, _)| if is_split { members.len() as u32 } else { last.saturating_add(1) });
        let devices = hints
            .devices
            .or(listed)
            .ok_or_else(|| fault("this table does not say how many devices ran it".into(), "--devices"))?;
        if !(2..=MAX_DEVICES).contains(&devices) {
            return Err(fault(format!("a collective on {devices} devices tells nothing of the network"), "--devices"));
        }
        // Bandwidths are printed to two decimals.
        let [algorithm, bus] = fastest.bandwidths;
        let agrees = |kind: &CollectiveKind| (bus - algorithm * bus_factor(*kind, devices)).abs() <= 0.02 + 1e-3 * bus;
        let possible: &[CollectiveKind] = match (fastest.reduces, fastest.has_root) {
            (true, true) => &[Reduce],
            (true, false) => &[AllReduce, ReduceScatter, Permute],
            (false, true) => &[Broadcast, Gather, Scatter],
            (false, false) => &[AllGather, AllToAll, Permute],
        };
        let possible: Vec<_> = possible.iter().copied().filter(agrees).collect();
        let only = if let [only] = possible[..] { Some(only) } else { None };
        let Some(kind) = self.named.or(hints.kind).or(only).or_else(|| kind_named_in(file_name)) else {
            return Err(fault("this table does not say which collective it timed".into(), "--kind"));
        };
        if !agrees(&kind) {
            let message = format!(
                "its bus bandwidth is {bus} at {algorithm} GB/s, which no {} on {devices} devices gives",
                kind.name()
            );
            return Err(fault(message, "--kind or --devices"));
        }
        let names: Vec<&String> = if members.len() == devices as usize { members } else { Vec::new() };
        let hosts: Vec<u32> = names.chunk_by(|a, b| a == b).map(|ranks| ranks.len() as u32).collect();
        let measurement = |row: &Row| Measurement {
            kind,
            bytes: row.bytes,
            devices,
            hosts: hosts.clone(),
            algorithm: self.algorithm.clone(),
            seconds: row.seconds,
        };
        Ok(self.rows.iter().map(measurement).collect())
    }
}
