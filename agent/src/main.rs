//! The `towline-agent` program.

fn main() -> std::process::ExitCode {
    towline_agent::main()
}
