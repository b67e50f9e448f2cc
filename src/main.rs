//! The `hwmuster` command.

fn main() -> std::process::ExitCode {
    hwmuster::main()
}
