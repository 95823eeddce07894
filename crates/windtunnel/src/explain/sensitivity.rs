//! What each resource of a machine is worth to a workload, by running again with more of it.

use windtunnel_base::keys::Resolved;

use crate::subject::Subject;
use crate::{Error, Machine, Options, Workload, parallel};

/// The speed-ups from doubling and from halving, by key. Only the first `levels` fabrics are in use.
pub(super) fn measure(
    workload: &Workload,
    machine: &Machine,
    levels: usize,
    time_s: f64,
    options: &Options,
) -> Result<[Vec<(String, f64)>; 2], Error> {
    let (resolved, fabrics) = (&machine.description.resolved, &machine.description.fabrics[..levels]);
    let is_there = |key: &String| !matches!(resolved.get(key), None | Some(Resolved::Quantity { number: 0.0, .. }));
    let mut doubled = Vec::from(["device.flops", "device.vector_flops", "device.memory_bandwidth"].map(String::from));
    let mut halved = vec!["device.launch_overhead".to_owned()];
    doubled.retain(is_there);
    halved.retain(is_there);
    for fabric in fabrics {
        let key = |name: &str| format!("fabric.{}.{name}", fabric.name);
        doubled.extend(Some(key("bandwidth")).filter(is_there));
        let has_others =
            ["terminal_bandwidth", "global_bandwidth", "reduction_rate", "links"].map(key).iter().any(is_there);
        doubled.extend(has_others.then(|| key("bandwidths")));
        halved.push(key("latencies"));
    }
    let settings: Vec<_> =
        doubled.iter().map(|key| format!("{key}*=2")).chain(halved.iter().map(|key| format!("{key}*=0.5"))).collect();
    let speedup = |setting: &String, options: &Options| {
        let machine = machine.with(std::slice::from_ref(setting))?;
        let changed_s = Subject::of(workload, &machine, options)?.simulate(None, &machine, options)?.time.seconds();
        Ok(if changed_s > 0.0 { time_s / changed_s } else { 1.0 })
    };
    let mut speedups = parallel::map(&settings, None, &options.for_a_rerun(), speedup)?.into_iter();
    Ok([doubled, halved].map(|keys| keys.into_iter().zip(&mut speedups).collect()))
}
