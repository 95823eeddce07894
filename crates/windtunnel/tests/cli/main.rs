//! The command line, driven as a user would.

mod calibrate;
mod commands;
mod manual;
mod traffic;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_windtunnel");

/// 1 TFLOP/s, 1 TB/s, and one switch with links of 1 GB/s and 1 us.
const IDEAL: &str = "[device]\nflops = '1 TFLOP/s'\nmemory = '1 GB'\nmemory_bandwidth = '1 TB/s'
[[fabric]]\nname = 'net'\ntopology = 'switch'\nbandwidth = '1 GB/s'\nlatency = '1 us'\n";

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_folder(&entry.path(), &to.join(entry.file_name())),
            false => drop(std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

/// A scratch folder with the examples and `ideal.toml`.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        copy_folder(&repository().join("examples"), &desk.path("examples"));
        desk.write("ideal.toml", IDEAL);
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// `line` is split at spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(line.split_whitespace()).current_dir(self.0.path());
        command
    }

    fn text(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} --json"))).unwrap()
    }

    fn seconds(&self, line: &str) -> f64 {
        self.json(line)["time_s"].as_f64().unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, status: i32, words: &[&str]) {
        let output = self.command(line).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(status), &[][..]), "{line}: {message}");
        assert!(words.iter().all(|word| message.contains(word)), "{line}: expected {words:?} in {message}");
    }
}

fn codes(result: &Value) -> Vec<&str> {
    result["warnings"].as_array().unwrap().iter().map(|warning| warning["code"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_near(got: f64, want: f64, share: f64) {
    assert!((got - want).abs() <= share * want.abs(), "{got} against {want}");
}
