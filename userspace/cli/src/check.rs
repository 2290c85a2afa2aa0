//! `bpftrace-prof check`.

use std::io::Write;
use std::process::ExitCode;

/// Fails if profiling is impossible here.
pub fn run() -> anyhow::Result<ExitCode> {
    let capabilities = bprof_capture::capabilities();
    let mut output = std::io::stdout().lock();
    for capability in &capabilities {
        match &capability.problem {
            None => writeln!(output, "yes  {}", capability.name)?,
            Some(problem) => writeln!(output, "no   {}: {problem}", capability.name)?,
        }
    }
    let usable =
        capabilities.iter().all(|capability| !capability.required || capability.problem.is_none());
    writeln!(
        output,
        "\n{}",
        if usable {
            "Profiling works here."
        } else {
            "Profiling does not work here as things are."
        }
    )?;
    Ok(if usable { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
