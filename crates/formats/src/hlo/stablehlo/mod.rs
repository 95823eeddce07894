//! Reads StableHLO by translating it to HLO text. `docs/stablehlo.md` says what is read and refused.
//!
//! `syntax` turns the text into a tree. `program` writes out its calls and manual regions, `partition`
//! gives each value the shape that one device holds, and `write` prints the result for the HLO reader.

mod axes;
mod partition;
mod program;
mod shardings;
mod syntax;
mod write;

use windtunnel_base::{Diagnostic, Result};
use windtunnel_graph::Graph;

use super::{COMPILE_ADVICE, Options, lower};
use program::Program;

/// Bytecode starts with `ML`, the byte 0xEF and `R`, and 0xEF alone is no UTF-8.
fn is_bytecode(text: &str) -> bool {
    text.starts_with("ML\u{fffd}R") || text.starts_with("ML\u{ef}R")
}

pub fn recognises(text: &str) -> bool {
    let start = super::syntax::after_comments(text);
    let marks = ["module @", "module {", "module attributes", "#loc", "#sdy", "func.func ", "sdy.mesh "];
    let generic_marks = ["\"builtin.module\"", "\"func.func\""];
    marks.iter().chain(&generic_marks).any(|mark| start.starts_with(mark)) || is_bytecode(text)
}

/// The graph's lines, and those of any message, are lines of `text`.
pub fn read(file: &str, text: &str, options: &Options) -> Result<Graph> {
    if is_bytecode(text) {
        let help = format!("write out `jax.jit(f).lower(...).as_text()`; better, {COMPILE_ADVICE}");
        return Err(Diagnostic::new("this is MLIR bytecode, and only text is read").in_file(file).with_help(help));
    }
    let tree = syntax::parse(file, text)?;
    let mut program = Program::of(&tree)?;
    partition::localise(&tree, &mut program)?;
    let hlo = write::hlo(&tree, &program)?;
    drop(program);
    let origin = |line: u32| hlo.origins.get((line as usize).checked_sub(1)?);
    let relocated = |error: Diagnostic| match error.location().and_then(|place| origin(place.line?)) {
        Some(op) => error.at_offset(file, text, op.at),
        None => error,
    };
    let mut module = super::syntax::parse(file, &hlo.text).map_err(relocated)?;
    module.is_translated = true;
    let mut graph = lower::lower(&module, options).map_err(relocated)?;
    let op_lines = graph.ops.values_mut().map(|op| &mut op.line);
    for line in op_lines.chain(graph.caveats.values_mut().map(|caveat| &mut caveat.line)) {
        *line = origin(*line).map_or(0, |op| op.line);
    }
    Ok(graph)
}
