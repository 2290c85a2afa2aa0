//! `cargo xtask`: set-up, the demo, the tests and the benchmarks.

mod bench;
mod dist;
mod host_tests;
mod lints;
mod screenshots;
mod setup;
mod shell;
mod vmtest;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, anyhow, bail};
use bprof_harness::{Lammps, repository};
use shell::{as_root, cargo, check};

const USAGE: &str = "\
usage: cargo xtask TASK
  setup            install the packages that building and testing need
  demo             profile LAMMPS on two ranks, and print the report
  test             check format and lints, and run every test, and a few again under QEMU
  vmtest [TEST...] run all kernel-dependent tests on Linux 6.1 and 6.12, under QEMU
  bench [NAME...]  measure against the peers, all figures or those named
  dist             make the tarball and the .deb
  dist-test        make them, and profile a job with each and with `cargo install --git`
  screenshots      make the manual's pictures";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first().map(|(task, rest)| (task.as_str(), rest)) {
        Some(("setup", [])) => setup::for_tests(),
        Some(("demo", [])) => demo(),
        Some(("test", [])) => test(),
        Some(("vmtest", [])) => vmtest::run(vmtest::ALL),
        Some(("vmtest", tests)) => {
            vmtest::run(&tests.iter().map(String::as_str).collect::<Vec<_>>())
        }
        Some(("bench", names)) => bench::run(names),
        Some(("dist", [])) => dist::make().map(drop),
        Some(("dist-test", [])) => dist::try_out(),
        Some(("screenshots", [])) => screenshots::make(),
        _ => bail!("{USAGE}"),
    }
}

/// Builds the binary that users run.
fn release_binary() -> Result<PathBuf> {
    check(&mut release_build())?;
    Ok(shell::target_folder().join("release/bpftrace-prof"))
}

fn release_build() -> Command {
    let mut build = cargo();
    build.args(["build", "--locked", "--release", "--features", "bpftrace-prof/static"]);
    build.env("LIBBPF_SYS_LIBRARY_PATH", "/usr/lib/x86_64-linux-gnu");
    build
}

fn demo() -> Result<()> {
    setup::install(&[setup::BUILD, setup::DEMO])?;
    let profiler = release_binary()?;
    let folder = repository().join("target/demo");
    if folder.exists() {
        std::fs::remove_dir_all(&folder)?;
    }
    check(as_root(&profiler).arg("-o").arg(&folder).arg("--").args(Lammps::command(4000)))?;
    for view in
        ["functions --top 10", "stacks --top 2", "tree --rank 0", "categories", "libraries --top 8"]
    {
        println!("\n$ bpftrace-prof report target/demo --view {view}");
        check(
            Command::new(&profiler).arg("report").arg(&folder).arg("--view").args(view.split(' ')),
        )?;
    }
    Ok(())
}

fn test() -> Result<()> {
    setup::install(&[setup::BUILD])?;
    // The other packages mostly wait for the network and the disk, so they come while cargo works.
    std::thread::scope(|scope| {
        let packages = scope.spawn(setup::for_tests);
        let linted = lints::rust();
        packages.join().map_err(|_| anyhow!("the set-up panicked"))?.and(linted)
    })?;
    lints::scripts()?;
    host_tests::run(vmtest::QUICK)?;
    vmtest::run(vmtest::QUICK)
}
