//! Runs the sampling, tracing and harmlessness tests on Debian's kernels, under QEMU.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use bprof_harness::workloads_folder;

use crate::setup;
use crate::shell::{as_root, cargo, check, output, target_folder};

/// 6.1 has no uprobe_multi, and 6.12 returns from probes by a system call.
const KERNELS: [&str; 2] = ["linux-image-cloud-amd64", "linux-image-6.12-cloud-amd64"];
const GUEST_SECONDS: &str = "3000";
const PASSED: &str = "guest tests passed";

/// Filters for the tests that need nothing but their workload, and no particular speed.
pub const ALL: &[&str] = &[
    "agent::under_a_filter",
    "awkward::",
    "batch_signals::",
    "debug_information::code_that_is_going",
    "exits::results",
    "faults::probes_outlive",
    "faults::the_target_has_lost",
    "harmless::",
    "io_calls::counters_have",
    "io_calls::every_call",
    "io_calls::io_uring",
    "io_calls::libaio",
    "lost_events::threads",
    "mpi_libraries::open_mpi_6",
    "stalls::a_full_pipe",
    "stacks::huge_frames",
    "stacks::signal_handler",
    "stacks::kernel_frames",
    "selection::an_attach_covers",
    "selection::two_libraries",
    "functions::the_first_call",
    "functions::calls_under_way",
    "functions::a_call_that_forks",
    "functions::a_hot_function",
    "openmp::counts_on_libgomp",
    "libc_sets::io_has",
    "libc_sets::threads_asleep",
];

/// Those that differ most between kernels. Under emulation each start of the profiler takes 10 s.
pub const QUICK: &[&str] = &[
    "awkward::every_kind_on_libgomp",
    "harmless::exceptions",
    "harmless::seccomp",
    "harmless::a_bystander",
    "harmless::the_profiler_is_killed_while",
    "stacks::kernel_frames",
    "functions::the_first_call",
];

/// These use the same workloads as the tests that run only in a guest, and compare no sampled times.
const BUILD_FOR_GUEST_ONLY: [&str; 4] = [
    "compare::attaches_of_different",
    "harmless::a_bystander",
    "privacy::the_agents_figures",
    "stalls::a_full_pipe",
];

/// What the workloads run or load, and `ldd` does not tell of.
/// gdb does not start without Python's encodings.
const ALSO_PACKED: [&str; 3] = [
    "/usr/bin/gdb",
    "/usr/lib/python3.11/encodings",
    "/usr/lib/x86_64-linux-gnu/openmpi/lib/openmpi3",
];

/// Runs those tests here, and then in each guest, with the tests that run only there.
pub fn run(tests: &[&str]) -> Result<()> {
    setup::install(&[setup::BUILD, setup::TEST, setup::GUEST])?;
    let folder = target_folder().join("guests");
    fs::create_dir_all(&folder)?;
    let kernels =
        KERNELS.iter().map(|package| kernel(package, &folder)).collect::<Result<Vec<_>>>()?;
    let initramfs = initramfs(&folder, &kernels, tests)?;
    println!("Booting {} guests under software emulation", kernels.len());
    let logs = std::thread::scope(|scope| {
        let guests: Vec<_> =
            kernels.iter().map(|kernel| scope.spawn(|| boot(kernel, &initramfs))).collect();
        guests
            .into_iter()
            .map(|guest| guest.join().map_err(|_| anyhow!("a guest's thread panicked"))?)
            .collect::<Result<Vec<_>>>()
    })?;
    logs.iter().for_each(|log| println!("{log}"));
    ensure!(logs.iter().all(|log| log.contains(PASSED)), "the tests failed in a guest");
    Ok(())
}

/// Downloads the kernel that a metapackage stands for, without installing it.
///
/// The folder that it gives has `vmlinuz`, and the driver of disks in memory as `brd-RELEASE.ko`.
fn kernel(metapackage: &str, folder: &Path) -> Result<PathBuf> {
    let unpacked = folder.join("kernels").join(metapackage);
    if !unpacked.exists() {
        setup::update_lists()?;
        let depends = output(Command::new("apt-cache").args(["depends", metapackage]))?;
        let package = depends
            .lines()
            .find_map(|line| line.trim().strip_prefix("Depends: "))
            .context("no kernel package")?;
        let draft = tempfile::tempdir_in(folder)?;
        let script = include_str!("unpack-kernel.sh");
        output(Command::new("sh").args(["-c", script, "unpack", package]).current_dir(&draft))?;
        fs::create_dir_all(folder.join("kernels"))?;
        fs::rename(draft.path().join("kernel"), &unpacked)?;
    }
    Ok(unpacked)
}

/// The test program and the profiler.
fn test_programs() -> Result<Vec<String>> {
    let messages = output(cargo().args([
        "test",
        "--locked",
        "--workspace",
        "--no-run",
        "--message-format",
        "json",
    ]))?;
    let executable = |name: &str, is_test: bool| {
        let mut built = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        let artifact = built
            .find(|built| built["target"]["name"] == name && built["profile"]["test"] == is_test);
        artifact
            .and_then(|artifact| artifact["executable"].as_str().map(String::from))
            .with_context(|| format!("cargo built no {name}"))
    };
    Ok(vec![executable("end_to_end", true)?, executable("bpftrace-prof", false)?])
}

/// Packs those, the workloads and their libraries, each at the path that it has here.
fn initramfs(folder: &Path, kernels: &[PathBuf], tests: &[&str]) -> Result<PathBuf> {
    let programs = test_programs()?;
    // The guest has no compiler. Running its tests here first builds their workloads.
    let _ = fs::remove_dir_all(workloads_folder());
    check(as_root(&programs[0]).args(tests).args(BUILD_FOR_GUEST_ONLY))?;

    let root = folder.join("root");
    let _ = fs::remove_dir_all(&root);
    fs::create_dir(&root)?;
    let init = include_str!("guest-init.sh")
        .replace("@PROGRAM@", &format!("'{}'", programs[0]))
        .replace("@TESTS@", &tests.join(" "))
        .replace("@PASSED@", PASSED);
    fs::write(root.join("init"), init)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
    for kernel in kernels {
        output(
            Command::new("sh").args(["-c", r#"cp "$0"/*.ko ."#]).arg(kernel).current_dir(&root),
        )?;
    }
    let mut pack = Command::new("sh");
    pack.args(["-c", include_str!("pack-guest.sh"), "pack"])
        .arg(workloads_folder())
        .arg(bprof_harness::repository().join("tests/workloads"));
    output(pack.args(ALSO_PACKED).args(&programs).current_dir(&root))?;
    Ok(folder.join("initramfs.cpio"))
}

fn boot(kernel: &Path, initramfs: &Path) -> Result<String> {
    let mut qemu = Command::new("timeout");
    qemu.args([
        GUEST_SECONDS,
        "qemu-system-x86_64",
        "-accel",
        // With a thread for each CPU, QEMU can run a stale translation of code that another CPU has
        // patched. Attaching a tracepoint patches the kernel, which then panics with "Oops: int3".
        "tcg,thread=single",
        "-m",
        "2048",
        "-display",
        "none",
        "-serial",
        "stdio",
    ]);
    qemu.args([
        "-smp",
        "3",
        "-nic",
        "none",
        "-no-reboot",
        "-append",
        "console=ttyS0 quiet panic=-1 mitigations=off maxcpus=1 bprof.guest",
    ]);
    let ended = qemu
        .arg("-kernel")
        .arg(kernel.join("vmlinuz"))
        .arg("-initrd")
        .arg(initramfs)
        .stdin(Stdio::null())
        .output()?;
    Ok(String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).replace('\r', ""))
}
