//! Every entry point of the OpenMP runtimes: each wait is waiting, each construct counts once, and
//! the runtime's own threads are not the program's.

mod entry_points;

use std::collections::BTreeSet;
use std::process::Command;

use bprof_harness::{Mpi, NO_FILES, Profile, Running, View, build, number, package, run, text};
use serde_json::json;

use super::lost_events::Overflowing;
use crate::{assert_contains, assert_near, profile};

const CLANG: &str = "clang-19 -O2 -g -fopenmp";
const GCC: &str = "gcc -O2 -g -fopenmp -foffload=disable";
/// Makes a program from gcc run on libomp's GOMP_ layer.
const ON_LIBOMP: &str = "libomp.so.5";
/// libomp takes a region in a helper's task for a nested one.
const NESTING: &str = "OMP_MAX_ACTIVE_LEVELS=2";
const LIBOMP: &str = "/usr/lib/llvm-19/lib/libomp.so.5";

fn libiomp5() -> String {
    package("wheels/intel_openmp/data/lib/libiomp5.so")
}

/// Runs a workload on the runtime `preload`, or its compiler's own, and gives its output.
fn launch(compiler: &str, preload: &str, (name, mode): (&str, &str)) -> (Profile, String) {
    let (profile, program) = (profile(), build(name, &format!("{compiler} {name}.c")));
    let preload = format!("LD_PRELOAD={preload}");
    let command =
        ["env", "OMP_WAIT_POLICY=passive", "OMP_CANCELLATION=true", NESTING, &preload, &program];
    let command = Vec::from_iter(command.into_iter().chain(mode.split_whitespace()));
    let output = profile.launch(&format!("--overhead off {NO_FILES}"), &command).stdout;
    (profile, output)
}

fn counted(compiler: &str, preload: &str, mode: &str) -> (Profile, f64) {
    let (profile, output) = launch(compiler, preload, ("construct_counts", mode));
    (profile, output.trim().parse().unwrap())
}

/// The sum of `key` for a label over all threads, callers and regions.
fn total(tree: &View, key: &str, label: &str) -> f64 {
    tree.sum(key, |row| text(row, "name").split(' ').next() == Some(label))
}

#[test]
fn a_wait_in_any_construct_is_not_work() {
    let libiomp5 = libiomp5();
    for (compiler, preload, mode, count) in [
        (GCC, "", "", 17),
        (CLANG, "", "", 15),
        (CLANG, &libiomp5, "", 15),
        (GCC, ON_LIBOMP, "portable", 11),
    ] {
        let (profile, output) = launch(compiler, preload, ("construct_waits", mode));
        let regions = profile.view("openmp");
        assert_eq!((regions.rows.len(), output.lines().count()), (count, count), "{regions:?}");
        for (name, worked) in output.lines().filter_map(|line| line.split_once(' ')) {
            let row = regions.row("region", name);
            // A wait that is taken for work adds 0.12 s.
            let excess = number(row, "work_s") - worked.parse::<f64>().unwrap();
            assert!(
                (-0.001..0.06).contains(&excess) && row["count"] == 1 && row["estimated"] == false,
                "{compiler} {preload}: {worked} s of work\n{row}"
            );
        }
    }
}

#[test]
fn untied_and_undeferred_tasks_count_once_with_all_their_time() {
    for (compiler, preload) in [(CLANG, ""), (CLANG, &libiomp5()), (GCC, ""), (GCC, ON_LIBOMP)] {
        let (profile, slept) = counted(compiler, preload, "tasks");
        let (tree, stats) = (profile.view("tree"), profile.view("openmp-stats"));
        let counts = ["ompt_task_create", "ompt_explicit_task"].map(|it| total(&tree, "count", it));
        assert_eq!(
            counts,
            [26.0, 26.0],
            "{compiler} {preload}\n{}",
            profile.report("--view tree").stdout
        );
        let execution = stats.row("name", "TASK_execution");
        assert_eq!(execution["count"], 26);
        // Each task sleeps for 0.02 s, and its time also has the tasks that it yields to.
        assert!(
            number(execution, "min") >= 0.02 && number(execution, "total") >= slept,
            "{execution}"
        );
        assert_near(total(&tree, "sum_s", "ompt_explicit_task"), number(execution, "total"), 1e-6);
        assert_near(profile.view("openmp").sum("work_s", |_| true), slept, 0.1);
    }
}

#[test]
fn a_region_that_is_sometimes_serialized_has_one_row() {
    for compiler in [CLANG, "clang-19 -O0 -fopenmp", GCC] {
        let regions = counted(compiler, "", "sometimes").0.view("openmp");
        let row = regions.row("region", "sometimes");
        assert_eq!(json!([regions.rows.len(), row["count"], row["threads"]]), json!([1, 5, 2]));
    }
}

#[track_caller]
fn assert_one_even_team_of_two(profile: &Profile) {
    let regions = profile.view("openmp");
    let threads = number(regions.row("region", "offload_nowait"), "threads");
    assert_eq!((regions.rows.len(), threads), (1, 2.0), "{regions:?}");
    assert_eq!(profile.summary()["label"], "1x2");
    let findings = profile.view("findings");
    assert!(findings.rows.iter().all(|row| row["kind"] != "openmp_imbalance"), "{findings:?}");
    assert!(!regions.notes.contains("only once they had run"), "{}", regions.notes);
}

#[test]
fn a_target_task_on_the_host_is_the_programs_and_libomps_helpers_are_not() {
    for (compiler, preload) in [(GCC, ""), (CLANG, ""), (CLANG, &libiomp5())] {
        let profile = counted(compiler, preload, "nowait").0;
        assert_one_even_team_of_two(&profile);
        let (row, tree) = (profile.view("openmp").rows.remove(0), profile.view("tree"));
        assert!(
            row["count"] == 3 && row["estimated"] == false && number(&row, "work_s") >= 0.6,
            "{row}"
        );
        let labels =
            ["ompt_task_create", "ompt_explicit_task", "ompt_parallel", "ompt_implicit_task"];
        assert_eq!(labels.map(|label| total(&tree, "count", label)), [3.0, 3.0, 3.0, 6.0]);
        // The main thread and the helpers that stand in for it do as much as the worker.
        let efficiency = profile.view("efficiency");
        assert!(number(efficiency.row("metric", "load_balance"), "value") > 0.7, "{efficiency:?}");
    }
}

#[test]
fn libomps_helpers_are_known_after_an_attach_and_without_probes() {
    let program = build("construct_counts", &format!("{CLANG} construct_counts.c"));
    let (attached, sampled) = (profile(), profile());
    let mut target = Running::start(Command::new("env").args([NESTING, &program, "late"]));
    target.wait_for("ready");
    attached.attach(&format!("-d 1 {NO_FILES}"), target.pid()).finish().succeeded();
    drop(target);
    sampled.launch(&format!("--probes none {NO_FILES}"), &["env", NESTING, &program, "nowait"]);
    for profile in [&attached, &sampled] {
        assert_one_even_team_of_two(profile);
        assert_eq!(profile.summary()["threads"], 2);
    }
    assert_contains(&sampled.view("categories").notes, &["the OpenMP runtime started for itself"]);
}

#[test]
fn teams_within_target_count_once() {
    for compiler in [GCC, CLANG] {
        let profile = counted(compiler, "", "teams").0;
        let (tree, stats) = (profile.view("tree"), profile.view("openmp-stats"));
        let labels = ["ompt_teams", "ompt_parallel", "ompt_implicit_task"];
        assert_eq!(
            labels.map(|label| total(&tree, "count", label)),
            [3.0, 6.0, 12.0],
            "{compiler}"
        );
        let names = ["OMP_TEAMS", "OMP_PARALLEL", "OMP_NESTED_PARALLEL"];
        assert_eq!(names.map(|name| number(stats.row("name", name), "total")), [3.0, 6.0, 0.0]);
    }
}

#[test]
fn a_region_between_gomp_parallel_start_and_its_end_is_measured() {
    for preload in ["", ON_LIBOMP] {
        let (profile, slept) = counted(GCC, preload, "split");
        let (regions, tree) = (profile.view("openmp"), profile.view("tree"));
        let row = regions.row("region", "split");
        assert_eq!(json!([row["count"], row["threads"], row["estimated"]]), json!([3, 2, false]));
        assert_near(number(row, "work_s"), slept, 0.06);
        assert_eq!(total(&tree, "count", "ompt_sync_region_barrier_implicit"), 6.0);
    }
}

#[test]
fn the_workers_of_nested_teams_that_look_alike_are_not_swapped() {
    for (compiler, preload, regions) in [(CLANG, "", 3), (CLANG, &libiomp5(), 3), (GCC, "", 2)] {
        let profile = counted(compiler, preload, "nesting").0;
        let (rows, mut teams) = (profile.view("tree").rows, 0);
        for (index, inner) in rows.iter().enumerate() {
            if text(inner, "name").starts_with("ompt_parallel")
                && inner["name"] != "ompt_parallel [nesting]"
            {
                let below = rows[index + 1..].iter();
                let below = below.take_while(|row| number(row, "depth") > number(inner, "depth"));
                let marks = below.filter(|row| {
                    ["ompt_taskyield", "ompt_mutex_critical"].contains(&text(row, "name"))
                });
                let kinds: BTreeSet<_> = marks.clone().map(|row| text(row, "name")).collect();
                let count: f64 = marks.map(|row| number(row, "count")).sum();
                assert_eq!(
                    (kinds.len(), count),
                    (1, 100.0),
                    "{compiler} {preload}\n{}",
                    profile.report("--view tree").stdout
                );
                teams += 1;
            }
        }
        assert_eq!(teams, 2 * regions);
        assert!(!profile.view("openmp").notes.contains("wrong one of several teams"));
    }
}

#[test]
fn a_runtime_is_known_by_what_it_exports() {
    for name in ["libnvomp.so", "libvendor-threads.so"] {
        let folder = profile();
        let copy = folder.scratch().join(name);
        run(Command::new("cp").arg(LIBOMP).arg(&copy)).succeeded();
        let regions = counted(CLANG, copy.to_str().unwrap(), "sometimes").0.view("openmp");
        let row = regions.row("region", "sometimes");
        assert_eq!(json!([row["count"], row["estimated"]]), json!([5, false]), "{name}");
    }
}

#[test]
fn on_a_stand_in_for_crays_runtime_regions_are_counted_and_their_time_is_estimated() {
    let runtime = build("libcraymp.so", "gcc -O2 -shared -fPIC -DRUNTIME cray_stand_in.c");
    let (profile, program) =
        (profile(), build("cray", &format!("gcc -O2 -g cray_stand_in.c {runtime}")));
    profile.launch(NO_FILES, &[program]);
    let regions = profile.view("openmp");
    let row = regions.row("region", "solve");
    assert_eq!(json!([regions.rows.len(), row["count"], row["estimated"]]), json!([1, 3, true]));
    assert!(number(row, "work_s") > 0.5, "{row}");
}

#[test]
fn a_run_that_lost_events_is_estimated_and_later_ones_are_exact() {
    let program = build("construct_counts", &format!("{GCC} construct_counts.c"));
    let mut job = Overflowing::of("--overhead off", &[&program, "overflow"]);
    job.lose_events();
    job.profiler.send("\n");
    let profile = job.finish();
    let (regions, tree) = (profile.view("openmp"), profile.view("tree"));
    assert_eq!(regions.row("region", "overflow")["estimated"], true);
    let row = regions.row("region", "uneven");
    assert_eq!(json!([row["count"], row["threads"], row["estimated"]]), json!([5, 2, false]));
    assert!(number(row, "work_s") >= 0.2, "{row}");
    let rows = tree.rows.iter().skip_while(|row| row["name"] != "ompt_parallel [uneven]");
    let loops = rows.filter(|row| row["name"] == "ompt_work_loop");
    assert_eq!(
        Vec::from_iter(loops.map(|row| json!([row["depth"], row["count"]]))),
        [json!([3, 5]), json!([3, 5])]
    );
}

#[test]
fn each_mpi_world_has_its_own_rows() {
    let program = Mpi::Mpich.build("constructs", "mpicc -O2 -g -fopenmp -DWITH_MPI constructs.c");
    let [one, two] =
        [1, 2].map(|ranks| Mpi::Mpich.command(ranks, &[&program, "solve", "0.02"]).join(" "));
    let profile = profile();
    profile.launch(NO_FILES, &["sh", "-c", &format!("{one}; {two}")]);
    let regions = profile.view("openmp");
    assert_eq!([0, 1].map(|world| number(regions.row("world", world), "count")), [1.0, 2.0]);
    assert_contains(
        &profile.report("--view openmp-stats --per-thread").stdout,
        &["of rank 0 of world 0", "of rank 0 of world 1"],
    );
}
