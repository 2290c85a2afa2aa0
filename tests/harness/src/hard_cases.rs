//! Programs whose stacks are hard to walk, and the stack that each has by construction.

use crate::build;

/// A workload that spends its time under one known chain of calls.
pub struct HardCase {
    /// What makes it hard.
    pub name: &'static str,
    compiler: &'static str,
    mode: &'static str,
    /// Parts of the names of functions that are on that stack, outermost first.
    pub chain: &'static [&'static str],
    /// Whether the stack fits in a copy.
    pub fits_copy: bool,
}

impl HardCase {
    /// The command line that runs it for about this much CPU time.
    pub fn command(&self, seconds: f64) -> [String; 3] {
        [build("hard", self.compiler), self.mode.into(), seconds.to_string()]
    }

    /// The case of this name.
    pub fn named(name: &str) -> &'static Self {
        HARD_CASES.iter().find(|case| case.name == name).unwrap()
    }
}

const C: &str = "gcc -O2 -g -fomit-frame-pointer -fno-builtin -pthread stacks.c";
const FORTRAN: &str = "gfortran -O2 -g -fstack-arrays -fno-inline stacks.f90";

const fn case(
    name: &'static str,
    compiler: &'static str,
    mode: &'static str,
    chain: &'static [&'static str],
) -> HardCase {
    HardCase { name, compiler, mode, chain, fits_copy: true }
}

/// All of them.
pub const HARD_CASES: [HardCase; 18] = [
    case("deep", C, "deep", &["_start", "main", "recurse", "recurse", "leaf"]),
    HardCase {
        fits_copy: false,
        ..case("huge_frames", C, "huge", &["main", "fixed_megabytes", "variable_megabytes", "leaf"])
    },
    case("signal_handler", C, "signal", &["main", "interrupted", "on_signal", "leaf"]),
    HardCase {
        fits_copy: false,
        ..case("signal_stack", C, "altstack", &["main", "interrupted", "on_signal", "leaf"])
    },
    case("libc_callback", C, "callback", &["main", "sort_numbers", "qsort"]),
    case("vdso", C, "vdso", &["main", "read_clock", "clock_gettime"]),
    case("plt", C, "plt", &["main", "call_library"]),
    case("kernel", C, "kernel", &["main", "read_zeros", "read", "do_syscall_64"]),
    case("thread", C, "thread", &["clone", "thread_main", "leaf"]),
    case("realigned", C, "realigned", &["main", "realigned", "leaf"]),
    case("assembly_without_rules", C, "assembly", &["main", "bare_assembly", "leaf"]),
    case(
        "static",
        "gcc -O2 -fno-builtin -static -pthread stacks.c",
        "callback",
        &["_start", "main", "sort_numbers", "qsort"],
    ),
    case(
        "stripped",
        "gcc -O2 -s -pie -pthread stacks.c",
        "deep",
        &["hard+0x", "__libc_start_main", "hard+0x"],
    ),
    case(
        "not_pie",
        "clang -O2 -fno-pic -no-pie -pthread stacks.c",
        "deep",
        &["main", "recurse", "leaf"],
    ),
    case(
        "no_unwind_tables",
        "gcc -O2 -fno-asynchronous-unwind-tables -pthread stacks.c",
        "deep",
        &["main", "recurse", "leaf"],
    ),
    case(
        "cpp",
        "g++ -O2 -g stacks.cpp",
        "-",
        &["main", "physics::Solver<double>::run", "physics::Relax::apply"],
    ),
    HardCase {
        fits_copy: false,
        ..case("fortran", FORTRAN, "large", &["main", "grid::solve", "grid::relax"])
    },
    case("fortran_small", FORTRAN, "small", &["main", "grid::solve", "grid::relax"]),
];
