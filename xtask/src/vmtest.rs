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
const GUEST_SECONDS: &str = "1800";
const PASSED: &str = "guest tests passed";

/// Filters for the tests that need nothing but their workload, and no particular speed.
pub const ALL: &[&str] = &[
    "harmless::",
    "stacks::huge_frames",
    "stacks::signal_handler",
    "stacks::kernel_frames",
    "selection::an_attach_covers",
    "selection::two_libraries",
    "functions::the_first_call",
    "functions::calls_under_way",
    "functions::a_hot_function",
    "openmp::counts_on_libgomp",
    "libc_sets::io_has",
    "libc_sets::threads_asleep",
];

/// Those that differ most between kernels. Under emulation each start of the profiler takes 10 s.
pub const QUICK: &[&str] = &[
    "harmless::exceptions",
    "harmless::seccomp",
    "harmless::a_bystander",
    "harmless::the_profiler_is_killed_while",
    "stacks::kernel_frames",
    "functions::the_first_call",
];

/// These use the same workloads as the tests that run only in a guest, and compare no sampled times.
const BUILD_FOR_WHOLE_NODE: [&str; 3] =
    ["compare::attaches_of_different", "harmless::a_bystander", "privacy::the_agents_figures"];

/// Runs those tests here, and then in each guest, with the tests of a whole node.
pub fn run(tests: &[&str]) -> Result<()> {
    setup::install(&[setup::BUILD, setup::TEST, setup::GUEST])?;
    let folder = target_folder().join("guests");
    fs::create_dir_all(&folder)?;
    let kernels =
        KERNELS.iter().map(|package| kernel(package, &folder)).collect::<Result<Vec<_>>>()?;
    let initramfs = initramfs(&folder, tests)?;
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

/// Downloads the image that a metapackage stands for, without installing it.
fn kernel(metapackage: &str, folder: &Path) -> Result<PathBuf> {
    let image = folder.join(metapackage);
    if !image.exists() {
        setup::update_lists()?;
        let depends = output(Command::new("apt-cache").args(["depends", metapackage]))?;
        let package = depends
            .lines()
            .find_map(|line| line.trim().strip_prefix("Depends: "))
            .context("no kernel package")?;
        let script = r#"apt-get download -qq "$0" && dpkg-deb --fsys-tarfile "$0"_*.deb | tar xO --wildcards './boot/vmlinuz-*' > draft && rm "$0"_*.deb"#;
        output(Command::new("sh").args(["-c", script, package]).current_dir(folder))?;
        fs::rename(folder.join("draft"), &image)?;
    }
    Ok(image)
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
fn initramfs(folder: &Path, tests: &[&str]) -> Result<PathBuf> {
    let programs = test_programs()?;
    // The guest has no compiler. Running its tests here first builds their workloads.
    let _ = fs::remove_dir_all(workloads_folder());
    check(as_root(&programs[0]).args(tests).args(BUILD_FOR_WHOLE_NODE))?;

    let root = folder.join("root");
    let _ = fs::remove_dir_all(&root);
    fs::create_dir(&root)?;
    let init = include_str!("guest-init.sh")
        .replace("@PROGRAM@", &format!("'{}'", programs[0]))
        .replace("@TESTS@", &tests.join(" "))
        .replace("@PASSED@", PASSED);
    fs::write(root.join("init"), init)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
    let mut pack = Command::new("sh");
    pack.args(["-c", include_str!("pack-guest.sh"), "pack"])
        .arg(workloads_folder())
        .arg(bprof_harness::repository().join("tests/workloads"));
    output(pack.args(&programs).current_dir(&root))?;
    Ok(folder.join("initramfs.cpio"))
}

fn boot(kernel: &Path, initramfs: &Path) -> Result<String> {
    let mut qemu = Command::new("timeout");
    qemu.args([
        GUEST_SECONDS,
        "qemu-system-x86_64",
        "-accel",
        "tcg",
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
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs)
        .stdin(Stdio::null())
        .output()?;
    Ok(String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).replace('\r', ""))
}
