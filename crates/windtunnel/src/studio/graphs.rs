//! Drawn graphs of kernels: their kernels, their DAG files and their schedules. Paths are from the studio's folder.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use windtunnel_base::files::read_text;
use windtunnel_base::{Diagnostic, confinement};
use windtunnel_opencl::library::LIBRARY;
use windtunnel_opencl::spec::Spec;
use windtunnel_opencl::{MAX_SOURCE_BYTES, Program, draft};
use windtunnel_studio::Call;

use super::folder::{entries, start_of, write};
use super::{Shown, as_word, flags, refusal};
use crate::flags::load_machine;
use crate::kernels::{Catalog, KernelOptions, TaskGraph, is_source, ports, stem};
use crate::{Error, ReadOptions, TaskSchedule};

/// After a DAG file's last `---`, where no reader looks, with each node's place and pin.
const DRAWING: &str = "# studio version 1 ";
const MAX_NODES: usize = 500;
const MAX_KERNELS: usize = 2000;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Node {
    id: u64,
    /// A file, or the name of a built-in kernel.
    spec: String,
    /// In place of that file's content.
    edited: Option<Value>,
    variables: BTreeMap<String, String>,
    partition: Option<u8>,
    pin: Option<String>,
    at: Option<[f64; 2]>,
}

#[derive(Deserialize, Serialize)]
pub struct Drawn {
    file: String,
    nodes: Vec<Node>,
    /// A node and its argument, twice.
    edges: Vec<[u64; 4]>,
}

/// Without `.`, and without `..` where it can be.
fn tidy(path: &Path) -> String {
    let mut parts = Vec::new();
    for part in path.components().filter(|own| *own != Component::CurDir) {
        match parts.last() {
            Some(Component::Normal(_)) if part == Component::ParentDir => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    PathBuf::from_iter(parts).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// How `file` names `target`. What is no file is a built-in kernel, and keeps its name.
fn seen_from(file: &str, target: &str) -> String {
    let (file, tidied) = (tidy(Path::new(file)), tidy(Path::new(target)));
    let (from, to) = (Vec::from_iter(file.split('/')), Vec::from_iter(tidied.split('/')));
    let shared = from[..from.len() - 1].iter().zip(&to).take_while(|own| own.0 == own.1).count();
    if confinement::is_file(Path::new(target)) {
        "../".repeat(from.len() - 1 - shared) + &to[shared..].join("/")
    } else {
        target.into()
    }
}

impl Node {
    /// Its spec under the name `key`.
    fn add_to(&self, catalog: &mut Catalog, key: &str) -> Result<(), Diagnostic> {
        match &self.edited {
            Some(own) => catalog.add_spec(key, Spec::new(&self.spec, own.clone())?),
            None => catalog.alias(key, &self.spec),
        }
    }

    fn line(&self, spec: &str) -> Result<String, Error> {
        let entries = Vec::from_iter(
            self.variables
                .iter()
                .map(|own| format!("\"{}\":{}", own.0, own.1))
                .chain(self.partition.map(|own| format!("\"partition\":{own}"))),
        );
        let odd = [spec]
            .into_iter()
            .chain(self.variables.iter().flat_map(|own| [own.0.as_str(), own.1]))
            .find(|own| own.contains(['{', '}', '\n', '\r']));
        match odd.or(self.variables.values().map(String::as_str).find(|own| own.contains(','))) {
            Some(odd) => Err(refusal(format!("a DAG file cannot hold `{odd}`"))),
            None => Ok(format!("{} {spec} {{{}}}\n", self.id, entries.join(","))),
        }
    }
}

impl Drawn {
    /// Where a node's edited spec is kept, from the graph's folder.
    fn edited_spec(&self, node: &Node) -> String {
        format!("{}.specs/{}/{}.json", stem(&self.file).trim_end_matches(".dag"), node.id, stem(&node.spec))
    }

    /// With the text of its file.
    fn read(&self, options: &KernelOptions) -> Result<(TaskGraph, String), Error> {
        if self.nodes.len() > MAX_NODES {
            return Err(refusal(format!("the studio draws {MAX_NODES} kernels, not {}", self.nodes.len())));
        }
        let (mut catalog, mut text) = (Catalog::beside("", options), String::new());
        for node in &self.nodes {
            let name = if node.edited.is_some() { self.edited_spec(node) } else { seen_from(&self.file, &node.spec) };
            node.add_to(&mut catalog, &name).map_err(Error::input)?;
            text += &node.line(&name)?;
        }
        let edges: String =
            self.edges.iter().map(|[from, output, to, input]| format!("{from} {output}->{to} {input}\n")).collect();
        let drawing = BTreeMap::from_iter(self.nodes.iter().map(|own| (own.id, json!({"at": own.at, "pin": own.pin}))));
        let text = format!("{text}---\n{edges}---\n{DRAWING}{}\n", json!(drawing));
        Ok((TaskGraph::of_dag(&self.file, &text, catalog, options).map_err(Error::input)?, text))
    }
}

#[derive(Deserialize)]
pub struct Folder {
    /// Absent for the built-in kernels.
    folder: Option<String>,
}

/// A source that no spec names gets a draft for each of its kernels.
pub fn kernels(Folder { folder }: Folder, _: &Call) -> Result<Vec<Value>, Error> {
    let entry = |spec: &str, own: &Value| json!({"spec": spec, "name": stem(spec), "description": own["description"].as_str().unwrap_or_default()});
    let Some(folder) = folder.map(|own| PathBuf::from(tidy(Path::new(&own)))) else {
        return Ok(LIBRARY
            .iter()
            .map(|own| entry(&format!("{}.json", own.name), &serde_json::from_str(own.spec).unwrap_or_default()))
            .collect());
    };
    confinement::check(&Path::new(".").join(&folder)).map_err(|error| refusal(error.to_string()))?;
    let (names, read) = (entries(&folder), |name: &str| read_text(Path::new(name), MAX_SOURCE_BYTES));
    let specs = names
        .iter()
        .filter(|own| own.to_ascii_lowercase().ends_with(".json") && start_of(own).starts_with('{'))
        .take(MAX_KERNELS);
    let specs = Vec::from_iter(specs.filter_map(|name| {
        Some((name, serde_json::from_str::<Value>(&read(name).ok()?).ok().filter(Spec::recognises)?))
    }));
    let mut found = Vec::from_iter(specs.iter().map(|own| entry(own.0, &own.1)));
    for name in names.iter().filter(|own| is_source(own)).take(MAX_KERNELS) {
        let file = name.rsplit('/').next().unwrap_or(name);
        if specs.iter().any(|own| own.1["src"] == file) {
            continue;
        }
        let drafts = read(name).and_then(|text| {
            Program::compile(name, &text, &[])?
                .kernels
                .iter()
                .map(|own| draft(own, file, &[]))
                .collect::<Result<Vec<_>, _>>()
        });
        match drafts {
            Ok(all) => found.extend(all.iter().map(|own| json!({"spec": name, "name": own["name"], "description": format!("From {file}, with guessed sizes"), "edited": own}))),
            Err(error) => found.push(json!({"spec": name, "name": file, "description": "", "error": error.to_string()})),
        }
    }
    Ok(found)
}

pub fn kernel(node: Node, _: &Call) -> Result<Value, Error> {
    let alone = Drawn { file: String::new(), nodes: vec![node], edges: Vec::new() };
    let (graph, node) = (alone.read(&KernelOptions::default())?.0, &alone.nodes[0]);
    let (own, stated) = (&graph.launches()[0], &graph.launches()[0].spec.stated);
    let port = |position: usize| {
        let argument = &own.kernel.arguments[position];
        json!({"position": position, "name": argument.name, "type": argument.ty.to_string(), "bytes": own.buffer(position).map(|own| own.bytes)})
    };
    let [inputs, outputs] = [false, true].map(|is_output| Vec::from_iter(ports(own, is_output).into_iter().map(port)));
    let defaults = BTreeMap::from_iter(
        own.spec.variable_names().into_iter().filter_map(|name| Some((name, own.variables.get(name)?.to_string()))),
    );
    let defaults = BTreeMap::from_iter(
        defaults.into_iter().map(|(name, used)| (name, own.spec.variables.get(name).map_or(used, ToString::to_string))),
    );
    Ok(json!({
        "name": if is_source(&node.spec) { &own.kernel.name } else { &own.name },
        "description": own.spec.description,
        "spec": stated,
        "source": {"file": own.source.0, "text": own.source.1},
        "arguments": Vec::from_iter(own.kernel.arguments.iter().map(|own| &own.name)),
        "inputs": inputs,
        "outputs": outputs,
        "variables": defaults,
        "work_items": own.launch.work_items(),
        "warnings": graph.warnings,
    }))
}

#[derive(Deserialize)]
pub struct File {
    file: String,
}

pub fn open(File { file }: File, _: &Call) -> Result<Value, Error> {
    let graph = TaskGraph::load(Path::new(&file), &KernelOptions::default()).map_err(Error::input)?;
    if graph.launches().is_empty() || graph.nodes.len() > MAX_NODES {
        return Err(refusal(format!(
            "the studio draws graphs of 1 to {MAX_NODES} kernels; `windtunnel schedule` takes this one"
        )));
    }
    let text = read_text(Path::new(&file), crate::kernels::MAX_FILE_BYTES).unwrap_or_default();
    let drawing = text
        .lines()
        .find_map(|own| serde_json::from_str::<BTreeMap<String, Node>>(own.strip_prefix(DRAWING)?).ok())
        .unwrap_or_default();
    let node = |own: &crate::kernels::Node| Node {
        id: own.id.parse().unwrap_or(0),
        spec: tidy(Path::new(&graph.launches()[own.launch].spec.file)),
        edited: None,
        variables: own.variables.iter().map(|own| (own.0.clone(), own.1.to_string())).collect(),
        partition: own.partition,
        ..drawing.get(&own.id).cloned().unwrap_or_default()
    };
    let (nodes, mut warnings) = (Vec::from_iter(graph.nodes.iter().map(node)), graph.warnings.clone());
    let edge = |own: &crate::kernels::Dependency| {
        let first =
            |node: usize, is_output| ports(&graph.launches()[graph.nodes[node].launch], is_output).first().copied();
        let [output, input] = own.positions.or_else(|| Some([first(own.from, true)?, first(own.to, false)?]))?;
        Some([nodes[own.from].id, output as u64, nodes[own.to].id, input as u64])
    };
    let edges = graph
        .edges
        .iter()
        .map(edge)
        .collect::<Option<_>>()
        .ok_or_else(|| refusal("one of its edges has no buffers to join"))?;
    let is_bare = graph.edges.iter().any(|own| own.positions.is_none());
    warnings.extend(is_bare.then(|| {
        crate::Warning::new(
            "lossy-conversion",
            "Edges that only gave an order now join a first output to a first input.",
        )
    }));
    Ok(json!({"graph": Drawn { file, nodes, edges }, "warnings": warnings}))
}

#[derive(Deserialize)]
pub struct Saving {
    graph: Drawn,
    replaces: bool,
}

/// Answers false if the file is there, and was not to be replaced.
pub fn save(Saving { graph, replaces }: Saving, _: &Call) -> Result<bool, Error> {
    let path = Path::new(&graph.file);
    if path.extension().is_none_or(|own| own != "dag") || path.is_absolute() {
        return Err(refusal("a graph is saved in the studio's folder, under a name that ends in .dag"));
    }
    confinement::check(path).map_err(|error| Error::write(path, &error))?;
    let (read, text) = graph.read(&KernelOptions::default())?;
    if path.exists() && !replaces {
        return Ok(false);
    }
    for (node, own) in graph.nodes.iter().zip(&read.nodes).filter(|own| own.0.edited.is_some()) {
        let (launched, file) = (&read.launches()[own.launch], tidy(&path.with_file_name(graph.edited_spec(node))));
        let mut spec = launched.spec.stated.clone();
        spec.as_object_mut()
            .into_iter()
            .for_each(|own| own.retain(|key, _| key == "src" || !key.eq_ignore_ascii_case("src")));
        spec["src"] = seen_from(&file, &launched.source.0).into();
        write(Path::new(&file), format!("{spec:#}\n").as_bytes())?;
    }
    write(path, text.as_bytes()).map(|()| true)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scheduling {
    graph: Drawn,
    policy: String,
    machine: String,
    set: Vec<String>,
    model: Option<String>,
}

pub fn schedule(
    Scheduling { graph, policy, machine, set, model }: Scheduling,
    _: &Call,
) -> Result<Shown<BTreeMap<&'static str, TaskSchedule>>, Error> {
    let pins = Vec::from_iter(graph.nodes.iter().filter_map(|own| Some((own.id.to_string(), own.pin.as_deref()?))));
    let options = pins
        .iter()
        .fold(model.iter().fold(ReadOptions::default().policy(&policy)?, ReadOptions::learned), |options, own| {
            options.pin(&own.0, own.1)
        });
    let schedule = graph.read(&options.of_kernels)?.0.schedule(Some(&load_machine(&machine, &set)?), 0)?;
    let words = [as_word(&graph.file)]
        .into_iter()
        .chain(flags("machine", [machine]))
        .chain(flags("set", set))
        .chain(flags("policy", [policy]));
    let words = Vec::from_iter(
        words.chain(flags("learned", model)).chain(flags("pin", pins.iter().map(|own| format!("{}={}", own.0, own.1)))),
    );
    Ok(Shown::new("schedule", &words, BTreeMap::from([("schedule", schedule)])))
}
