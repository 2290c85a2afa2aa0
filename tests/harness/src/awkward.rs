//! Builds `tests/workloads/awkward`, a program whose arguments choose what awkward things it does.

use crate::{Mpi, build};

/// What the program is linked with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    /// Only the C library.
    None,
    /// The C library and LeakSanitizer.
    LeakSanitizer,
    /// GCC's OpenMP.
    Libgomp,
    /// LLVM's OpenMP.
    Libomp,
    /// An MPI library, on one rank and with no launcher.
    Mpi(Mpi),
}

/// The sources that every build has.
const STEPS: [&str; 9] = [
    "backtraces",
    "children",
    "coroutines",
    "inherited",
    "loading",
    "main",
    "supervision",
    "unwinding",
    "waits",
];

impl Runtime {
    /// The path of the program.
    pub fn program(self) -> String {
        let library = |name: &str, compiler: &str, source: &str| {
            build(name, &format!("{compiler} -O2 -shared -fPIC awkward/{source}"))
        };
        let arguments = format!(
            r#"-O2 -pthread -rdynamic -DPLUGIN="{}" -DLIBGOMP_PLUGIN="{}" -DLIBOMP_PLUGIN="{}" {} {}"#,
            library("plugin.so", "g++", "plugin.cpp"),
            library("gcc_region.so", "gcc -fopenmp", "region_plugin.c"),
            library("clang_region.so", "clang-19 -fopenmp", "region_plugin.c"),
            STEPS.map(|name| format!("awkward/{name}.c")).join(" "),
            library("libfibers.so", "gcc", "fibers.c"),
        );
        let compiler = match self {
            Self::None => "gcc awkward/no_runtime.c",
            Self::LeakSanitizer => "gcc -fsanitize=leak awkward/no_runtime.c",
            Self::Libgomp => "gcc -fopenmp awkward/openmp.c",
            Self::Libomp => "clang-19 -fopenmp awkward/openmp.c",
            Self::Mpi(mpi) => {
                return mpi.build("awkward", &format!("mpicc awkward/mpi.c {arguments}"));
            }
        };
        build("awkward", &format!("{compiler} {arguments}"))
    }

    /// The variables that keep it off the network, and from needing other programs.
    pub fn environment(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Mpi(Mpi::Open) => &[
                ("OMPI_MCA_ess_singleton_isolated", "1"),
                ("OMPI_MCA_btl", "self"),
                ("OMPI_MCA_pml", "ob1"),
                ("OMPI_MCA_osc", "sm"),
                ("OMPI_MCA_oob_tcp_if_include", "lo"),
                ("OMPI_MCA_mpi_warn_on_fork", "0"),
            ],
            Self::Mpi(Mpi::Mpich) => &[("UCX_TLS", "self")],
            _ => &[],
        }
    }

    /// The call tree's name for the call that the program makes for each character of its first line of input.
    pub fn short_call(self) -> &'static str {
        match self {
            Self::None | Self::LeakSanitizer => "pwrite",
            Self::Libgomp | Self::Libomp => "ompt_mutex_critical",
            Self::Mpi(_) => "MPI_Comm_rank",
        }
    }

    /// The call tree's name for the call that the program makes once it is ready, and after each step.
    pub fn end_of_step(self) -> &'static str {
        match self {
            Self::None | Self::LeakSanitizer => "fdatasync",
            Self::Libgomp | Self::Libomp => "ompt_mutex_test_lock",
            Self::Mpi(_) => "MPI_Barrier",
        }
    }
}
