//! The commands and their flags.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use windtunnel::{Error, Machine, Options, ReadOptions, Workload};
use windtunnel_base::MAX_DEVICES;
use windtunnel_base::units::{parse_bytes, parse_count};

/// Predicts how long a distributed ML or HPC program takes on a machine that you describe.
#[derive(Parser)]
#[command(
    name = "windtunnel",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  windtunnel run step.hlo --machine dgx-h100
  windtunnel collective all-reduce --bytes 256MiB --devices 1024 --machine dgx-h100
  windtunnel machines

Exit status: 0 for a result, 1 for a failed write, 2 for wrong input, 3 for a program that cannot
finish, 130 after Ctrl-C."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON object, in seconds and bytes
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Predict a workload's time on a machine
    #[command(after_help = "\
Examples:
  windtunnel run step.hlo --machine dgx-h100
  windtunnel run dump_folder --machine tpu-v5e --trip-count 40
  windtunnel run step.hlo --machine dgx-h100 --devices 4096 --set fabric.scale_out.bandwidth=100Gb/s")]
    Run {
        #[command(flatten)]
        workload: WorkloadFlags,
        #[command(flatten)]
        machine: MachineFlags,
        /// NAME or KIND=NAME, such as ring or all-to-all=pairwise; `best` to try all; or a schedule
        /// or MSCCL file. Repeatable [default: as the machine's library would choose]
        #[arg(long, value_name = "ALGORITHM", help_heading = "Simulation")]
        algorithm: Vec<String>,
        #[command(flatten)]
        simulation: SimulationFlags,
        /// Operations and collectives to list in the summary, up to 100
        #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(..=100))]
        top: u8,
    },
    /// Count what a workload holds, with no machine
    #[command(after_help = "Examples:\n  windtunnel inspect step.hlo\n  windtunnel inspect dump_folder --json")]
    Inspect {
        #[command(flatten)]
        workload: WorkloadFlags,
    },
    /// Time one collective, or compare algorithms over a range of sizes
    #[command(after_help = "\
Examples:
  windtunnel collective all-reduce --bytes 256MiB --devices 1024 --machine dgx-h100
  windtunnel collective all-gather --bytes 1KiB..1GiB --devices 8 --machine dgx-h100
  windtunnel collective all-reduce --bytes 1KiB..1GiB:4 --devices 64 --machine tpu-v4 \\
      --algorithm ring --algorithm torus --plot compared.svg")]
    Collective(CollectiveFlags),
    /// Time bare flows on a machine's network
    #[command(after_help = "Example:\n  windtunnel traffic flows.csv --machine dgx-h100")]
    Traffic {
        /// A table with the columns src,dst,bytes,start_s
        flows: PathBuf,
        /// Build the machine for this many devices [default: as many as the file names]
        #[arg(long, value_name = "N", value_parser = devices)]
        devices: Option<u32>,
        #[command(flatten)]
        machine: MachineFlags,
        #[command(flatten)]
        network: NetworkFlags,
    },
    /// List the presets, or print one machine with its defaults and the size of its fabrics
    #[command(after_help = "\
Examples:
  windtunnel machines
  windtunnel machines dgx-h100 --set device.flops=2PFLOP/s > mine.toml
  windtunnel machines tpu-v4 --devices 64 --svg fabric.svg")]
    Machines {
        /// A preset or a machine file
        name: Option<String>,
        /// Change a key of the machine. Repeatable
        #[arg(long, value_name = "KEY=VALUE", requires = "name")]
        set: Vec<String>,
        /// Build the machine for this many devices
        #[arg(long, value_name = "N", value_parser = devices, requires = "name")]
        devices: Option<u32>,
        /// Draw its fabrics
        #[arg(long, value_name = "FILE", requires = "name")]
        svg: Option<PathBuf>,
    },
    /// Fit a machine's library to nccl-tests logs, and write it as a machine file
    #[command(
        after_help = "Example:\n  windtunnel calibrate all_reduce.log all_gather.log --machine dgx-h100 --output ours.toml"
    )]
    Calibrate {
        /// The output of nccl-tests, or tables with the columns collective,bytes,devices,measured_s
        #[arg(required = true, value_name = "LOG")]
        logs: Vec<PathBuf>,
        /// The machine file to write
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
        /// The collective, for logs that do not name it
        #[arg(long, value_name = "KIND")]
        kind: Option<String>,
        /// The number of ranks, for logs that do not list them
        #[arg(long, value_name = "N", value_parser = devices)]
        devices: Option<u32>,
        #[command(flatten)]
        machine: MachineFlags,
    },
    /// Write a workload in another format
    #[command(after_help = "Example:\n  windtunnel convert step.hlo --to windtunnel --output step.wtg")]
    Convert {
        #[command(flatten)]
        workload: WorkloadFlags,
        /// The format to write
        #[arg(long, value_name = "FORMAT", value_parser = ["windtunnel"], ignore_case = true)]
        to: String,
        /// The file to write
        #[arg(long, value_name = "PATH")]
        output: PathBuf,
    },
}

#[derive(Args)]
pub struct CollectiveFlags {
    /// all-reduce, all-gather, reduce-scatter, all-to-all, collective-permute, broadcast, reduce,
    /// gather, scatter or barrier
    pub kind: String,
    /// The whole buffer, as in nccl-tests; or FIRST..LAST, doubling, or FIRST..LAST:FACTOR. A barrier needs none
    #[arg(long, value_name = "SIZE", value_parser = sizes)]
    pub bytes: Option<Sizes>,
    /// The members of the group
    #[arg(long, value_name = "N", value_parser = devices)]
    pub devices: u32,
    /// For an uneven all-to-all, how much each member receives, such as 1,1,2,4
    #[arg(long, value_name = "N,N", value_delimiter = ',')]
    pub loads: Option<Vec<u32>>,
    /// Plot time and bus bandwidth against size, as SVG
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,
    #[command(flatten)]
    pub machine: MachineFlags,
    /// A name such as ring; `best`; or a schedule or MSCCL file. Repeat it, or say `all`, to compare
    /// [default: as the machine's library would choose]
    #[arg(long, value_name = "ALGORITHM", help_heading = "Simulation")]
    pub algorithm: Vec<String>,
    #[command(flatten)]
    pub simulation: SimulationFlags,
}

#[derive(Args)]
pub struct WorkloadFlags {
    /// An HLO dump, an --xla_dump_to folder or a Windtunnel graph, gzip or not
    workload: PathBuf,
    /// Stretch a purely data-parallel program to N devices, or state the count for a dump that has none
    #[arg(long, value_name = "N", value_parser = devices, help_heading = "Workload")]
    devices: Option<u32>,
    /// The trip count of one loop, or of all whose count is unknown. Repeatable
    #[arg(long, value_name = "[LOOP=]N", value_parser = trip_count, help_heading = "Workload")]
    trip_count: Vec<(Option<String>, u64)>,
    /// The cost of an opaque kernel: NAME=2ms or NAME=flops:1e12,bytes:64MB. Repeatable
    #[arg(long, value_name = "NAME=COST", value_parser = named, help_heading = "Workload")]
    kernel_cost: Vec<(String, String)>,
    /// The probability of each arm of a branch, such as NAME=0.9,0.1. Repeatable
    #[arg(long, value_name = "NAME=P,P", value_parser = probabilities, help_heading = "Workload")]
    branch: Vec<(String, Vec<f64>)>,
}

impl WorkloadFlags {
    pub fn load(&self) -> Result<Workload, Error> {
        let options = self.devices.into_iter().fold(ReadOptions::default(), ReadOptions::devices);
        let options =
            self.trip_count.iter().fold(options, |options, (name, trips)| options.trip_count(name.as_deref(), *trips));
        let options =
            self.branch.iter().fold(options, |options, (name, probabilities)| options.branch(name, probabilities));
        let options =
            self.kernel_cost.iter().try_fold(options, |options, (name, cost)| options.kernel_cost(name, cost))?;
        Workload::load(&self.workload, &options)
    }
}

#[derive(Args)]
pub struct MachineFlags {
    /// A preset or a machine file; `windtunnel machines` lists the presets
    #[arg(long, value_name = "PRESET|FILE")]
    machine: String,
    /// Change a key of the machine, such as fabric.scale_out.bandwidth=100Gb/s. Repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub fn load_machine(name: &str, settings: &[String]) -> Result<Machine, Error> {
    Machine::load(name, &settings.iter().map(String::as_str).collect::<Vec<_>>())
}

impl MachineFlags {
    pub fn load(&self) -> Result<Machine, Error> {
        load_machine(&self.machine, &self.set)
    }
}

#[derive(Args)]
pub struct NetworkFlags {
    /// `flow` shares links max-min fairly; `analytic` gives each operation the machine to itself
    #[arg(long, value_name = "MODEL", default_value = "flow", help_heading = "Simulation")]
    network: String,
    /// Simulate every device and iteration, with no shortcut; the result is the same
    #[arg(long, help_heading = "Simulation")]
    exhaustive: bool,
}

impl NetworkFlags {
    pub fn options(&self) -> Result<Options, Error> {
        Options::default().exhaustive(self.exhaustive).network(&self.network)
    }
}

#[derive(Args)]
pub struct SimulationFlags {
    #[command(flatten)]
    network: NetworkFlags,
    /// `phases` runs a collective as a whole; `messages` runs each of its transfers
    #[arg(long, value_name = "WAY", default_value = "phases", help_heading = "Simulation")]
    lowering: String,
    /// Force simple, ll128 or ll [default: the fastest]
    #[arg(long, value_name = "NAME", help_heading = "Simulation")]
    protocol: Option<String>,
    /// Pipeline each collective in N pieces [default: as the library would]
    #[arg(long, value_name = "N", help_heading = "Simulation")]
    chunks: Option<u32>,
    /// Ranks on devices: auto, in-order, random, axes:SHAPE:ORDER or a file
    #[arg(long, value_name = "WAY", default_value = "auto", help_heading = "Simulation")]
    placement: String,
    /// Keys the draws of branches and of a random placement
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Simulation")]
    seed: u64,
}

impl SimulationFlags {
    pub fn options(&self) -> Result<Options, Error> {
        let options = self.network.options()?.seed(self.seed).lowering(&self.lowering)?.placement(&self.placement)?;
        let options = self.protocol.iter().try_fold(options, |options, name| options.protocol(name))?;
        self.chunks.into_iter().try_fold(options, Options::chunks)
    }
}

fn devices(text: &str) -> Result<u32, String> {
    let count = u32::try_from(parse_count(text).map_err(|error| error.to_string())?).ok();
    count.filter(|count| (1..=MAX_DEVICES).contains(count)).ok_or(format!("it must lie between 1 and {MAX_DEVICES}"))
}

fn named(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(name, value)| (name.trim().into(), value.into())).ok_or("expected NAME=VALUE".into())
}

fn trip_count(text: &str) -> Result<(Option<String>, u64), String> {
    let (name, count) = text.rsplit_once('=').map_or((None, text), |(name, count)| (Some(name.trim().into()), count));
    Ok((name, parse_count(count).map_err(|error| error.to_string())?))
}

fn probabilities(text: &str) -> Result<(String, Vec<f64>), String> {
    let (name, list) = named(text)?;
    let numbers =
        list.split(',').map(|number| number.trim().parse().map_err(|_| format!("`{number}` is no probability")));
    Ok((name, numbers.collect::<Result<_, _>>()?))
}

#[derive(Clone)]
pub enum Sizes {
    One(u64),
    Range(Vec<u64>),
}

fn sizes(text: &str) -> Result<Sizes, String> {
    let size = |text| parse_bytes(text).map_err(|error| error.to_string());
    let Some((first, rest)) = text.split_once("..") else { return size(text).map(Sizes::One) };
    let (last, factor) = rest.split_once(':').unwrap_or((rest, "2"));
    let (first, last, factor) = (size(first)?, size(last)?, parse_count(factor).map_err(|error| error.to_string())?);
    if first == 0 || last < first || factor < 2 {
        return Err("a range runs upwards from at least 1 byte, by a factor of at least 2".into());
    }
    Ok(Sizes::Range(
        std::iter::successors(Some(first), |size| size.checked_mul(factor)).take_while(|&size| size <= last).collect(),
    ))
}
