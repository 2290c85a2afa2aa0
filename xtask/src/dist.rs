//! Makes the packages, and tries them as a user would.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use bprof_harness::{Lammps, Profile, repository};

use crate::shell::{cargo, check, is_root, output, target_folder};
use crate::{release_binary, setup};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// That of RHEL 9 and its rebuilds. `deploy/debian/control` repeats it.
const OLDEST_GLIBC: u32 = 34;
const LIBRARIES_EVERYWHERE: [&str; 4] =
    ["libc.so.6", "libm.so.6", "libgcc_s.so.1", "ld-linux-x86-64.so.2"];

/// Gives the folder that has the tarball and the .deb.
pub fn make() -> Result<PathBuf> {
    setup::install(&[setup::BUILD, setup::DIST])?;
    let binary = release_binary()?;
    ensure_portable(&binary)?;

    let folder = target_folder().join("release-files");
    fs::remove_dir_all(&folder).ok();
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("CRATES"), crates()?)?;
    let mut pack = Command::new("sh");
    pack.arg("xtask/src/pack-release.sh").arg(&binary).arg(VERSION).arg(&folder);
    check(pack.current_dir(repository()))?;
    for entry in fs::read_dir(&folder)? {
        println!("{}", entry?.path().display());
    }
    Ok(folder)
}

/// The crates in the binary, each with its licence.
fn crates() -> Result<String> {
    let tree =
        "tree --locked --package bpftrace-prof --edges normal,no-proc-macro --prefix none --format";
    let tree = output(cargo().args(tree.split(' ')).arg("{p}: {l}"))?;
    // Our own have their path in brackets, and repeats have a star.
    let lines: BTreeSet<_> =
        tree.lines().filter(|line| !line.contains("(/") && !line.ends_with("(*)")).collect();
    Ok(lines.into_iter().flat_map(|line| [line, "\n"]).collect())
}

fn ensure_portable(binary: &Path) -> Result<()> {
    let headers = output(Command::new("objdump").arg("--private-headers").arg(binary))?;
    for line in headers.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if let ["NEEDED", library] = words[..] {
            ensure!(LIBRARIES_EVERYWHERE.contains(&library), "the binary needs {library}");
        }
        // Flag 2 marks a version that only weak symbols have.
        if let [_, "0x00", _, version] = words[..]
            && let Some(minor) = version.strip_prefix("GLIBC_2.")
        {
            ensure!(
                minor.split('.').next().unwrap_or(minor).parse::<u32>()? <= OLDEST_GLIBC,
                "the binary needs {version}; build it on Debian 12 or RHEL 9"
            );
        }
    }
    Ok(())
}

/// Profiles LAMMPS with each package and with `cargo install --git`, all unpacked outside the checkout.
pub fn try_out() -> Result<()> {
    ensure!(is_root(), "this profiles a job; run it as root");
    setup::install(&[setup::DEMO])?;
    let (packages, scratch) = (make()?, tempfile::tempdir()?);
    let (name, place) = (format!("bpftrace-prof-{VERSION}-x86_64-linux"), scratch.path());

    let tarball = packages.join(format!("{name}.tar.gz"));
    check(Command::new("tar").arg("xf").arg(tarball).current_dir(place))?;
    profile_with("The tarball", &place.join(name))?;

    let deb = packages.join(format!("bpftrace-prof_{VERSION}_amd64.deb"));
    check(Command::new("dpkg-deb").arg("--extract").arg(deb).arg(place.join("deb")))?;
    for path in [
        "lib/systemd/system/bpftrace-prof-agent.service",
        "usr/share/bash-completion/completions/bpftrace-prof",
        "usr/share/man/man1/bpftrace-prof.1.gz",
    ] {
        ensure!(place.join("deb").join(path).is_file(), "the .deb lacks {path}");
    }
    profile_with("The .deb", &place.join("deb/usr"))?;

    let url = format!("file://{}", repository().display());
    let mut install = cargo();
    install.args(["install", "--locked", "--git", &url, "bpftrace-prof", "--root", "cargo"]);
    check(install.arg("--target-dir").arg(target_folder()).current_dir(place))?;
    profile_with("cargo install --git, of the last commit,", &place.join("cargo"))
}

fn profile_with(what: &str, prefix: &Path) -> Result<()> {
    let profile = Profile::new(prefix.join("bin/bpftrace-prof"));
    profile.launch("", &Lammps::command(1000));
    let sends = profile.view("mpi").sum("count", |row| row["call"] == "MPI_Send");
    let pairs = profile.view("functions").sum_named("with_callees_pct", "PairLJCut::compute");
    ensure!(sends > 0.0 && pairs > 20.0, "{what} saw {sends} sends and {pairs}% in pair forces");
    ensure!(profile.folder().join("report.html").is_file(), "{what} wrote no report.html");
    println!("{what} profiled LAMMPS: {sends} sends, {pairs:.0}% in pair forces");
    Ok(())
}
