//! The `towline-operator` program.

fn main() -> std::process::ExitCode {
    towline_operator::main()
}
