//! Times a kernel on a real OpenCL device. The OpenCL library is loaded when it is first needed.
//!
//! A kernel that leaves its buffers can crash whatever runs it on a CPU, so callers use this from a process of its own.
//! This crate knows nothing else in Windtunnel.

use std::ptr::null_mut;

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, Device};
use opencl3::error_codes::ClError;
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};
use opencl3::platform::get_platforms;
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
pub enum Argument {
    /// Of so many bytes, filled with repeats of the pattern.
    Buffer(usize, Vec<u8>),
    Local(usize),
    Value(Vec<u8>),
}

#[derive(Deserialize, Serialize)]
pub struct Launch {
    pub source: String,
    pub build_options: String,
    pub kernel: String,
    pub arguments: Vec<Argument>,
    pub global: Vec<usize>,
    pub local: Option<Vec<usize>>,
    /// `cpu`, `gpu` or a part of a name; all devices if empty.
    pub device: String,
    pub repeats: u32,
}

#[derive(Deserialize, Serialize)]
pub struct Timing {
    pub device: String,
    pub is_cpu: bool,
    /// Of each repeat, by the device's own clock.
    pub seconds: Vec<f64>,
}

fn failed(what: &str) -> impl Fn(ClError) -> String {
    move |error| format!("{what}: {error}")
}

fn time(device: Device, launch: &Launch) -> Result<Vec<f64>, String> {
    let context = Context::from_device(&device).map_err(failed("cannot open the device"))?;
    let queue =
        CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE).map_err(failed("cannot make a queue"))?;
    let program = Program::create_and_build_from_source(&context, &launch.source, &launch.build_options)
        .map_err(|log| format!("it does not compile: {log}"))?;
    let (kernel, mut buffers) =
        (Kernel::create(&program, &launch.kernel).map_err(failed("cannot find the kernel"))?, Vec::new());
    for (position, argument) in (0..).zip(&launch.arguments) {
        // SAFETY: OpenCL copies each value before it returns, and checks its size against the argument's.
        let outcome = unsafe {
            match argument {
                Argument::Buffer(bytes, pattern) => {
                    let buffer = Buffer::<u8>::create(&context, CL_MEM_READ_WRITE, *bytes, null_mut())
                        .map_err(failed(&format!("cannot get {bytes} bytes")))?;
                    let outcome = kernel.set_arg(position, &buffer.get());
                    buffers.push((buffer, Vec::from_iter(pattern.iter().copied().cycle().take(*bytes))));
                    outcome
                }
                Argument::Local(bytes) => kernel.set_arg_local_buffer(position, *bytes),
                Argument::Value(bytes) => {
                    opencl3::kernel::set_kernel_arg(kernel.get(), position, bytes.len(), bytes.as_ptr().cast())
                        .map_err(ClError)
                }
            }
        };
        outcome.map_err(failed(&format!("cannot set argument {position}")))?;
    }
    let run = |_| {
        // SAFETY: the writes block, and both lists of sizes have one entry for each dimension.
        let event = unsafe {
            buffers.iter_mut().try_for_each(|(buffer, data)| {
                queue.enqueue_write_buffer(buffer, CL_BLOCKING, 0, data, &[]).map(drop)
            })?;
            let local = launch
                .local
                .as_ref()
                .filter(|own| own.len() == launch.global.len())
                .map_or(std::ptr::null(), |own| own.as_ptr());
            queue.enqueue_nd_range_kernel(
                kernel.get(),
                launch.global.len() as u32,
                std::ptr::null(),
                launch.global.as_ptr(),
                local,
                &[],
            )?
        };
        event.wait()?;
        Ok(event.profiling_command_end()?.saturating_sub(event.profiling_command_start()?) as f64 / 1e9)
    };
    // The first run may compile.
    let mut seconds =
        (0..=launch.repeats).map(run).collect::<Result<Vec<_>, ClError>>().map_err(failed("cannot run it"))?;
    Ok(seconds.split_off(1))
}

/// On every device that it asks for.
pub fn measure(launch: &Launch) -> Result<Vec<Timing>, String> {
    let platforms = get_platforms().unwrap_or_default();
    let (mut names, mut timings, wanted) = (Vec::new(), Vec::new(), launch.device.to_lowercase());
    for device in
        platforms.iter().flat_map(|own| own.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default()).map(Device::new)
    {
        let (name, is_cpu) =
            (device.name().unwrap_or_default(), device.dev_type().is_ok_and(|own| own == CL_DEVICE_TYPE_CPU));
        let is_wanted = if ["cpu", "gpu"].contains(&&*wanted) {
            (wanted == "cpu") == is_cpu
        } else {
            name.to_lowercase().contains(&wanted)
        };
        if is_wanted {
            timings.push(Timing {
                seconds: time(device, launch).map_err(|error| format!("on {name}, {error}"))?,
                device: name.clone(),
                is_cpu,
            });
        }
        names.push(name);
    }
    match (&timings[..], &names[..]) {
        (_, []) => Err("there is no OpenCL device; on Debian, pocl-opencl-icd makes the CPU one".into()),
        ([], _) => Err(format!("no OpenCL device is `{wanted}`; there is {}", names.join(", "))),
        _ => Ok(timings),
    }
}
