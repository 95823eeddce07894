//! Times each distinct launch of a graph on real OpenCL devices, in a process of its own.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::Serialize;
use windtunnel_base::table::as_text;
use windtunnel_base::{Diagnostic, Random};
use windtunnel_device::{Argument, Launch, Timing};
use windtunnel_opencl::formula::Number;
use windtunnel_opencl::types::{Scalar, Type};

use super::{Launched, TaskGraph};
use crate::bindings::PYTHON;
use crate::flags::ProfileFlags;
use crate::{Error, Options, Warning, bindings};

/// A kernel may print too, so the answer follows this.
const MARK: &str = "\nwindtunnel-timings ";
const MAX_BYTES: u64 = 16 << 30;
/// A prime, so that the pattern does not repeat with a row.
const PATTERN_NUMBERS: usize = 4093;
/// Of what a kernel and its driver print, only the end is kept.
const KEPT_BYTES: usize = 1 << 20;

#[derive(Serialize)]
pub struct Profiled {
    pub kernel: String,
    /// `cpu` or `gpu`.
    pub device: &'static str,
    pub variables: String,
    pub global_work_size: u64,
    pub local_work_size: Option<u64>,
    /// The median.
    pub time_s: f64,
    pub measured_on: String,
}

#[derive(Serialize)]
pub struct Profile {
    pub rows: Vec<Profiled>,
    pub warnings: Vec<Warning>,
}

fn bytes_of(number: Number, scalar: Scalar) -> Vec<u8> {
    match (scalar, number) {
        (Scalar::Float, _) => (number.real() as f32).to_le_bytes().into(),
        (Scalar::Double, _) => number.real().to_le_bytes().into(),
        // One half, whatever was asked.
        (Scalar::Half, _) => 0x3800u16.to_le_bytes().into(),
        (_, Number::Whole(own)) => own.to_le_bytes()[..scalar.bytes() as usize].into(),
        (_, Number::Real(own)) => bytes_of(Number::Whole(own as i64), scalar),
    }
}

/// Floats lie between 0 and 1, and integers, which may be indices, are 0 or 1.
fn argument(own: &Launched, position: usize) -> Result<Argument, String> {
    let (declared, mut random) = (&own.kernel.arguments[position], Random::new(position as u64, 17));
    let value = own.launch.scalars.iter().find(|own| own.0 == position).map(|own| &own.1).filter(|own| !own.is_empty());
    match (
        &declared.ty,
        own.buffer(position),
        own.launch.local_arrays.iter().find(|own| own.position == position),
        value,
    ) {
        (Type::Pointer(target, _), Some(buffer), ..) => {
            let scalar = target.scalar().unwrap_or(Scalar::Int);
            let number = |_| bytes_of(Number::Real(random.share() * if scalar.is_float() { 1.0 } else { 2.0 }), scalar);
            Ok(Argument::Buffer(buffer.bytes.max(1) as usize, (0..PATTERN_NUMBERS).flat_map(number).collect()))
        }
        (_, _, Some(local), _) => Ok(Argument::Local(local.bytes.max(1) as usize)),
        (&Type::Number(scalar, lanes), .., Some(values)) => Ok(Argument::Value(
            values
                .iter()
                .cycle()
                .take(lanes.next_power_of_two().into())
                .flat_map(|&own| bytes_of(own, scalar))
                .collect(),
        )),
        (ty, ..) => Err(format!("the argument `{ty} {}` has no value that can be passed", declared.name)),
    }
}

fn request(own: &Launched, flags: &ProfileFlags) -> Result<Launch, String> {
    if own.launch.bytes(|_| true) > MAX_BYTES {
        return Err("its buffers come to over 16 GiB".into());
    }
    let macros: String =
        own.spec.macros(&own.variables).iter().map(|(name, value)| format!("#define {name} {value}\n")).collect();
    let sizes = |sizes: [u64; 3]| sizes[..own.launch.dimensions].iter().map(|&own| own as usize).collect();
    Ok(Launch {
        source: format!("{macros}#line 1\n{}", own.source.1),
        // It runs in its source's folder, since drivers take no quotes in their options.
        build_options: "-I .".into(),
        kernel: own.kernel.name.clone(),
        arguments: (0..own.kernel.arguments.len()).map(|position| argument(own, position)).collect::<Result<_, _>>()?,
        global: sizes(own.launch.global),
        local: own.launch.has_local.then(|| sizes(own.launch.local)),
        device: flags.device.clone().unwrap_or_default(),
        repeats: flags.repeats,
    })
}

fn ending(mut pipe: impl Read) -> String {
    let mut kept = Vec::new();
    while pipe.by_ref().take(KEPT_BYTES as u64).read_to_end(&mut kept).is_ok_and(|count| count > 0) {
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
    }
    String::from_utf8_lossy(&kept).into()
}

/// `None` if the caller no longer wants it.
fn ask_child(
    launch: &Launch,
    folder: &Path,
    timeout: Duration,
    goes_on: impl Fn() -> bool,
) -> Option<Result<Vec<Timing>, String>> {
    let start = || {
        let mut command = Command::new(PYTHON.get().cloned().map_or_else(std::env::current_exe, Ok)?);
        command.args(PYTHON.get().into_iter().flat_map(|_| ["-m", "windtunnel"])).args(["kernel", "measure"]);
        command.arg(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
    };
    let mut child = match start() {
        Ok(child) => child,
        Err(error) => return Some(Err(format!("cannot start a process for it: {error}"))),
    };
    let (mut input, output, started) = (child.stdin.take()?, child.stdout.take()?, Instant::now());
    std::thread::scope(|scope| {
        // The child leaves when its input closes, so it never outlives this process.
        let reader = scope.spawn(|| (writeln!(input, "{}", serde_json::json!(launch)), ending(output)).1);
        while !reader.is_finished() && started.elapsed() < timeout && goes_on() {
            std::thread::sleep(Duration::from_millis(5));
        }
        let has_ended = reader.is_finished();
        let _ = (child.kill(), child.wait());
        let answer =
            reader.join().ok()?.rsplit_once(MARK).and_then(|own| serde_json::from_str(own.1.lines().next()?).ok());
        match answer {
            Some(answer) => Some(answer),
            None if has_ended => Some(Err("it crashed, as a kernel may that goes outside its buffers".into())),
            None => (started.elapsed() >= timeout)
                .then(|| Err(format!("it did not end within the --timeout of {} s", timeout.as_secs_f64()))),
        }
    })
}

/// The other end of [`ask_child`]. Returns what to print.
pub fn measure_for_parent(folder: &Path) -> String {
    let mut line = String::new();
    let launch = std::io::stdin().read_line(&mut line).ok().and_then(|_| serde_json::from_str(&line).ok());
    std::thread::spawn(|| std::process::exit(i32::from(std::io::stdin().read(&mut [0]).is_ok())));
    let _ = std::env::set_current_dir(folder);
    let answer = launch.ok_or("it got no launch".to_owned()).and_then(|own| windtunnel_device::measure(&own));
    format!("{MARK}{}\n", serde_json::json!(answer))
}

pub fn profile(flags: &ProfileFlags, options: &Options) -> Result<Profile, Error> {
    let (graph, mut rows) =
        (TaskGraph::load(&flags.kernel, &flags.sources.options()?).map_err(Error::input)?, Vec::new());
    if graph.launches().is_empty() {
        return Err(Error::input(Diagnostic::new("its tasks are no kernels").in_file(&graph.file)));
    }
    for (index, own) in graph.launches().iter().enumerate() {
        let placed = |why: String| {
            Diagnostic::new(why)
                .about(&format!("`{}` with {}", own.name, own.spelt_variables()))
                .in_file(&own.spec.file)
        };
        let (launch, folder) = (
            request(own, flags).map_err(|why| Error::input(placed(why)))?,
            Path::new(".").join(&own.source.0).with_file_name(""),
        );
        let answer = ask_child(&launch, &folder, flags.timeout, || {
            options.report_share(index as f64 / graph.launches().len() as f64)
        });
        for mut timing in answer.ok_or_else(bindings::cancelled)?.map_err(|why| Error::outside(placed(why)))? {
            timing.seconds.sort_by(f64::total_cmp);
            rows.push(Profiled {
                kernel: own.name.clone(),
                device: if timing.is_cpu { "cpu" } else { "gpu" },
                variables: own.spelt_variables(),
                global_work_size: own.launch.work_items(),
                local_work_size: own.launch.has_local.then(|| own.launch.local.iter().product()),
                time_s: timing.seconds.get(timing.seconds.len() / 2).copied().unwrap_or_default(),
                measured_on: timing.device,
            });
        }
    }
    let mut out = csv::Writer::from_writer(Vec::new());
    for row in &rows {
        let [kernel, variables, measured_on] =
            [&row.kernel, &row.variables, &row.measured_on].map(|own| as_text(own).into_owned());
        out.serialize(Profiled { kernel, variables, measured_on, ..*row }).expect("memory takes all that is written");
    }
    let table = out.into_inner().unwrap_or_default();
    flags.output.iter().try_for_each(|path| bindings::write(path, &String::from_utf8_lossy(&table)))?;
    Ok(Profile { rows, warnings: graph.warnings })
}
