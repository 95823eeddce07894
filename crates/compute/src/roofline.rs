//! A kernel takes its arithmetic or its memory traffic, whichever is longer, after its launch.

use windtunnel_graph::{NumberType, Work};
use windtunnel_machine::Device;

use crate::{ComputeModel, Cost};

pub struct Roofline<'a>(pub &'a Device);

/// The peak rate of matrix products on `number`, and whether the device file bears it out.
///
/// A type that is not listed runs as the nearest one that can hold it. If none can, it gets the
/// slowest rate, which flatters it.
pub fn peak_rate(device: &Device, number: NumberType) -> (f64, bool) {
    use NumberType::*;
    let listed = |number| device.flops.iter().find(|(known, _)| *known == number).map(|(_, rate)| *rate);
    let stand_ins: &[NumberType] = match number {
        F64 | I64 => &[F64],
        F32 | I32 => &[F32, F64],
        Tf32 | I16 => &[Tf32, F32, F64],
        Bf16 | F16 => &[Bf16, F16, Tf32, F32, F64],
        F8 | F4 => &[F8, Bf16, F16, Tf32, F32, F64],
        I8 | I4 => &[I8, Bf16, F16, Tf32, F32, F64],
    };
    // `tf32` is how f32 programs arrive, so a file that lists f32 means it too.
    let own = listed(Some(number)).or(listed(Some(F32)).filter(|_| number == Tf32));
    match own.or(listed(None)).or_else(|| stand_ins.iter().find_map(|&wider| listed(Some(wider)))) {
        Some(rate) => (rate, true),
        None => (device.flops.iter().map(|(_, rate)| *rate).fold(f64::INFINITY, f64::min), false),
    }
}

impl Roofline<'_> {
    /// At the peak rates.
    pub fn matrix_seconds(&self, work: &Work) -> f64 {
        work.matmuls.iter().map(|matmul| matmul.flops as f64 / peak_rate(self.0, matmul.number).0).sum()
    }
}

impl ComputeModel for Roofline<'_> {
    fn kernel(&self, work: &Work) -> Cost {
        let device = self.0;
        if let Some(duration) = work.duration {
            return Cost { arithmetic: duration.seconds(), ..Cost::default() };
        }
        let at_peak = |number, flops: u64| flops as f64 / peak_rate(device, number).0;
        let matrix = self.matrix_seconds(work);
        let vector = work.vector_flops.iter();
        let arithmetic = match device.vector_flops {
            // Separate units work side by side.
            Some(rate) => matrix.max(vector.map(|&(_, flops)| flops as f64 / rate).sum()),
            None => matrix + vector.map(|&(number, flops)| at_peak(number, flops)).sum::<f64>(),
        };
        Cost {
            launch: device.launch_overhead.seconds(),
            arithmetic: arithmetic / device.compute_efficiency / work.efficiency(),
            ..self.copy(work)
        }
    }

    fn copy(&self, work: &Work) -> Cost {
        let bandwidth = self.0.memory_bandwidth * self.0.memory_efficiency;
        let memory =
            work.duration.map_or((work.bytes - work.on_chip_bytes) as f64 / bandwidth, |duration| duration.seconds());
        Cost { memory, ..Cost::default() }
    }
}

#[cfg(test)]
mod tests {
    use windtunnel_base::Picos;
    use windtunnel_graph::Matmul;
    use windtunnel_graph::NumberType::*;

    use super::*;

    fn device() -> Device {
        Device {
            flops: vec![(Some(Bf16), 100e12), (Some(F32), 10e12)],
            vector_flops: None,
            memory: 1,
            memory_bandwidth: 2e12,
            compute_efficiency: 0.5,
            memory_efficiency: 0.5,
            launch_overhead: Picos::from_seconds(0.25),
            chip: None,
            cycle: None,
            cost: None,
        }
    }

    #[test]
    fn a_kernel_takes_the_longer_of_arithmetic_and_memory() {
        let matmuls = vec![Matmul { number: Bf16, batch: 1, m: 1, n: 1, k: 1, flops: 100 * 10u64.pow(12) }];
        let work =
            Work { matmuls, vector_flops: vec![(F32, 5 * 10u64.pow(12))], bytes: 10u64.pow(12), ..Work::default() };
        let seconds = |device: &Device, work: &Work| Roofline(device).kernel(work).seconds(1.0, 1.0);
        assert_eq!(seconds(&device(), &work), 0.25 + (1.0 + 0.5) / 0.5);
        assert_eq!(seconds(&Device { vector_flops: Some(10e12), ..device() }, &work), 0.25 + 1.0 / 0.5);
        let streaming = Work { bytes: 10 * 10u64.pow(12), on_chip_bytes: 10u64.pow(12), ..work.clone() };
        assert_eq!(seconds(&device(), &streaming), 0.25 + 9.0);
        assert_eq!(seconds(&device(), &Work { duration: Some(Picos::from_seconds(7.0)), ..work }), 7.0);
    }

    #[test]
    fn an_unlisted_type_runs_as_one_that_holds_it() {
        let rates = [F8, F16, Tf32, F64].map(|number| peak_rate(&device(), number));
        assert_eq!(rates, [(100e12, true), (100e12, true), (10e12, true), (10e12, false)]);
    }
}
