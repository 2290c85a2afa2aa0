//! Builds the workloads and runs the profiler on them, for the tests and the benchmarks.
//!
//! Whatever goes wrong here panics with what a person needs to see, as a test would.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod agent;
pub mod awkward;
mod cgroup;
mod cluster;
pub mod counting_witness;
mod hard_cases;
mod mpi;
mod process;
mod profile;
mod readers;
mod synthetic;
mod terminal;
mod turns;
pub mod witness;
mod workload;

pub use agent::Agent;
pub use cgroup::Cgroup;
pub use cluster::Cluster;
pub use hard_cases::{HARD_CASES, HardCase};
pub use mpi::{Lammps, Mpi, cores};
pub use process::{Finished, Running, command, run, wait_until};
pub use profile::{NO_FILES, Profile, View, frame_names, number, text};
pub use readers::{browse, load_in_hatchet, query_trace};
pub use synthetic::Synthetic;
pub use terminal::Terminal;
pub use turns::alone;
pub use workload::{build, gpu_stand_in, package, packages_folder, repository, workloads_folder};
