//! Reads the traces of all ranks.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use windtunnel_base::files::{MAX_WORKLOAD_BYTES, read_bytes};
use windtunnel_base::{Diagnostic, MAX_DEVICES, Picos, Result};
use windtunnel_graph::ranks::{Assembler, Call, End, MAX_NODES, Node, Step, in_order};
use windtunnel_graph::{CollectiveKind, Graph, Work};

use super::groups::GroupTable;
use super::record::Record;
use super::*;
use crate::protobuf::take_record;

const METADATA: u64 = 1;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub group_file: Option<PathBuf>,
    /// The sizes that `involved_dim` refers to, innermost first.
    pub dimensions: Vec<u32>,
    /// For a single file: the ranks that it stands for.
    pub devices: Option<u32>,
    /// The devices of a machine that does not grow.
    pub machine_size: Option<u32>,
}

struct Reader {
    assembler: Assembler,
    groups: GroupTable,
    /// The dependencies of the rank at hand: a node's place, the id that it names, and whether it is for control.
    dependencies: Vec<(u32, u64, bool)>,
    places: FxHashMap<u64, u32>,
}

/// `name` stands for all of `files`, whose names end in their ranks.
pub fn read(name: &str, files: &[PathBuf], options: &Options) -> Result<Graph> {
    let stands_for = options.devices.filter(|&devices| files.len() == 1 && (2..=MAX_DEVICES).contains(&devices));
    let files = if stands_for.is_some() {
        vec![(rank_of(&files[0]).unwrap_or(0), files[0].as_path())]
    } else {
        by_rank(files)?
    };
    let mut assembler = Assembler::new(name, stands_for.unwrap_or(files.len() as u32));
    assembler.graph.eager = true;
    if let Some(size) = options.machine_size.filter(|&size| files.len() > 1 && files.len() < size as usize) {
        let message =
            format!("The machine has {size} devices, but the traces end after {}. Are the last missing?", files.len());
        assembler.caveat("unknown-devices", &message);
    }
    let groups = GroupTable::new(options.group_file.as_deref(), &options.dimensions, &mut assembler)?;
    let mut reader = Reader { assembler, groups, dependencies: Vec::new(), places: FxHashMap::default() };
    for (rank, path) in files {
        let bytes = read_bytes(path, MAX_WORKLOAD_BYTES)?;
        let added = reader.nodes(rank, &bytes).and_then(|nodes| reader.assembler.add(rank, nodes));
        added.map_err(|error| error.in_file(&path.display().to_string()))?;
    }
    let mut assembler = reader.assembler;
    stands_for.map_or(Ok(()), |_| assembler.stand_for_all()).map_err(|error| error.in_file(name))?;
    assembler.even_out_all_to_alls(crate::untyped::uneven_caveat);
    assembler.finish()
}

/// The last number in a file's name.
fn rank_of(path: &Path) -> Option<u32> {
    let name = path.file_name()?.to_str()?;
    name.rsplit(|character: char| !character.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

fn by_rank(files: &[PathBuf]) -> Result<Vec<(u32, &Path)>> {
    let fault = |path: &Path, message: String| Diagnostic::new(message).in_file(&path.display().to_string());
    let ranked = |path| {
        let rank = rank_of(path).or((files.len() == 1).then_some(0));
        rank.map(|rank| (rank, path)).ok_or_else(|| fault(path, "its name has no rank, as in trace.0.et".into()))
    };
    let mut files = files.iter().map(PathBuf::as_path).map(ranked).collect::<Result<Vec<_>>>()?;
    files.sort();
    match (0..).zip(&files).find(|(expected, file)| *expected != file.0) {
        Some((expected, &(rank, path))) if rank < expected => {
            let error = fault(path, format!("{} is of rank {rank} too", files[rank as usize].1.display()));
            Err(error.with_help("name one file of the set that you mean"))
        }
        Some((missing, &(_, path))) => Err(fault(path, format!("the trace of rank {missing} is missing beside it"))
            .with_help("give the files of all ranks, or one file with --devices N to stand for all")),
        None => Ok(files),
    }
}

impl Reader {
    fn nodes<'a>(&mut self, rank: u32, bytes: &'a [u8]) -> Result<Vec<Node<'a>>> {
        let (mut rest, mut record, mut nodes) = (bytes, Record::default(), Vec::with_capacity(self.places.len()));
        self.places.clear();
        self.dependencies.clear();
        take_record(&mut rest)?;
        while !rest.is_empty() && nodes.len() <= MAX_NODES {
            let (offset, place) = (bytes.len() - rest.len(), nodes.len() as u32);
            let decoded = take_record(&mut rest).and_then(|message| record.decode(message));
            decoded.map_err(|error| error.about(&format!("the record at byte {offset}, after {place} nodes")))?;
            let about = |error: Diagnostic| {
                error.about(&format!("node {} `{}`", record.id, String::from_utf8_lossy(record.name)))
            };
            if self.places.insert(record.id, place).is_some() {
                return Err(about(Diagnostic::new("an earlier node has its id")));
            }
            nodes.push(self.node(rank, &record).map_err(about)?);
            self.dependencies.extend(record.data_dependencies.iter().map(|&id| (place, id, false)));
            // PyTorch's converter lets some nodes be their own parents.
            let parents = record.control_dependencies.iter().filter(|&&id| id != record.id);
            self.dependencies.extend(parents.map(|&id| (place, id, true)));
        }
        if nodes.len() > MAX_NODES {
            return Ok(nodes);
        }
        self.link(&mut nodes, true)?;
        // In a recorded trace, control dependencies are the tree of calls, which may contradict the order of the data.
        if self.assembler.graph.recorded && in_order(nodes.clone()).is_err() {
            self.link(&mut nodes, false)?;
            self.assembler.caveat("ignored-dependency", "The control dependencies form a cycle, and are left out.");
        }
        Ok(nodes)
    }

    fn link(&mut self, nodes: &mut [Node], with_control: bool) -> Result<()> {
        nodes.iter_mut().for_each(|node| node.after = SmallVec::new());
        for &(place, id, is_control) in self.dependencies.iter().filter(|entry| with_control || !entry.2) {
            let node = &mut nodes[place as usize];
            match self.places.get(&id) {
                Some(&other) => node.after.push(other),
                None if is_control => {}
                None if self.assembler.graph.recorded => {
                    self.assembler
                        .caveat("ignored-dependency", "Some nodes wait for data from nodes that the trace lacks.");
                }
                None => {
                    let error = Diagnostic::new(format!("`{}` waits for node {id}, which the trace lacks", node.name));
                    return Err(error.with_help("the file may be cut short"));
                }
            }
        }
        Ok(())
    }

    fn node<'a>(&mut self, rank: u32, record: &Record<'a>) -> Result<Node<'a>> {
        let mut node = Node::new(String::from_utf8_lossy(record.name), Step::Wait, []);
        let is_on_host = record.optional::<i64>("is_cpu_op")?.is_some_and(|flag| flag != 0);
        let stated = Picos(1_000_000).times(record.micros);
        let duration = record.optional("duration_ps")?.map(Picos).or((record.micros > 0).then_some(stated));
        let end = |own, peer| match record.optional::<u32>(own)? {
            Some(other) if other != rank => {
                Err(Diagnostic::new(format!("its `{own}` is {other}, but this is rank {rank}")))
            }
            _ => {
                let tag = record.optional("comm_tag")?.unwrap_or(0);
                Ok(End { peer: record.required(peer)?, tag, bytes: record.required("comm_size")? })
            }
        };
        node.step = match record.kind {
            0 | METADATA => {
                self.groups.learn(record, &mut self.assembler)?;
                return Ok(node);
            }
            MEMORY_LOAD..=COLLECTIVE if is_on_host => Step::Delay(duration.unwrap_or_default()),
            MEMORY_LOAD | MEMORY_STORE => {
                let message =
                    "Remote memory is not modelled; its loads and stores run at the rate of the device's own.";
                node.caveat = duration.is_none().then(|| self.assembler.caveat("rough-cost", message));
                let bytes = if duration.is_some() { 0 } else { record.required("tensor_size")? };
                Step::Copy(self.assembler.graph.works.intern(Work { bytes, duration, ..Work::default() }))
            }
            COMPUTE => {
                let (flops, bytes) =
                    (record.optional("num_ops")?.unwrap_or(0), record.optional("tensor_size")?.unwrap_or(0));
                let (work, caveat) = crate::untyped::work(&mut self.assembler, flops, bytes, duration);
                node.caveat = caveat;
                Step::Compute(work)
            }
            SEND => Step::Send(end("comm_src", "comm_dst")?),
            RECEIVE => Step::Receive(end("comm_dst", "comm_src")?),
            COLLECTIVE => {
                let call = self.call(rank, record)?;
                let message =
                    "The trace has one rank, so its collectives are free. Give the other ranks, or --devices N.";
                node.caveat =
                    (self.assembler.graph.devices == 1).then(|| self.assembler.caveat("unknown-devices", message));
                Step::Collective(call)
            }
            other => return Err(Diagnostic::new(format!("{other} is no type of node"))),
        };
        let lane = |name| record.optional::<i128>(name).ok().flatten();
        if let Some(lane) = lane("stream").filter(|_| !is_on_host).or_else(|| lane("tid")) {
            let name = format!("{} {lane}", if is_on_host { "thread" } else { "stream" });
            (node.stream, self.assembler.graph.recorded) = (Some(self.assembler.graph.streams.intern(name)), true);
        }
        Ok(node)
    }

    fn call(&mut self, rank: u32, record: &Record) -> Result<Call> {
        let code: usize = record.required("comm_type")?;
        let kind = *KINDS.get(code).ok_or_else(|| Diagnostic::new(format!("{code} is no `comm_type`")))?;
        let members = self.groups.members(record, rank, &mut self.assembler)?;
        let size: u64 = if kind == CollectiveKind::Barrier { 0 } else { record.required("comm_size")? };
        // The size is that of one rank's input.
        let is_gathered = matches!(kind, CollectiveKind::AllGather | CollectiveKind::Gather);
        let bytes = size.checked_mul(if is_gathered { self.assembler.members[members].len() as u64 } else { 1 });
        Ok(Call::new(kind, members, bytes.ok_or_else(|| Diagnostic::new("its whole buffer overflows 64 bits"))?))
    }
}
