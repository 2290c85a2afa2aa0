//! The MPI libraries, and LAMMPS.

use std::path::Path;
use std::process::Command;

use crate::{Running, build, command, package, repository};

/// The cores that we may run on.
pub fn cores() -> u32 {
    std::thread::available_parallelism().unwrap().get() as u32
}

/// An MPI library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    /// Debian's Open MPI.
    Open,
    /// Debian's MPICH.
    Mpich,
    /// Open MPI 5, from its makers' wheel. It has only C, like the two below.
    Open5,
    /// MPICH 5, from its makers' wheel.
    Mpich5,
    /// The same MPICH's library with the standard ABI of MPI 5.
    StandardAbi,
}

impl Mpi {
    /// Like [`build`], with the command starting at `mpicc`, `mpicxx` or `mpif90`.
    pub fn build(self, name: &str, command: &str) -> String {
        let (wrapper, rest) = command.split_once(' ').unwrap();
        let compiler = match self {
            Self::Open => format!("{wrapper}.openmpi"),
            Self::Mpich => format!("{wrapper}.mpich"),
            Self::Open5 => package(&format!("openmpi5/bin/{wrapper}")),
            Self::Mpich5 => package(&format!("mpich5/bin/{wrapper}")),
            Self::StandardAbi => package(&format!("mpich5/bin/{wrapper}_abi")),
        };
        build(name, &format!("{compiler} {rest}"))
    }

    /// The same as [`Self::command`], ready to start.
    pub fn job(self, ranks: u32, program: &[&str]) -> Command {
        command(&self.command(ranks, program))
    }

    /// The command line that runs `program` on `ranks` ranks, with no network but loopback.
    pub fn command(self, ranks: u32, program: &[&str]) -> Vec<String> {
        let open = "--allow-run-as-root --oversubscribe --mca btl self,vader --mca pml ob1 --mca oob_tcp_if_include lo";
        let mpich = "-iface lo -genv UCX_TLS self,sm";
        let launcher = match self {
            // The launcher of version 5 cannot keep to loopback.
            Self::Open | Self::Open5 => format!("mpirun.openmpi {open}"),
            Self::Mpich => format!("mpirun.mpich {mpich}"),
            Self::Mpich5 | Self::StandardAbi => {
                format!("{} {mpich} -genv FI_PROVIDER shm", package("mpich5/bin/mpiexec"))
            }
        };
        let ranks = ranks.to_string();
        launcher
            .split(' ')
            .chain(["-n", &ranks])
            .chain(program.iter().copied())
            .map(String::from)
            .collect()
    }
}

/// Debian's LAMMPS on a Lennard-Jones melt.
pub struct Lammps;

impl Lammps {
    /// More steps than anybody waits for.
    pub const ENDLESS: u32 = 10_000_000;

    /// The command line for `steps` steps on two ranks. A thousand take about a second.
    pub fn command(steps: u32) -> Vec<String> {
        let input = Path::join(repository(), "tests/workloads/melt.lmp");
        Mpi::Open.command(
            2,
            &[
                "lmp",
                "-log",
                "none",
                "-var",
                "steps",
                &steps.to_string(),
                "-in",
                input.to_str().unwrap(),
            ],
        )
    }

    /// The same with 32,000 atoms in place of 4,000, as in LAMMPS's own benchmark.
    pub fn large_command(steps: u32) -> Vec<String> {
        [Self::command(steps), ["-var", "cells", "20"].map(String::from).into()].concat()
    }

    /// Starts it for `steps` steps, and waits until it has set them up.
    pub fn start(steps: u32) -> Running {
        Self::start_as(&Self::command(steps))
    }

    /// The same for one of the command lines above.
    pub fn start_as(words: &[String]) -> Running {
        let mut job = Running::start(command(words).args(["-var", "announce", "1"]));
        job.wait_for("Set up.");
        job
    }

    /// The percentage that LAMMPS's own timers give to `section`, such as `Pair`.
    pub fn timer_percent(output: &str, section: &str) -> f64 {
        let line = output
            .lines()
            .find(|line| line.split('|').next().is_some_and(|name| name.trim() == section));
        line.and_then(|line| line.rsplit('|').next()?.trim().parse().ok())
            .unwrap_or_else(|| panic!("no {section} in {output}"))
    }
}
