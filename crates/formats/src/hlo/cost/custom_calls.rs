//! What is known of the libraries and markers that XLA reaches through `custom-call`.

use windtunnel_base::Result;

use super::arithmetic::{Arithmetic, cubed, sort_flops, triangular_solve_flops};
use super::convolution::{Direction, Taps};
use super::traffic::Traffic;
use super::{Chain, products};
use crate::hlo::caveats::Doubt;
use crate::hlo::syntax::values::{json_count, json_flat, json_word};
use crate::hlo::syntax::{Element, InstructionId, Key, Module, Opcode};

/// For each element: the mean's sum, the variance's difference, square and sum, then a scale and a shift.
pub const NORM_FLOPS: u64 = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    /// Passes its operands through.
    Annotation,
    /// Names a buffer without touching it.
    Buffer,
    Chain(Chain),
    /// Moves its operands to its results, with no arithmetic to speak of.
    Move,
    Cublas,
    OtherProduct,
    Convolution(Direction),
    Attention,
    Norm,
    Sort,
    Selection,
    Random,
    /// So many thirds of n³ FLOPs, by the textbook counts for square matrices.
    Factorization(u64),
    TriangularSolve,
    /// Pallas, Triton and everything else.
    Opaque,
}

fn target_of(module: &Module, id: InstructionId) -> Target {
    let name = module.text_of(id, Key::Target);
    let has = |part| name.contains(part);
    match name {
        "Sharding"
        | "SPMDFullToShardShape"
        | "SPMDShardToFullShape"
        | "LayoutConstraint"
        | "annotate_device_placement"
        | "AssumeGatherIndicesInBound"
        | "GatherScatterIndicesBitpacked"
        | "MoveToHost"
        | "MoveToDevice"
        | "Pin"
        | "Unpin" => Target::Annotation,
        _ if name.starts_with("xla.sdy.") => Target::Annotation,
        "AllocateBuffer" | "CreateBuffer" | "ConcatBitcast" => Target::Buffer,
        "AsyncCollectiveStart" => Target::Chain(Chain::Start),
        "AsyncCollectiveDone" => Target::Chain(Chain::Done),
        "X64Combine" | "X64SplitLow" | "X64SplitHigh" | "PadToStatic" | "SliceToDynamic" => Target::Move,
        "__cublas$gemm" | "__cublas$lt$matmul" | "__cublas$lt$matmul$f8" | "__cublas$lt$matmul$mx" => Target::Cublas,
        "__onednn$matmul" | "__cudnn$blockScaledDot" | "__op$block_scaled_dot" => Target::OtherProduct,
        "__cudnn$convBackwardInput" => Target::Convolution(Direction::BackwardInput),
        "__cudnn$convBackwardFilter" => Target::Convolution(Direction::BackwardFilter),
        "__cudnn$convForward" | "__cudnn$convBiasActivationForward" | "__cudnn$convForwardGraph" => {
            Target::Convolution(Direction::Forward)
        }
        _ if name.starts_with("__cudnn$convReorder") || name.ends_with("lu_pivots_to_permutation") => Target::Move,
        _ if name.starts_with("__cudnn$fmha") => Target::Attention,
        _ if name.starts_with("__cudnn$norm") || name.starts_with("__cudnn$batchNorm") => Target::Norm,
        _ if name.starts_with("__cub$DeviceRadixSort") || name.starts_with("xla.gpu.ext.cub_sort") => Target::Sort,
        "TopK" | "__gpu$TopK" | "ApproxTopK" | "PartialReduce" => Target::Selection,
        _ if has("threefry2x32") => Target::Random,
        "Cholesky" | "__cusolver$cholesky" | "CompactWyHelper" => Target::Factorization(1),
        _ if name.starts_with("InvertDiagBlocks") => Target::Factorization(1),
        "LuDecomposition" | "LuDecompositionBlock" => Target::Factorization(2),
        "Qr" | "QrDecompositionBlock" | "ProductOfElementaryHouseholderReflectors" => Target::Factorization(4),
        "Eigh" | "EighTpu" => Target::Factorization(27),
        "__cublas$triangularSolve" => Target::TriangularSolve,
        _ if !["lapack_", "blas_", "cusolver_", "cublas_", "hipsolver_"].into_iter().any(has) => Target::Opaque,
        _ if has("potrf") => Target::Factorization(1),
        _ if has("getrf") => Target::Factorization(2),
        _ if has("geqrf") || has("orgqr") || has("ungqr") => Target::Factorization(4),
        _ if has("syev") || has("heev") => Target::Factorization(27),
        _ if has("gesdd") || has("gesvd") => Target::Factorization(63),
        _ if has("trsm") => Target::TriangularSolve,
        _ => Target::Opaque,
    }
}

pub fn is_annotation(module: &Module, id: InstructionId) -> bool {
    module.opcode(id) == Opcode::CustomCall && target_of(module, id) == Target::Annotation
}

pub fn chain(module: &Module, id: InstructionId) -> Option<Chain> {
    match target_of(module, id) {
        Target::Chain(chain) => Some(chain),
        _ => None,
    }
}

/// Whether an instruction takes no kernel and moves no data.
pub fn is_free(module: &Module, id: InstructionId) -> Result<bool> {
    Ok(match module.opcode(id) {
        Opcode::CustomCall => matches!(target_of(module, id), Target::Annotation | Target::Buffer),
        // The layouts of a transpose may cancel it.
        Opcode::Transpose => {
            let (permutation, operand) = (module.numbers(id, Key::Dimensions)?, module.shape(module.operands(id)[0]));
            let moved =
                module.result(id).minor_to_major.iter().map(|&axis| permutation.get(usize::from(axis)).copied());
            moved.eq(operand.minor_to_major.iter().map(|&axis| Some(axis.into())))
        }
        opcode => opcode.is_free(),
    })
}

pub fn is_product(module: &Module, id: InstructionId) -> bool {
    match module.opcode(id) {
        Opcode::CustomCall => {
            use Target::*;
            matches!(target_of(module, id), Cublas | OtherProduct | Convolution(_) | Attention)
        }
        opcode => matches!(opcode, Opcode::Dot | Opcode::RaggedDot | Opcode::Convolution),
    }
}

/// The name that a Pallas or Triton kernel was given in the user's code.
pub fn kernel_name<'a>(module: &Module<'a>, id: InstructionId) -> Option<&'a str> {
    let config = module.text_of(id, Key::BackendConfig);
    let stated = || json_word(config, "kernel_name").or_else(|| json_word(config, "name"));
    let scope = || module.op_name(id).strip_suffix("/pallas_call")?.rsplit('/').next();
    (module.opcode(id) == Opcode::CustomCall).then(|| stated().or_else(scope))?
}

fn cost_estimate<'a>(module: &Module<'a>, id: InstructionId) -> Option<&'a str> {
    let config = module.text_of(id, Key::BackendConfig);
    json_flat(config, "cost_estimate").or_else(|| json_flat(config, "cost_estimate_json"))
}

pub fn add_arithmetic<'a>(
    module: &Module<'a>,
    id: InstructionId,
    taps: &mut Taps,
    sum: &mut Arithmetic<'a>,
) -> Result<()> {
    module.required(id, Key::Target)?;
    let (name, result) = (module.text_of(id, Key::Target), module.first_array(module.result(id)));
    let first = module.operand_shapes(id).next().unwrap_or(result);
    match target_of(module, id) {
        Target::Annotation | Target::Buffer | Target::Chain(_) | Target::Move => {}
        Target::Cublas => sum.add_matmul(products::cublas(module, id)?),
        Target::OtherProduct => sum.add_matmul(products::from_result(module, id)?),
        Target::Convolution(direction) => sum.add_matmul(taps.convolution(module, id, direction)?),
        Target::Attention => products::add_attention(module, id, sum)?,
        Target::Norm => sum.add_flops(first.element, first.elements * NORM_FLOPS),
        Target::Sort => sum.add_flops(first.element, sort_flops(first)),
        Target::Selection => sum.add_flops(first.element, first.elements),
        Target::Random => sum.add_transcendentals(module.result(id).elements),
        Target::Factorization(thirds) => {
            let matrix = module.operand_shapes(id).find(|shape| shape.rank() > 1).unwrap_or(result);
            sum.add_flops(matrix.element, (cubed(matrix) / 3).saturating_mul(thirds));
            sum.add_doubt(Doubt::RoughCost(name));
        }
        Target::TriangularSolve => {
            // Older BLAS calls pass their flags as scalars before the triangle.
            let triangle = module.operand_shapes(id).find(|shape| shape.rank() > 1).unwrap_or(result);
            sum.add_flops(result.element, triangular_solve_flops(triangle, result));
            sum.add_doubt(Doubt::RoughCost(name));
        }
        Target::Opaque => {
            let estimate = cost_estimate(module, id);
            let count = |key| estimate.and_then(|estimate| json_count(estimate, key)).unwrap_or(0);
            products::of_unknown_shape(module, id, count("flops"))
                .into_iter()
                .for_each(|matmul| sum.add_matmul(matmul));
            sum.add_transcendentals(count("transcendentals"));
            // The TPU compiler makes these kernels of a ragged-dot, and its own estimate is exact.
            if !(name == "tpu_custom_call" && module.name(id).starts_with("ragged-dot")) {
                sum.add_doubt(if estimate.is_some() { Doubt::SelfEstimated(name) } else { Doubt::Opaque(name) });
            }
        }
    }
    Ok(())
}

pub fn traffic(module: &Module, id: InstructionId) -> Traffic {
    let (mut traffic, result) = (Traffic::default(), module.result(id));
    module.operand_shapes(id).for_each(|operand| traffic.add_whole(operand));
    // NVIDIA's libraries return their workspace as a last array of bytes.
    let is_library = ["__cu", "xla.gpu.ext."].iter().any(|prefix| module.text_of(id, Key::Target).starts_with(prefix));
    for (index, part) in module.parts(result).enumerate() {
        let is_bytes = part.rank() == 1 && matches!(part.element, Element::Signed(8) | Element::Unsigned(8));
        if !(is_library && is_bytes && index > 0 && index + 1 == result.members.len()) {
            traffic.add_whole(part);
        }
    }
    let estimate = (target_of(module, id) == Target::Opaque).then(|| cost_estimate(module, id)).flatten();
    match estimate.and_then(|estimate| json_count(estimate, "bytes_accessed")) {
        Some(stated @ 1..) => {
            let off_chip_share = traffic.off_chip as f64 / traffic.counted.max(1) as f64;
            Traffic { counted: stated, off_chip: (stated as f64 * off_chip_share) as u64 }
        }
        _ => traffic,
    }
}
