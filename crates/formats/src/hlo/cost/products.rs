//! Matrix products: `dot`, cuBLAS and fused attention.

use smallvec::SmallVec;
use windtunnel_base::Result;
use windtunnel_graph::{Matmul, NumberType, Pattern};

use super::arithmetic::Arithmetic;
use crate::hlo::caveats::Doubt;
use crate::hlo::syntax::values::{json_count, json_flat, json_from, json_numbers, json_word};
use crate::hlo::syntax::{Element, InstructionId, Key, Module, Opcode, Shape};

type Dimensions = SmallVec<[u64; 4]>;

pub fn two_operands<'m>(module: &'m Module, id: InstructionId) -> Result<[&'m Shape; 2]> {
    match *module.operands(id) {
        [left, right, ..] => Ok([module.shape(left), module.shape(right)]),
        _ => Err(module.error(id, "a product takes two operands")),
    }
}

/// The type at whose rate the hardware multiplies `operands`, given the precision that `id` asks for.
pub fn number_of(module: &Module, id: InstructionId, operands: [&Shape; 2]) -> NumberType {
    let [left, right] = operands.map(|operand| operand.element.number());
    let wider = if right.bits() > left.bits() { right } else { left };
    if wider != NumberType::F32 {
        return wider;
    }
    let config = if module.opcode(id) == Opcode::CustomCall { module.text_of(id, Key::BackendConfig) } else { "" };
    let precision = module.attribute(id, Key::OperandPrecision).or_else(|| json_flat(config, "operand_precision"));
    let algorithm = module.attribute(id, Key::Algorithm).or_else(|| json_word(config, "algorithm"));
    let algorithm = algorithm.unwrap_or("").to_ascii_lowercase();
    match algorithm.split_once("dot_").map(|split| split.1) {
        Some("bf16_bf16_f32" | "bf16_bf16_bf16") => NumberType::Bf16,
        Some("f16_f16_f32" | "f16_f16_f16") => NumberType::F16,
        Some("tf32_tf32_f32" | "bf16_bf16_f32_x3") => NumberType::Tf32,
        Some(_) => NumberType::F32,
        None if precision.is_some_and(|given| given.contains("highest") || given.contains("HIGHEST")) => {
            NumberType::F32
        }
        None => NumberType::Tf32,
    }
}

/// A `dot` or a `ragged-dot`. Each row of a ragged product meets one group, so the groups add no work.
pub fn dot(module: &Module, id: InstructionId) -> Result<Matmul> {
    let list = |key| module.numbers(id, key);
    let batch = [list(Key::LeftBatch)?, list(Key::RightBatch)?];
    let contracting = [list(Key::LeftContracting)?, list(Key::RightContracting)?];
    let matmul = product(module, id, batch, contracting, &list(Key::RightGroup)?)?;
    let (made, result) = (matmul.batch.saturating_mul(matmul.m).saturating_mul(matmul.n), module.result(id));
    // The result of a start may be bound later.
    if module.opcode(id) == Opcode::Dot && !result.is_tuple() && made != result.elements {
        let message = format!("its dimensions give {made} elements, but its shape has {}", result.elements);
        return Err(module.error(id, message));
    }
    Ok(matmul)
}

pub fn cublas(module: &Module, id: InstructionId) -> Result<Matmul> {
    let numbers = json_flat(module.text_of(id, Key::BackendConfig), "dot_dimension_numbers");
    let numbers = numbers.ok_or_else(|| module.error(id, "its backend_config has no `dot_dimension_numbers`"))?;
    let list = |key| json_numbers(numbers, key);
    let batch = ["lhs_batch_dimensions", "rhs_batch_dimensions"].map(list);
    product(module, id, batch, ["lhs_contracting_dimensions", "rhs_contracting_dimensions"].map(list), &[])
}

fn product(
    module: &Module,
    id: InstructionId,
    batch: [Dimensions; 2],
    contracting: [Dimensions; 2],
    right_groups: &[u64],
) -> Result<Matmul> {
    let operands = two_operands(module, id)?;
    // The sizes of the batch and contracting dimensions, and the product of the free ones.
    let split = |side: usize, groups: &[u64]| -> Result<(Dimensions, Dimensions, u64)> {
        let mut free: SmallVec<[Option<u64>; 8]> = operands[side].dimensions.iter().copied().map(Some).collect();
        let mut take = |dimensions: &[u64]| -> Result<Dimensions> {
            let size_of = |&dimension: &u64| {
                free.get_mut(dimension as usize).and_then(Option::take).ok_or_else(|| {
                    let side = ["left", "right"][side];
                    module.error(id, format!("dimension {dimension} of its {side} operand is absent or named twice"))
                })
            };
            dimensions.iter().map(size_of).collect()
        };
        let (batch, contracting, _) = (take(&batch[side])?, take(&contracting[side])?, take(groups)?);
        Ok((batch, contracting, free.into_iter().flatten().product()))
    };
    let ((batch, depth, m), (right_batch, right_depth, n)) = (split(0, &[])?, split(1, right_groups)?);
    for (role, left, right) in [("batch", &batch, &right_batch), ("contracting", &depth, &right_depth)] {
        if left != right {
            return Err(module.error(id, format!("its operands' {role} dimensions differ: {left:?} and {right:?}")));
        }
    }
    Ok(Matmul::dense(number_of(module, id, operands), batch.iter().product(), [m, n, depth.iter().product()]))
}

/// A library's product whose operands' dimensions are not described, but whose result is `[..., m, n]`.
pub fn from_result(module: &Module, id: InstructionId) -> Result<Matmul> {
    let (operands, result) = (two_operands(module, id)?, module.first_array(module.result(id)));
    let n = result.dimensions.last().map_or(1, |&n| n.max(1));
    let m = (result.elements / n).max(1);
    Ok(Matmul::dense(number_of(module, id, operands), 1, [m, n, operands[0].elements / m]))
}

/// FLOPs that a user or a kernel states, taken as one square product of the largest operand's type.
pub fn of_unknown_shape(module: &Module, id: InstructionId, flops: u64) -> Option<Matmul> {
    let arrays = module.operand_shapes(id).chain([module.result(id)]).map(|shape| module.first_array(shape));
    let rank = |shape: &&Shape| (matches!(shape.element, Element::Float(_)), shape.elements, u64::MAX - shape.bytes);
    let largest = arrays.max_by_key(rank).filter(|_| flops > 0)?;
    let side = (flops as f64 / 2.0).cbrt().round().max(1.0) as u64;
    let square = Matmul::dense(number_of(module, id, [largest; 2]), 1, [side, side, flops.div_ceil(2 * side * side)]);
    Some(Matmul { flops, ..square })
}

/// The TPU compiler writes a product that is ragged along its depth as a dense one for every group,
/// and skips the steps that a mask puts outside the group. The result has one matrix for each group.
pub fn groups_skipped_by_mask(module: &Module, fusion: InstructionId) -> Option<u64> {
    if module.text_of(fusion, Key::Kind) != "kOutput" {
        return None;
    }
    let mode = json_word(module.text_of(fusion, Key::BackendConfig), "iteration_skipper_mode")?;
    match *module.result(fusion).dimensions {
        [groups @ (1..), _, _] if mode.ends_with("GROUP_STARTS") => Some(groups),
        _ => None,
    }
}

/// cuDNN's flash attention: two products forward, and five backward, which computes the scores again.
pub fn add_attention<'a>(module: &Module<'a>, id: InstructionId, sum: &mut Arithmetic<'a>) -> Result<()> {
    let (target, config) = (module.text_of(id, Key::Target), module.text_of(id, Key::BackendConfig));
    let scores = json_numbers(json_from(config, "intermediate_tensor_shape").unwrap_or(""), "dimensions");
    let (&[batch @ (1..), heads @ (1..), queries @ (1..), keys @ (1..)], &[query, key, value, ..]) =
        (&scores[..], module.operands(id))
    else {
        return Err(module.error(id, "attention needs three operands and an `intermediate_tensor_shape` of rank 4"));
    };
    let [query, key, value] = [query, key, value].map(|operand| module.shape(operand));
    let batch = batch.saturating_mul(heads);
    let depth = query.elements / batch.saturating_mul(queries);
    if depth == 0 || !query.elements.is_multiple_of(depth) {
        return Err(module.error(id, "its query does not fit its `intermediate_tensor_shape`"));
    }
    let value_depth = (depth as f64 * value.elements as f64 / key.elements.max(1) as f64).round() as u64;
    let mask = json_word(config, "mask_type").unwrap_or("");
    let is_causal = mask.contains("CAUSAL") || json_word(config, "is_causal_mask") == Some("true");
    let window = json_count(config, "sliding_window_length").filter(|&length| length > 0);
    let pairs = match window.or(is_causal.then_some(keys)) {
        // Query i sees the last `reach` keys up to key i.
        Some(reach) => {
            let (reach, rising) = (reach.min(keys), reach.min(keys).min(queries));
            (rising.saturating_mul(rising + 1) / 2).saturating_add((queries - rising).saturating_mul(reach))
        }
        None => queries.saturating_mul(keys),
    };
    let forward = [([queries, keys, depth], depth), ([queries, value_depth, keys], value_depth)];
    let backward = [
        forward[0],
        ([queries, keys, value_depth], value_depth),
        ([keys, value_depth, queries], value_depth),
        ([queries, depth, keys], depth),
        ([keys, depth, queries], depth),
    ];
    let (pattern, products) = match target.contains("Backward") {
        true => (Pattern::AttentionBackward, &backward[..]),
        false => (Pattern::Attention, &forward[..]),
    };
    let product = |&(sizes, depth): &([u64; 3], u64)| {
        let flops = [batch, pairs, depth].into_iter().fold(2, u64::saturating_mul);
        Matmul { flops, ..Matmul::dense(number_of(module, id, [query, key]), batch, sizes) }
    };
    sum.add_attention(pattern, products.iter().map(product));
    sum.add_transcendentals(batch.saturating_mul(pairs));
    if mask.contains("PADDING") {
        sum.add_doubt(Doubt::UpperBound(target));
    }
    Ok(())
}
