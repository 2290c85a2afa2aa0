//! A call's end and its result are seen without touching its return address.

use std::fs;
use std::process::Command;

use bprof_harness::{build, number, package, run};

use crate::{assert_contains, count, profile};

/// Naming a set `io` gives it that view, in which the results are summed as bytes.
const RESULTS: &str = "name = 'io'
libraries = 'returns'
[[function]]
symbols = 'jumps_to_a_library'
exit = { bytes = 'int result' }
[[function]]
symbols = ['shared_epilogue', 'from_the_stack', 'after_a_loop', 'jumps_within_the_file']
exit = { bytes = 'long result' }";

#[test]
fn results_are_followed_through_epilogues_and_tail_calls() {
    let (profile, program) = (profile(), build("returns", "gcc -O2 returns.c"));
    fs::write(profile.scratch().join("results.toml"), RESULTS).unwrap();
    let sums = profile.launch("--overhead off --probes results.toml", &[&program]).stdout;
    let (io, tree) = (profile.view("io"), profile.view("tree"));
    assert_eq!(sums.lines().count(), 5);
    for (name, sum) in sums.lines().filter_map(|line| line.split_once(' ')) {
        let row = tree.row("name", name);
        assert_eq!([&row["count"], &row["partial"]], [40, 0], "{name}");
        assert_eq!(io.row("call", name)["bytes"].to_string(), sum, "{name}");
        // Each of its 40 calls sleeps for 2 ms after its tail call.
        assert!(!name.starts_with("jumps") || number(row, "sum_s") >= 0.08, "{row}");
    }
    let listed =
        run(profile.command().args(["probes", "--probes", "results.toml", &program])).stdout;
    assert_contains(&listed, &["from_the_stack exit sites jumps", "shared_epilogue exit sites"]);
}

#[test]
fn no_built_in_set_has_a_return_probe() {
    let libraries = [
        "/usr/lib/x86_64-linux-gnu/libc.so.6",
        "/usr/lib/x86_64-linux-gnu/libmpi.so.40",
        "/usr/lib/x86_64-linux-gnu/libmpich.so.12",
        "/usr/lib/x86_64-linux-gnu/libgomp.so.1",
        "/usr/lib/llvm-19/lib/libomp.so.5",
        &package("rocm/lib/libamdhip64.so"),
    ];
    let sets = ["probes", "--probes", "mpi,openmp,gpu,io,locks,memory", "/bin/true"];
    let listed = run(profile().command().args(sets).args(libraries)).succeeded().stdout;
    assert_contains(
        &listed,
        &["MPI_Send exit sites", "GOMP_parallel exit sites", "hipMalloc exit sites"],
    );
    assert!(!listed.contains("return probe"), "{listed}");
}

/// Valgrind translates the code that it reads, and a breakpoint in it would kill the program.
#[test]
fn valgrind_runs_a_program_that_has_a_runtime() {
    let (profile, program) = (profile(), build("constructs", "gcc -O2 -g -fopenmp constructs.c"));
    let command = ["env", "OMP_WAIT_POLICY=passive", "valgrind", "-q", &program, "solve", "0.01"];
    let alone = run(Command::new(command[0]).args(&command[1..])).succeeded().stdout;
    assert_eq!(
        (profile.launch("", &command).stdout.as_str(), alone.as_str()),
        ("ready\n", "ready\n")
    );
    let tree = profile.view("tree");
    assert_contains(&tree.notes, &["is only sampled", "Valgrind"]);
    assert_eq!(count(&tree, "ompt_implicit_task"), 0.0);
}

#[test]
fn a_static_program_that_loads_a_library_is_not_taken_for_valgrind() {
    let program = build("static_with_plugin", "gcc -O2 -static -fopenmp static_with_plugin.c");
    let profile = profile();
    profile.launch("", &[&program]);
    let regions = profile.view("openmp");
    assert_eq!(regions.rows.len(), 1, "{regions:#?}");
    assert_eq!(regions.sum("count", |_| true), 5.0);
    assert!(!profile.view("tree").notes.contains("only sampled"));
}

/// Its own `ret` follows a loop, and would be single-stepped.
#[test]
fn a_launch_sees_a_body_end_in_libgomp_however_deep_its_calls_were() {
    let (profile, program) = (profile(), build("loop_body", "gcc -O2 -fopenmp loop_body.c"));
    let alone: u32 = run(&mut Command::new(&program)).succeeded().stdout.trim().parse().unwrap();
    let launched =
        profile.launch("--overhead off --function loop_body:recurse", &[&program]).stdout;
    assert_eq!(launched.trim().parse(), Ok(alone + 1), "only its entry has a probe");
    let tree = profile.view("tree");
    let counts = ["ompt_implicit_task", "recurse"].map(|name| count(&tree, name));
    assert_eq!((counts, tree.sum("partial", |_| true)), ([40.0, 4000.0], 0.0), "{tree:?}");
    // A thread reaches the closing barrier only when the end of its body is seen.
    assert_eq!(count(&tree, "ompt_sync_region_barrier_implicit"), 40.0);
}
