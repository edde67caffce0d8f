use std::process::ExitCode;

fn main() -> ExitCode {
    memglean::run()
}
