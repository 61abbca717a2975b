//! The `towline-broker` program.

fn main() -> std::process::ExitCode {
    towline_broker::main()
}
