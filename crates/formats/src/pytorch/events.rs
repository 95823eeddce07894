//! The parts of a trace's JSON that a replay needs.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trace<'a> {
    #[serde(borrow)]
    pub trace_events: Vec<Event<'a>>,
    #[serde(default)]
    pub distributed_info: Distributed,
    #[serde(default)]
    pub base_time_nanoseconds: f64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Distributed {
    pub rank: u32,
    pub world_size: u32,
    pub pg_config: Value,
}

/// Times are in microseconds.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event<'a> {
    #[serde(borrow)]
    pub ph: Cow<'a, str>,
    #[serde(borrow)]
    pub cat: Cow<'a, str>,
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    pub tid: Value,
    pub ts: Option<f64>,
    pub dur: Option<f64>,
    pub args: Option<Box<Arguments>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Arguments {
    pub correlation: Option<i64>,
    pub device: Value,
    pub stream: Value,
    pub wait_on_stream: Option<i64>,
    pub wait_on_cuda_event_record_corr_id: Option<i64>,
    #[serde(rename = "Collective name")]
    pub collective: Option<String>,
    #[serde(rename = "In msg nelems")]
    pub elements_in: Option<i64>,
    #[serde(rename = "Out msg nelems")]
    pub elements_out: Option<i64>,
    pub dtype: Option<String>,
    #[serde(rename = "Group size")]
    pub group_size: Option<i64>,
    #[serde(rename = "Process Group Name")]
    pub group_name: Option<Value>,
    #[serde(rename = "Process Group Ranks")]
    pub group_ranks: Option<Value>,
    #[serde(rename = "Global rank start")]
    pub first_rank: Option<i64>,
    #[serde(rename = "Global rank stride")]
    pub rank_stride: Option<i64>,
    #[serde(rename = "Src Rank")]
    pub source: Option<i64>,
    #[serde(rename = "Dst Rank")]
    pub destination: Option<i64>,
    #[serde(rename = "Input Dims", alias = "Input dims")]
    pub input_shapes: Option<Value>,
    #[serde(rename = "Input type")]
    pub input_types: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Kernel,
    Copy,
    /// A call into CUDA or HIP.
    Runtime,
    /// An operator or a named range on the host.
    Host,
    /// What a stream or the host waited for, if the profiler was told to record that.
    Sync,
    Other,
}

impl Event<'_> {
    pub fn category(&self) -> Category {
        let is = |names: &[&str]| names.iter().any(|name| self.cat.eq_ignore_ascii_case(name));
        match () {
            () if self.ph != "X" || self.ts.is_none() => Category::Other,
            () if is(&["cpu_op", "user_annotation", "operator"]) => Category::Host,
            () if is(&["cuda_runtime", "cuda_driver", "runtime"]) => Category::Runtime,
            () if is(&["kernel"]) => Category::Kernel,
            () if is(&["gpu_memcpy", "gpu_memset", "memcpy", "memset"]) => Category::Copy,
            () if is(&["cuda_sync"]) => Category::Sync,
            () => Category::Other,
        }
    }

    pub fn start(&self) -> f64 {
        self.ts.unwrap_or(0.0)
    }

    pub fn end(&self) -> f64 {
        self.start() + self.dur.unwrap_or(0.0).max(0.0)
    }

    pub fn correlation(&self) -> Option<i64> {
        self.args.as_ref()?.correlation
    }

    pub fn encloses(&self, inner: &Self) -> bool {
        self.tid == inner.tid && self.start() <= inner.start() && inner.start() <= self.end()
    }
}
