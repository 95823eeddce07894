//! The `windtunnel` command.

fn main() -> std::process::ExitCode {
    windtunnel::internal::main(&Vec::from_iter(std::env::args_os())).into()
}
