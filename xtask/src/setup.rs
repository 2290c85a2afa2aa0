//! The packages that each task needs.

use std::process::Command;

use anyhow::Result;

use crate::shell::{as_root, check, output};

pub const BUILD: &[&str] = &["clang", "gcc", "libelf-dev", "make", "pkg-config", "zlib1g-dev"];
pub const DEMO: &[&str] = &["lammps", "openmpi-bin"];
pub const TEST: &[&str] = &[
    "binutils",
    "bsdutils",
    "clang-19",
    "g++",
    "gdb",
    "gfortran",
    "libmpich-dev",
    "libomp-19-dev",
    "libopenmpi-dev",
    "mpich",
    "python3-mpi4py",
    "python3-pip",
    "unzip",
    "shellcheck",
    "sudo",
    "util-linux",
];
pub const GUEST: &[&str] = &["busybox-static", "cpio", "qemu-system-x86"];
pub const BENCH: &[&str] = &["bpftrace", "gromacs", "linux-perf"];

const INTEL_OPENMP: &str = "intel-openmp==2024.2.1";

/// Installs all that the tests need.
pub fn for_tests() -> Result<()> {
    install(&[BUILD, DEMO, TEST, GUEST])?;
    // Debian does not package Intel's OpenMP runtime, and Intel publishes it on PyPI.
    let runtime = bprof_harness::intel_runtime();
    if let Some(folder) = runtime.parent().filter(|_| !runtime.exists()) {
        std::fs::create_dir_all(folder)?;
        let script = r#"python3 -m pip download --quiet --no-deps "$0" && unzip -qjo ./*.whl '*/lib/libiomp5.so' && rm ./*.whl"#;
        output(Command::new("sh").args(["-c", script, INTEL_OPENMP]).current_dir(folder))?;
    }
    Ok(())
}

/// Installs those of the packages that are missing.
pub fn install(groups: &[&[&str]]) -> Result<()> {
    let is_missing = |package: &&str| {
        let status = output(Command::new("dpkg-query").args([
            "--show",
            "--showformat=${db:Status-Status}",
            package,
        ]));
        !status.is_ok_and(|status| status == "installed")
    };
    let missing: Vec<&str> = groups.concat().into_iter().filter(is_missing).collect();
    if missing.is_empty() {
        return Ok(());
    }
    println!("Installing {}", missing.join(" "));
    update_lists()?;
    let install = [
        "DEBIAN_FRONTEND=noninteractive",
        "apt-get",
        "install",
        "-qq",
        "--no-install-recommends",
        "-o=Dpkg::Use-Pty=0",
    ];
    output(as_root("env").args(install).args(missing)).map(drop)
}

pub fn update_lists() -> Result<()> {
    check(as_root("apt-get").args(["update", "-qq"]))
}
