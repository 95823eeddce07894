//! A first spec for a kernel, with every size a power of one variable.

use serde_json::{Value, json};
use windtunnel_base::Result;

use crate::formula::{Number, Variables};
use crate::ir::{Kernel, Op};
use crate::spec::Spec;
use crate::types::{Space, Type};
use crate::{accesses, estimate};

const DEFAULT_SIZE: u64 = 1024;
/// As large as any work-group.
const LOCAL_ELEMENTS: u64 = 1024;
/// A buffer's power is how its use grows between these sizes.
const PROBED_SIZES: [i64; 2] = [64, 512];

fn with_powers(kernel: &Kernel, source: &str, macros: &[(String, String)], powers: &[i32]) -> Value {
    let axes = kernel
        .instructions()
        .filter(|own| matches!(own.2.op, Op::WorkItem(_)))
        .filter_map(|own| kernel.constant(*own.2.inputs.first()?));
    let dimensions = 1 + axes.max().unwrap_or(0).min(2) as usize;
    let mut spec = json!({
        "name": kernel.name, "src": source, "workDimension": dimensions, "globalWorkSize": format!("[{}]", vec!["dataset"; dimensions].join(",")),
        "inputBuffers": [], "outputBuffers": [], "ioBuffers": [], "localArguments": [], "varArguments": [],
        "symbolicVariables": {"dataset": DEFAULT_SIZE},
    });
    for (position, (argument, access)) in kernel.arguments.iter().zip(accesses(kernel)).enumerate() {
        let size = if powers[position] > 1 { format!("dataset**{}", powers[position]) } else { "dataset".into() };
        let buffers = [["inputBuffers", "outputBuffers"], ["inputBuffers", "ioBuffers"]][usize::from(access.reads)]
            [usize::from(access.writes)];
        let (key, entry) = match &argument.ty {
            Type::Pointer(target, Space::Local) => {
                ("localArguments", json!({"pos": position, "type": target.to_string(), "size": LOCAL_ELEMENTS}))
            }
            Type::Pointer(target, _) => {
                (buffers, json!({"pos": position, "type": target.to_string(), "size": size, "break": 0}))
            }
            Type::Image(_) => (buffers, json!({"pos": position, "type": "float4", "size": "dataset**2", "break": 0})),
            ty => (
                "varArguments",
                json!({"pos": position, "type": ty.to_string(), "value": if ty.is_float() { "1.0" } else { "dataset" }}),
            ),
        };
        spec[key].as_array_mut().expect("it was made a list").push(entry);
    }
    macros.iter().for_each(|(name, value)| spec["macros_values"][name] = value.as_str().into());
    spec
}

/// `source` is the name by which the spec finds the kernel's file.
pub fn draft(kernel: &Kernel, source: &str, macros: &[(String, String)]) -> Result<Value> {
    let first = Spec::new(source, with_powers(kernel, source, macros, &vec![1; kernel.arguments.len()]))?;
    let reach = |size| {
        first
            .launch(kernel, &Variables::from([("dataset".into(), Number::Whole(size))]))
            .map(|own| estimate(kernel, &own).reach)
    };
    let (small, large) = (reach(PROBED_SIZES[0])?, reach(PROBED_SIZES[1])?);
    let power = |(&small, &large): (&u64, &u64)| {
        (large.max(1) as f64 / small.max(1) as f64).log((PROBED_SIZES[1] / PROBED_SIZES[0]) as f64).round().min(3.0)
            as i32
    };
    Ok(with_powers(kernel, source, macros, &Vec::from_iter(small.iter().zip(&large).map(power))))
}
