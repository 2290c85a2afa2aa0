//! OpenMP on libomp, libgomp and libiomp5: counts, trees, regions and statistics.

use std::process::Command;

use bprof_harness::{Mpi, Profile, Running, View, build, frame_names, number, package, run, text};
use serde_json::{Value, json};

use crate::{assert_contains, assert_near, marked_line, profile};

const CLANG: &str = "clang-19 -O2 -g -fopenmp constructs.c";
const GCC: &str = "gcc -O2 -g -fopenmp constructs.c";

/// The count of a label over all threads, callers and regions.
fn count(tree: &View, label: &str) -> f64 {
    tree.sum("count", |row| text(row, "name").split(' ').next() == Some(label))
}

/// Runs a mode of the workload with `variables` set, and every probe left in place.
fn launch(compiler: &str, variables: &[&str], mode: &[&str]) -> (Profile, String) {
    let (profile, program) = (profile(), build("constructs", compiler));
    let output =
        profile.launch("--overhead off", &[&["env"], variables, &[&program], mode].concat()).stdout;
    (profile, output)
}

#[test]
fn counts_on_libomp_equal_an_ompt_tools() {
    let (profile, witness) = launch(
        &format!("{CLANG} -rdynamic -Wno-missing-field-initializers ompt_witness.c"),
        &[],
        &["all"],
    );
    let tree = profile.view("tree");
    assert_eq!(witness.lines().count(), 14);
    for (label, witnessed) in witness.lines().filter_map(|line| line.split_once(' ')) {
        assert!(
            witnessed != "0" && count(&tree, label).to_string() == witnessed,
            "{label} {witnessed}\n{}",
            profile.report("--view tree").stdout
        );
    }
}

/// `loops` is how many of the workload's three kinds of loop call the runtime.
#[track_caller]
fn assert_counts_fixed_by_the_workload(profile: &Profile, loops: u32) {
    let tree = profile.view("tree");
    let per_round = [
        ("ompt_parallel", 6),
        ("ompt_implicit_task", 11),
        ("ompt_work_loop", 2 * loops),
        ("ompt_work_sections", 2),
        ("ompt_work_single_executor", 2),
        ("ompt_work_single_other", 2),
        ("ompt_mutex_critical", 2),
        ("ompt_mutex_lock", 2),
        ("ompt_task_create", 6),
        ("ompt_explicit_task", 10),
        ("ompt_sync_region_taskwait", 1),
        ("ompt_work_taskloop", 1),
    ];
    for (label, expected) in per_round {
        assert_eq!(
            count(&tree, label),
            f64::from(5 * expected),
            "{label}\n{}",
            profile.report("--view tree").stdout
        );
    }
    let regions = profile.view("openmp");
    for (region, count, threads) in [
        ("worksharing", 5, 2),
        ("tasking", 5, 2),
        ("nesting", 5, 2),
        ("inner", 10, 2),
        ("serialized", 5, 1),
    ] {
        let row = regions.row("region", region);
        assert_eq!(
            json!([row["count"], row["threads"], row["estimated"]]),
            json!([count, threads, false]),
            "{region}"
        );
    }
    assert_eq!(
        regions.row("region", "worksharing")["line"],
        marked_line(include_str!("../workloads/constructs.c"), "worksharing")
    );
}

#[test]
fn counts_on_libgomp() {
    assert_counts_fixed_by_the_workload(&launch(GCC, &[], &["all"]).0, 2);
}

#[test]
fn counts_of_a_gcc_program_on_libomp() {
    assert_counts_fixed_by_the_workload(&launch(GCC, &["LD_PRELOAD=libomp.so.5"], &["all"]).0, 2);
}

#[test]
fn counts_on_libiomp5() {
    let (profile, _) = launch(
        CLANG,
        &[&format!("LD_PRELOAD={}", package("wheels/intel_openmp/data/lib/libiomp5.so"))],
        &["all"],
    );
    assert_counts_fixed_by_the_workload(&profile, 3);
}

#[test]
fn teams_and_fortran() {
    for compiler in [CLANG, GCC] {
        let tree = launch(compiler, &[], &["teams"]).0.view("tree");
        assert_eq!(
            [count(&tree, "ompt_teams"), count(&tree, "ompt_implicit_task")],
            [1.0, 2.0],
            "{compiler}"
        );
    }
    let profile = profile();
    profile.launch(
        "--overhead off",
        &[build("constructs", "gfortran -O2 -g -fopenmp constructs.f90")],
    );
    let tree = profile.view("tree");
    assert_eq!([count(&tree, "ompt_work_loop"), count(&tree, "ompt_mutex_critical")], [14.0, 70.0]);
    assert_eq!(profile.view("openmp").row("region", "field::smooth")["count"], 7);
}

#[test]
fn a_planted_imbalance_shows_whether_threads_spin_or_sleep() {
    for compiler in [CLANG, GCC] {
        for policy in ["OMP_WAIT_POLICY=active", "OMP_WAIT_POLICY=passive"] {
            let rows =
                launch(compiler, &[policy], &["imbalanced"]).0.view("openmp --per-thread").rows;
            assert_eq!(
                rows.iter().map(|row| row["thread"].clone()).collect::<Vec<_>>(),
                [Value::Null, 0.into(), 1.into()]
            );
            assert_near(number(&rows[0], "load_balance"), 2.0 / 3.0, 0.05);
            assert_near(number(&rows[2], "wait_s"), 1.0, 0.2);
        }
    }
}

#[track_caller]
fn assert_workers_stacks_are_under_solve(profile: &Profile, flags: &str) {
    let stacks = profile.view(&format!("stacks {flags}"));
    let in_kernel = |row: &Value| frame_names(row).contains(&"kernel");
    let under_solve = |row: &Value| {
        frame_names(row).iter().filter(|name| ["main", "solve", "kernel"].contains(name)).count()
            == 3
    };
    let (all, placed) = (stacks.sum("samples", in_kernel), stacks.sum("samples", under_solve));
    assert!(
        all > 20.0 && placed >= 0.9 * all,
        "{}",
        profile.report(&format!("--view stacks {flags}")).stdout
    );
}

#[test]
fn a_workers_calls_and_stacks_hang_under_the_thread_that_forked_it_inside_mpi_ranks() {
    let (profile, program) = (
        profile(),
        Mpi::Mpich.build("constructs", "mpicc -O2 -g -fopenmp -DWITH_MPI constructs.c"),
    );
    profile.launch(
        "--probes mpi,openmp --function constructs:solve",
        &Mpi::Mpich.command(2, &[&program, "solve", "0.3"]),
    );
    let tree = profile.view("tree --rank 1");
    let rows: Vec<_> = tree
        .rows
        .iter()
        .skip_while(|row| row["name"] != "solve")
        .map(|row| format!("{} {} {}", row["thread"] != 0, row["depth"], text(row, "name")))
        .collect();
    let expected = [
        "false 1 solve",
        "false 2 ompt_parallel [solve]",
        "false 3 ompt_implicit_task",
        "false 4 MPI_Barrier",
        "false 4 ompt_sync_region_barrier_implicit",
        "true 3 ompt_implicit_task",
        "true 4 ompt_sync_region_barrier_implicit",
        "false 1 MPI_Finalize",
    ];
    assert_eq!(rows, expected);
    let worker = tree.rows.iter().find(|row| row["thread"] != 0).unwrap();
    assert_workers_stacks_are_under_solve(
        &profile,
        &format!("--rank 1 --thread {}", worker["thread"]),
    );
}

#[test]
fn regions_are_found_after_a_late_attach() {
    // In the second case no region starts or ends while we watch.
    for (compiler, seconds) in [(CLANG, "0.05"), (GCC, "100")] {
        let profile = profile();
        let mut target =
            Running::start(Command::new(build("constructs", compiler)).args(["late", seconds]));
        target.wait_for("ready");
        profile.attach("-d 1.5", target.pid()).finish().succeeded();
        let row = profile.view("openmp").row("region", "solve").clone();
        assert_eq!(
            (&row["threads"], row["count"].is_null()),
            (&2.into(), seconds == "100"),
            "{row}"
        );
        assert!(number(&row, "time_s") > 1.0 && number(&row, "work_s") > 1.0, "{row}");
        assert_workers_stacks_are_under_solve(&profile, "--thread 1");
    }
}

#[test]
fn a_body_that_is_found_only_when_it_runs_has_its_first_run_estimated() {
    let (profile, _) = launch(&format!("{GCC} -DHIDDEN_BODY"), &[], &["hidden", "0.3"]);
    let regions = profile.view("openmp");
    let row = regions.row("region", "hidden");
    assert_eq!(json!([row["count"], row["threads"], row["estimated"]]), json!([3, 2, true]));
    // Two threads burn 0.3 s of CPU time in each of three runs, and a busy machine only adds to that.
    assert!(number(row, "work_s") > 1.6, "{row}");
    assert_contains(&regions.notes, &["only once they had run: 1", "estimated from samples"]);
}

#[test]
fn tiny_regions_are_shed_and_then_estimated() {
    bprof_harness::alone();
    // How often a region can run depends on how soon the machine wakes a thread, hence the low limit.
    let profile = profile();
    run(profile
        .launcher("-F 999 --overhead 0.3%", &[&build("constructs", GCC), "tiny", "2"])
        .env("OMP_WAIT_POLICY", "passive"))
    .succeeded();
    assert_contains(
        &profile.summary()["shed_probes"].to_string(),
        &["the region at constructs+0x"],
    );
    let regions = profile.view("openmp --per-thread");
    assert_eq!(
        (&regions.rows[0]["region"], &regions.rows[0]["estimated"]),
        (&"tiny".into(), &true.into())
    );
    assert!(
        number(&regions.rows[1], "work_s") > 1.5 * number(&regions.rows[2], "work_s")
            && number(&regions.rows[2], "wait_s") > 0.5
    );
    assert_contains(&regions.notes, &["was shed", "estimated from samples"]);
}

#[test]
fn statistics_have_totals_over_threads_and_say_what_cannot_be_seen() {
    let (profile, _) = launch(GCC, &[], &["imbalanced"]);
    let stats = profile.view("openmp-stats");
    let (work, total) = (stats.row("name", "OMP_work"), stats.row("name", "Total_OMP_work"));
    assert_eq!(
        json!([work["count"], total["count"], stats.row("name", "OMP_PARALLEL")["total"]]),
        json!([10, 2, 5.0])
    );
    for (key, seconds) in [("min", 0.5), ("max", 1.5), ("sd", 0.5), ("total", 2.0)] {
        assert_near(number(total, key), seconds, 0.2);
    }
    assert_contains(text(stats.row("name", "OMP_FOR_static"), "reason"), &["gcc"]);
    assert!(stats.row("name", "OMP_FOR_static")["total"].is_null());
    let shown = profile.report("--view openmp-stats --per-thread").succeeded().stdout;
    assert_contains(
        &shown,
        &[
            "Thread 1 Timer, SampleCount, Min, Mean, Max, Total, SD",
            "Aggregate for all threads",
            "Counter, ThreadCount,",
        ],
    );
    assert!(shown.contains("\nOMP_PARALLEL             ,   1.00   ,   5.00   ,   5.00   ,   5.00   ,   5.00   ,   0.00   \n"), "{shown}");

    let stats = launch(CLANG, &[], &["all"]).0.view("openmp-stats");
    let totals =
        ["OMP_FOR_static", "OMP_FOR_dynamic", "OMP_NESTED_PARALLEL", "OMP_MASTER", "REDUCE_nowait"]
            .map(|name| number(stats.row("name", name), "total"));
    assert_eq!(totals, [10.0, 20.0, 10.0, 5.0, 10.0]);
}
