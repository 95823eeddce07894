//! Reads a placement of ranks on devices.

use std::collections::BTreeMap;
use std::path::Path;

use windtunnel_base::files::read_text;
use windtunnel_base::{Diagnostic, Result, did_you_mean};
use windtunnel_engine::Placement;

use crate::flow_file::parse_device;

const MAX_FILE_BYTES: u64 = 256 << 20;

pub fn parse(text: &str) -> Result<Placement> {
    let word = text.trim().to_ascii_lowercase().replace('_', "-");
    match (word.as_str(), word.strip_prefix("axes:")) {
        ("auto", _) => Ok(Placement::Auto),
        ("in-order", _) => Ok(Placement::InOrder),
        ("random", _) => Ok(Placement::Random),
        (_, Some(axes)) => parse_axes(axes).ok_or_else(|| {
            let help = "axes:4x8:1,0 takes the ranks as a 4x8 mesh and lays its axis 1 over the devices slowest";
            Diagnostic::new(format!("`{text}` needs a shape, then each of its axes once")).with_help(help)
        }),
        _ if text.contains(['.', '/', '\\']) || Path::new(text).exists() => parse_file(text),
        _ => {
            let help = did_you_mean(text, ["auto", "in-order", "random", "axes:SHAPE:ORDER"]);
            Err(Diagnostic::new(format!("there is no placement or file named `{text}`")).with_help(help))
        }
    }
}

fn parse_axes(text: &str) -> Option<Placement> {
    let (shape, order) = text.split_once(':')?;
    let shape: Vec<u32> = shape.split('x').map(|size| size.trim().parse().ok()).collect::<Option<_>>()?;
    let order: Vec<usize> = order.split(',').map(|axis| axis.trim().parse().ok()).collect::<Option<_>>()?;
    (order.len() == shape.len() && (0..shape.len()).all(|axis| order.contains(&axis)))
        .then_some(Placement::Axes { shape, order })
}

/// Devices in the order of the ranks, or a table under the header `rank,device`.
fn parse_file(file: &str) -> Result<Placement> {
    let text = read_text(Path::new(file), MAX_FILE_BYTES)?;
    let (mut rank_column, mut placed, mut ranks_of_devices) = (None, BTreeMap::new(), BTreeMap::new());
    for (line, content) in (1..).zip(text.lines()) {
        let cells =
            content.split('#').next().unwrap_or("").split([',', ';', '\t', ' ', '"']).filter(|cell| !cell.is_empty());
        let cells: Vec<String> = cells.map(str::to_ascii_lowercase).collect();
        let fault = |error: Diagnostic| error.at_line(file, line);
        if placed.is_empty()
            && cells.len() == 2
            && ["rank", "device"].iter().all(|name| cells.iter().any(|cell| cell == name))
        {
            rank_column = cells.iter().position(|cell| cell == "rank");
            continue;
        }
        let numbers = cells.iter().map(|cell| parse_device(cell)).collect::<Result<Vec<_>>>().map_err(fault)?;
        let pairs: Vec<(u32, u32)> = match (rank_column, &numbers[..]) {
            (Some(column), [_, _]) => vec![(numbers[column], numbers[1 - column])],
            (Some(_), [_, ..]) => return Err(fault(Diagnostic::new("expected a rank and a device"))),
            _ => (placed.len() as u32..).zip(numbers).collect(),
        };
        for (rank, device) in pairs {
            if placed.insert(rank, device).is_some() {
                return Err(fault(Diagnostic::new(format!("rank {rank} is placed twice"))));
            }
            if let Some(other) = ranks_of_devices.insert(device, rank) {
                let error = Diagnostic::new(format!("ranks {other} and {rank} are both on device {device}"));
                return Err(fault(
                    error.with_help("list one device for each rank, or start a table with the header `rank,device`"),
                ));
            }
        }
    }
    match (0..).zip(placed.keys()).find(|(expected, rank)| expected != *rank) {
        Some((missing, _)) => Err(Diagnostic::new(format!("rank {missing} has no device")).in_file(file)),
        None => Ok(Placement::Listed(placed.into_values().collect())),
    }
}
