//! PySchedCL's JSON description of how a kernel is launched. `docs/kernels.md` defines the keys.

use serde_json::{Map, Value};
use windtunnel_base::{Diagnostic, Result, did_you_mean};

use crate::arithmetic::fit;
use crate::formula::{self, Number, Variables};
use crate::ir::Kernel;
use crate::types::{Space, Type};
use crate::{Access, accesses};

const BUFFER_KEYS: [(&str, Access); 3] = [
    ("inputBuffers", Access { reads: true, writes: false }),
    ("outputBuffers", Access { reads: false, writes: true }),
    ("ioBuffers", Access { reads: true, writes: true }),
];
/// PySchedCL's own bookkeeping.
const PASSED_OVER: [&str; 7] = ["id", "depends", "task", "eco", "ecos", "localChunkFactor", "description"];
const MAX_WORK_ITEMS: u64 = 1 << 48;
const MAX_BUFFER_BYTES: u64 = 1 << 50;
/// For each number of dimensions.
const DEFAULT_GROUP_SIDES: [u64; 3] = [64, 8, 4];

#[derive(Clone, Debug)]
pub struct BufferSpec {
    pub position: usize,
    pub access: Access,
    element: String,
    size: String,
    pub is_sliced: bool,
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub file: String,
    /// As it was written.
    pub stated: Value,
    pub name: String,
    pub source: String,
    pub description: String,
    pub partition: Option<u8>,
    /// Defaults.
    pub variables: Variables,
    /// By position.
    pub buffers: Vec<BufferSpec>,
    dimensions: Option<u64>,
    global: String,
    local: Option<String>,
    cluster: Option<String>,
    registers: Option<u64>,
    scalars: Vec<(usize, String)>,
    locals: Vec<BufferSpec>,
    macros: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub position: usize,
    pub access: Access,
    pub bytes: u64,
    /// Whether each part of a partitioned launch takes only its share.
    pub is_sliced: bool,
}

/// A spec with its variables filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub dimensions: usize,
    pub global: [u64; 3],
    /// Assumed, unless `has_local`.
    pub local: [u64; 3],
    pub has_local: bool,
    /// Consecutive work-groups that start together.
    pub cluster: u64,
    /// Of one work-item, in 32-bit words, if the spec states them.
    pub registers: Option<u64>,
    pub buffers: Vec<Buffer>,
    pub local_arrays: Vec<Buffer>,
    /// By position, with a number for each lane.
    pub scalars: Vec<(usize, Vec<Number>)>,
    /// The arguments that the spec is silent on.
    pub unset: Vec<usize>,
}

impl Launch {
    pub fn work_items(&self) -> u64 {
        self.global.iter().product()
    }

    /// Along each axis.
    pub fn groups(&self) -> [u64; 3] {
        [0, 1, 2].map(|axis| self.global[axis].div_ceil(self.local[axis]))
    }

    pub fn bytes(&self, is_wanted: fn(Access) -> bool) -> u64 {
        self.buffers.iter().filter(|own| is_wanted(own.access)).map(|own| own.bytes).sum()
    }
}

/// An object whose keys match in any letter case.
struct Fields(Map<String, Value>, Vec<&'static str>);

impl Fields {
    fn of(value: Value) -> Result<Self> {
        if let Value::Object(own) = value {
            Ok(Self(own, Vec::new()))
        } else {
            Err(Diagnostic::new("expected an object"))
        }
    }

    fn take(&mut self, key: &'static str) -> Option<Value> {
        self.1.push(key);
        let own = self.0.keys().find(|own| own.trim().eq_ignore_ascii_case(key))?.clone();
        self.0.shift_remove(&own).filter(|own| !own.is_null())
    }

    fn text(&mut self, key: &'static str) -> Option<String> {
        self.take(key).map(|own| spelt(&own))
    }

    fn required(&mut self, key: &'static str) -> Result<String> {
        self.text(key).ok_or_else(|| Diagnostic::new(format!("`{key}` is missing")))
    }

    fn count(&mut self, key: &'static str) -> Result<Option<u64>> {
        self.text(key)
            .map(|own| {
                formula::evaluate(&own, &Variables::new()).and_then(Number::count).map_err(|error| error.about(key))
            })
            .transpose()
    }

    fn position(&mut self) -> Result<usize> {
        self.count("pos")?.map(|own| own as usize).ok_or_else(|| Diagnostic::new("`pos` is missing"))
    }

    fn pairs(&mut self, key: &'static str) -> Result<Vec<(String, String)>> {
        let own = self.take(key).map(Self::of).transpose().map_err(|error| error.about(key))?;
        Ok(own
            .into_iter()
            .flat_map(|own| own.0)
            .filter(|own| !own.1.is_null())
            .map(|(name, value)| (name, spelt(&value)))
            .collect())
    }

    fn list<T>(&mut self, key: &'static str, read: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let items =
            self.take(key).map_or(Vec::new(), |own| if let Value::Array(items) = own { items } else { vec![own] });
        let one =
            |item| Self::of(item).and_then(|mut own| read(&mut own).and_then(|value| own.finish().map(|()| value)));
        items
            .into_iter()
            .enumerate()
            .map(|(index, item)| one(item).map_err(|error| error.about(&format!("{key}[{index}]"))))
            .collect()
    }

    fn finish(&self) -> Result<()> {
        let unknown = |key: &String| {
            Diagnostic::new(format!("unknown key `{key}`")).with_help(did_you_mean(key, self.1.iter().copied()))
        };
        self.0.keys().find(|own| !own.starts_with(['_', '$'])).map_or(Ok(()), |key| Err(unknown(key)))
    }
}

fn spelt(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().into(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(spelt)).join(",")),
        Value::Bool(flag) => u8::from(*flag).to_string(),
        other => other.to_string(),
    }
}

fn buffer(own: &mut Fields, access: Access) -> Result<BufferSpec> {
    ["from", "chunk", "name"].into_iter().for_each(|key| _ = own.take(key));
    let (element, is_sliced) = (own.text("type").unwrap_or_default(), own.count("break")?.is_some_and(|own| own > 0));
    Ok(BufferSpec { position: own.position()?, access, element, size: own.required("size")?, is_sliced })
}

pub fn partition(tenths: Number) -> Result<u8> {
    let own = tenths.count().ok().filter(|&own| own <= 10);
    own.map(|own| own as u8)
        .ok_or_else(|| Diagnostic::new(format!("`partition` is the tenths on the GPU, from 0 to 10, not {tenths}")))
}

impl Spec {
    pub fn recognises(value: &Value) -> bool {
        value.as_object().is_some_and(|own| {
            own.keys().any(|key| key.eq_ignore_ascii_case("src") || key.eq_ignore_ascii_case("globalWorkSize"))
        })
    }

    pub fn new(file: &str, value: Value) -> Result<Self> {
        Self::read(file, value).map_err(|error| error.in_file(file))
    }

    fn read(file: &str, value: Value) -> Result<Self> {
        let (mut own, none) = (Fields::of(value.clone())?, Variables::new());
        if let Some(version) = own.count("version")?.filter(|&own| own != 1) {
            return Err(Diagnostic::new(format!("this Windtunnel reads specs of version 1, not {version}")));
        }
        let mut buffers = Vec::new();
        for (key, access) in BUFFER_KEYS {
            buffers.extend(own.list(key, |item| buffer(item, access))?);
        }
        buffers.sort_by_key(|own| own.position);
        // One that is listed as an input and as an output is both.
        buffers.dedup_by(|later, first| {
            let is_same = later.position == first.position;
            first.access = Access {
                reads: first.access.reads || is_same && later.access.reads,
                writes: first.access.writes || is_same && later.access.writes,
            };
            is_same
        });
        let number = |(name, text): (String, String)| {
            formula::evaluate(&text, &none).map_err(|error| error.about(&name)).map(|value| (name, value))
        };
        let spec = Self {
            file: file.into(),
            stated: value,
            name: own.required("name")?,
            source: own.required("src")?,
            description: own.text("description").unwrap_or_default(),
            partition: own
                .text("partition")
                .map(|own| formula::evaluate(&own, &none).and_then(partition))
                .transpose()?,
            variables: own.pairs("symbolicVariables")?.into_iter().map(number).collect::<Result<_>>()?,
            buffers,
            dimensions: own.count("workDimension")?,
            global: own.required("globalWorkSize")?,
            local: own.text("localWorkSize"),
            cluster: own.text("clusterSize"),
            registers: own.count("registers")?,
            scalars: own.list("varArguments", |item| {
                Ok((item.position()?, (item.take("type"), item.take("name"), item.required("value")?).2))
            })?,
            locals: own.list("localArguments", |item| buffer(item, Access::default()))?,
            macros: own.pairs("macros_values")?,
        };
        PASSED_OVER.into_iter().for_each(|key| _ = own.take(key));
        own.finish().map(|()| spec)
    }

    /// A sentence for each way in which it does not suit its kernel.
    pub fn doubts(&self, kernel: &Kernel, launch: &Launch) -> Vec<String> {
        let (found, mut doubts) = (accesses(kernel), Vec::new());
        for own in &self.buffers {
            let (argument, found) = (&kernel.arguments[own.position], found[own.position]);
            let differs = |stated: &Type| {
                argument.ty.target().and_then(|own| own.0.scalar()).is_some_and(|own| Some(own) != stated.scalar())
            };
            let faults = [
                (found.writes && !own.access.writes).then(|| "is written, but is no output".into()),
                (found.reads && !found.writes && !own.access.reads).then(|| "is read, but is no input".into()),
                Type::named(&own.element)
                    .filter(differs)
                    .map(|stated| format!("is a `{}`, but is sized as `{stated}`", argument.ty)),
            ];
            doubts.extend(
                faults.into_iter().flatten().map(|fault: String| format!("The buffer `{}` {fault}.", argument.name)),
            );
        }
        for (position, values) in &launch.scalars {
            let (argument, holds) = (&kernel.arguments[*position], |scalar, value: f64| {
                value.fract() == 0.0 && fit(value as i64 as u64, scalar) == value as i64 as u64
            });
            let lost = values
                .iter()
                .find(|value| argument.ty.scalar().is_some_and(|own| !own.is_float() && !holds(own, value.real())));
            doubts.extend(
                lost.map(|value| format!("The argument `{} {}` cannot hold {value}.", argument.ty, argument.name)),
            );
        }
        if launch.has_local && (0..3).any(|axis| !launch.global[axis].is_multiple_of(launch.local[axis])) {
            let [global, local] = [&launch.global, &launch.local].map(|own| &own[..launch.dimensions]);
            doubts.push(format!(
                "The local size {local:?} does not divide the global size {global:?}, as OpenCL 1.2 requires."
            ));
        }
        doubts
    }

    /// All that it uses.
    pub fn variable_names(&self) -> std::collections::BTreeSet<&str> {
        let sizes = self.buffers.iter().chain(&self.locals).map(|own| &own.size);
        let texts = sizes
            .chain(self.scalars.iter().map(|own| &own.1))
            .chain(self.macros.iter().map(|own| &own.1))
            .chain(&self.local)
            .chain(&self.cluster)
            .chain([&self.global]);
        texts.flat_map(|own| formula::names(own)).collect()
    }

    fn with_defaults(&self, variables: &Variables) -> Variables {
        self.variables.iter().chain(variables).map(|(name, value)| (name.clone(), *value)).collect()
    }

    /// A value that is no formula stays as it is.
    pub fn macros(&self, variables: &Variables) -> Vec<(String, String)> {
        let variables = self.with_defaults(variables);
        let value =
            |text: &String| formula::evaluate(text, &variables).map_or(text.replace('\n', " "), |own| own.to_string());
        self.macros.iter().map(|(name, text)| (name.clone(), value(text))).collect()
    }

    /// The variable `localWorkSize` gives a work-group's size in every dimension.
    pub fn launch(&self, kernel: &Kernel, variables: &Variables) -> Result<Launch> {
        self.fill(kernel, &self.with_defaults(variables)).map_err(|error| error.in_file(&self.file))
    }

    fn fill(&self, kernel: &Kernel, variables: &Variables) -> Result<Launch> {
        let sizes = |key: &str, text: &str| {
            let own = formula::evaluate_all(text, variables)
                .and_then(|all| all.into_iter().map(Number::count).collect::<Result<Vec<_>>>());
            let is_sound = |own: &[u64]| {
                (1..=3).contains(&own.len())
                    && (1..=MAX_WORK_ITEMS).contains(&own.iter().copied().fold(1, u64::saturating_mul))
            };
            let fault = |own| {
                Diagnostic::new(format!(
                    "it comes to {own:?}, but must be one to three sizes with a product from 1 to 2^48"
                ))
            };
            own.and_then(|own| if is_sound(&own) { Ok(own) } else { Err(fault(own)) }).map_err(|error| error.about(key))
        };
        let global = sizes("globalWorkSize", &self.global)?;
        let given =
            variables.get("localWorkSize").map(|own| format!("[{}]", vec![own.to_string(); global.len()].join(",")));
        let local = given.as_ref().or(self.local.as_ref()).map(|text| sizes("localWorkSize", text)).transpose()?;
        if let Some(other) = self
            .dimensions
            .into_iter()
            .chain(local.iter().map(|own| own.len() as u64))
            .find(|&own| own != global.len() as u64)
        {
            return Err(Diagnostic::new(format!(
                "`globalWorkSize` has {} dimensions, but `workDimension` or `localWorkSize` has {other}",
                global.len()
            )));
        }
        let padded = |own: &[u64]| [0, 1, 2].map(|axis| own.get(axis).copied().unwrap_or(1));
        let argument = |position: usize| {
            let fault = || {
                Diagnostic::new(format!(
                    "`{}` has no argument at position {position}, since it has {}",
                    kernel.name,
                    kernel.arguments.len()
                ))
            };
            kernel.arguments.get(position).ok_or_else(fault)
        };
        let sized = |own: &BufferSpec, is_local: bool| {
            let argument = argument(own.position)?;
            let declared = match &argument.ty {
                Type::Pointer(target, space) if (*space == Space::Local) == is_local => target.bytes(),
                Type::Image(_) => 4,
                ty => {
                    return Err(Diagnostic::new(format!(
                        "position {} is `{ty} {}`, which is no {}buffer",
                        own.position,
                        argument.name,
                        if is_local { "local " } else { "" }
                    )));
                }
            };
            let (each, about) = (
                Type::named(&own.element.to_ascii_lowercase()).map_or(declared, |own| own.bytes()),
                format!("the size of buffer {}", own.position),
            );
            let bytes = formula::evaluate(&own.size, variables)
                .and_then(Number::count)
                .map_err(|error| error.about(&about))?
                .saturating_mul(each);
            let buffer = Buffer { position: own.position, access: own.access, bytes, is_sliced: own.is_sliced };
            if bytes <= MAX_BUFFER_BYTES {
                Ok(buffer)
            } else {
                Err(Diagnostic::new("it is over 2^50 bytes").about(&about))
            }
        };
        let scalar = |(position, text): &(usize, String)| {
            argument(*position)?;
            formula::evaluate_all(text, variables)
                .map(|own| (*position, own))
                .map_err(|error| error.about(&format!("the value of argument {position}")))
        };
        let stated = Vec::from_iter(
            self.buffers.iter().chain(&self.locals).map(|own| own.position).chain(self.scalars.iter().map(|own| own.0)),
        );
        Ok(Launch {
            dimensions: global.len(),
            global: padded(&global),
            has_local: local.is_some() || kernel.group_size.is_some(),
            local: local
                .map(|own| padded(&own))
                .or(kernel.group_size)
                .unwrap_or(padded(&global).map(|size| size.min(DEFAULT_GROUP_SIDES[global.len() - 1]))),
            cluster: self.cluster.as_ref().map_or(Ok(kernel.cluster_size.unwrap_or(1)), |text| {
                sizes("clusterSize", text).map(|own| own.iter().product())
            })?,
            registers: self.registers,
            buffers: self.buffers.iter().map(|own| sized(own, false)).collect::<Result<_>>()?,
            local_arrays: self.locals.iter().map(|own| sized(own, true)).collect::<Result<_>>()?,
            scalars: self.scalars.iter().map(scalar).collect::<Result<_>>()?,
            unset: (0..kernel.arguments.len()).filter(|own| !stated.contains(own)).collect(),
        })
    }
}
