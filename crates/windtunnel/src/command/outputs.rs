//! Writes a command's files, and keeps it from overwriting what it reads.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use windtunnel_base::printable;

use super::Failure;

pub fn check(outputs: &[&PathBuf], words: &[OsString]) -> Result<(), Failure> {
    if let Some(twice) = (1..outputs.len()).find(|&index| outputs[..index].contains(&outputs[index])) {
        return Err(Failure::input(printable(&format!("{} is named for two outputs", outputs[twice].display()))));
    }
    outputs.iter().try_for_each(|path| check_output(path, words))
}

/// Refuses an output that the command line names a second time, which is as an input.
fn check_output(path: &Path, words: &[OsString]) -> Result<(), Failure> {
    let Some(own) = path.canonicalize().ok().filter(|own| own.is_file() || own.is_dir()) else { return Ok(()) };
    let names_it = |word: &String| {
        let value = word.split_once('=').map_or(word.as_str(), |(_, value)| value);
        [word, value].iter().any(|name| Path::new(name).canonicalize().is_ok_and(|other| other == own))
    };
    let words: Vec<String> = words.iter().skip(2).map(|word| word.to_string_lossy().into()).collect();
    let inputs = words.windows(2).filter(|pair| pair[0] != "--to").map(|pair| &pair[1]).chain(words.first());
    match inputs.filter(|word| names_it(word)).count() {
        0 | 1 => Ok(()),
        _ => Err(Failure::input(printable(&format!("{} is an input too; name another output", path.display())))),
    }
}

pub fn write_file(path: &Path, content: &str) -> Result<(), Failure> {
    let failed =
        |error| Failure { status: 1, message: printable(&format!("cannot write {}: {error}", path.display())) };
    windtunnel_base::files::write_atomically(path, content.as_bytes()).map_err(failed)
}
