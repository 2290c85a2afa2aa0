//! The CPU time and memory of other processes.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;
use nix::unistd::Pid;

/// Of all threads of a running process.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    Ok(Duration::from(ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32))?.now()?).as_secs_f64())
}

/// The share of one core that a process uses in the next `seconds`.
pub fn core_percent(pid: u32, seconds: u64) -> Result<f64> {
    let (before, start) = (cpu_seconds(pid)?, Instant::now());
    std::thread::sleep(Duration::from_secs(seconds));
    Ok(100.0 * (cpu_seconds(pid)? - before) / start.elapsed().as_secs_f64())
}

/// Of all children that have been waited for.
pub fn children_cpu_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

/// The seconds that a command takes, and its peak memory in MB.
pub fn cost(command: &mut Command) -> Result<(f64, f64)> {
    let (start, child) =
        (Instant::now(), command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    let mut status = 0;
    // SAFETY: a rusage of zeros is valid, and wait4 writes only to it and the status.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    ensure!(status == 0, "{command:?} failed");
    Ok((start.elapsed().as_secs_f64(), usage.ru_maxrss as f64 / 1e3))
}

/// A process's peak resident memory, and the size of the BPF maps that it holds.
pub fn megabytes(pid: u32) -> Result<f64> {
    let field = |text: &str, name: &str| -> Option<u64> {
        text.lines()
            .find_map(|line| line.strip_prefix(name))?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    let resident = field(&fs::read_to_string(format!("/proc/{pid}/status"))?, "VmHWM:")
        .context("no VmHWM")?
        * 1024;
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo"))?
        .flatten()
        .filter_map(|entry| fs::read_to_string(entry.path()).ok());
    let maps: BTreeMap<_, _> = descriptors
        .filter_map(|info| field(&info, "map_id:").zip(field(&info, "memlock:")))
        .collect();
    Ok((resident + maps.values().sum::<u64>()) as f64 / 1e6)
}
