//! Finds what an NCCL kernel did. New traces say it on the kernel, old ones on the host's `nccl:*` range.

use serde_json::Value;
use windtunnel_base::{Diagnostic, MAX_DEVICES, Result};
use windtunnel_graph::CollectiveKind::{self, *};

use super::events::{Arguments, Distributed, Event};
use super::timeline::{Call, Kind};

/// Without separators. Longer names stand before those that they contain.
const KINDS: [(&str, CollectiveKind); 9] = [
    ("allreduce", AllReduce),
    ("allgather", AllGather),
    ("reducescatter", ReduceScatter),
    ("alltoall", AllToAll),
    ("broadcast", Broadcast),
    ("barrier", Barrier),
    ("reduce", Reduce),
    ("gather", Gather),
    ("scatter", Scatter),
];

/// Bytes of an element, by a part of its type's name in PyTorch or C++. The first that matches holds.
const WIDTHS: [(&[&str], u64); 5] = [
    (&["complexdouble", "complex<double"], 16),
    (&["float8", "float4", "byte", "char", "bool", "int8"], 1),
    (&["half", "float16", "short", "int16"], 2),
    (&["double", "long", "complex", "int64"], 8),
    (&["float", "int"], 4),
];

pub fn is_communication(kernel: &str) -> bool {
    let name = kernel.strip_prefix("void ").unwrap_or(kernel);
    ["nccl", "rccl", "msccl"].iter().any(|start| name.starts_with(start))
}

fn width(name: &str) -> Option<u64> {
    let name = name.to_lowercase();
    WIDTHS.iter().find(|(parts, _)| parts.iter().any(|part| name.contains(part))).map(|entry| entry.1)
}

/// A list, or a list printed in a text. Long ones are printed with `...`, and are of no use.
fn ranks(value: &Value) -> Option<Vec<u32>> {
    let list: Vec<u32> = match value {
        Value::String(text) => serde_json::from_str(text).ok()?,
        list => serde_json::from_value(list.clone()).ok()?,
    };
    Some(list).filter(|list| !list.is_empty())
}

/// `ranges` are the host's, around the kernel's launch.
pub fn describe(kernel: &Event, ranges: &[&Event], run: &Distributed) -> Result<Kind> {
    let stated: Vec<&Arguments> = [kernel].iter().chain(ranges).filter_map(|event| event.args.as_deref()).collect();
    let annotation = ranges.iter().find(|range| range.name.starts_with("nccl:"));
    let name = stated.iter().find_map(|args| args.collective.as_deref()).or(annotation.map(|range| &*range.name));
    // A kernel's own name tells a kind too, except that one kernel serves all sends and receives.
    let name = name.unwrap_or(&kernel.name).to_lowercase().replace(['_', '-'], "");
    let kind = KINDS.iter().find(|(known, _)| name.contains(known)).map(|entry| entry.1);
    let peer = stated.iter().find_map(|args| match name.trim_start_matches("nccl:") {
        "send" => Some((true, args.destination?)),
        "recv" => Some((false, args.source?)),
        _ => None,
    });
    if kind.is_none() && peer.is_none() {
        return Ok(Kind::Opaque);
    }
    let members = members(&stated, run)?;
    let counted = stated.iter().find_map(|args| {
        let elements = u64::try_from(args.elements_in?.max(args.elements_out.unwrap_or(0))).ok()?;
        elements.checked_mul(width(args.dtype.as_deref()?)?)
    });
    let from_shapes = || {
        let args = annotation?.args.as_deref()?;
        let shape = args.input_shapes.as_ref()?.get(0)?.as_array()?;
        let parts = if matches!(kind, Some(AllGather | Gather)) { members.len() as u64 } else { 1 };
        let element = width(args.input_types.as_ref()?.get(0)?.as_str()?)?;
        shape.iter().try_fold(parts * element, |bytes, size| bytes.checked_mul(size.as_u64()?))
    };
    let bytes = (kind == Some(Barrier)).then_some(0).or(counted).or_else(from_shapes).ok_or_else(|| {
        match stated.iter().find_map(|args| args.dtype.as_deref()).filter(|name| width(name).is_none()) {
            Some(name) => Diagnostic::new(format!("the size of its type `{name}` is not known")),
            None => {
                Diagnostic::new("the trace does not have its size").with_help("record it with `record_shapes=True`")
            }
        }
    })?;
    let is_group_known = stated.iter().any(|args| args.group_size.is_some());
    let peer = peer.and_then(|(sends, place)| Some((sends, *members.get(usize::try_from(place).ok()?)?)));
    Ok(match kind {
        Some(kind) => Kind::Collective(Call { kind, bytes, members, is_group_known }),
        None => peer.map_or(Kind::Opaque, |(sends, peer)| Kind::Message { sends, peer, bytes }),
    })
}

fn members(stated: &[&Arguments], run: &Distributed) -> Result<Vec<u32>> {
    let world = run.world_size.clamp(1, MAX_DEVICES);
    let size = stated.iter().find_map(|args| args.group_size).filter(|&size| size > 0).unwrap_or(world.into());
    let configured = |args: &Arguments| {
        let name = args.group_name.as_ref()?;
        ranks(run.pg_config.as_array()?.iter().find(|group| group["pg_name"] == *name)?.get("ranks")?)
    };
    let strided = |args: &Arguments| {
        let (first, stride) = (args.first_rank?, args.rank_stride.filter(|&stride| stride > 0 || size == 1)?);
        let rank = |step: i64| u32::try_from(first.checked_add(step.checked_mul(stride)?)?).ok();
        (0..size.min(MAX_DEVICES.into())).map(rank).collect()
    };
    let listed = |args: &&Arguments| {
        args.group_ranks.as_ref().and_then(ranks).or_else(|| configured(args)).or_else(|| strided(args))
    };
    match stated.iter().find_map(listed) {
        Some(members) => Ok(members),
        None if size == i64::from(world) => Ok((0..world).collect()),
        None if size == 1 => Ok(vec![run.rank]),
        None if world == 1 => Err(Diagnostic::new(format!(
            "its group has {size} ranks, but the trace has no `distributedInfo` with the run's `rank` and `world_size`"
        ))),
        None => Err(Diagnostic::new(format!("the trace does not say which {size} of the {world} ranks are its group"))),
    }
}
