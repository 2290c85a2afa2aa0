//! `--function`, users' probe sets, `probes`, late attaches and `--overhead`.

use std::fs;
use std::process::Command;

use bprof_harness::{HardCase, Running, build, number, run, wait_until};

use crate::{assert_contains, calls, count, family, profile, ready};

fn waiting_for_input() -> Running {
    let mut target = Running::start(Command::new(calls()).arg("late"));
    target.wait_for("ready");
    target
}

#[test]
fn a_pattern_matches_demangled_and_fortran_names_and_indirect_functions() {
    let traced = |pattern: &str, command: &[String]| {
        let profile = profile();
        profile.launch(&format!("--probes none --overhead off --function {pattern}"), command);
        profile.view("tree")
    };
    let cpp = traced(
        "physics::*::run --function _ZN7physics5Relax5apply*",
        &HardCase::named("cpp").command(0.01),
    );
    assert_eq!(
        (
            cpp.sum_named("count", "physics::Solver<double>::run("),
            cpp.sum_named("depth", "physics::Relax::apply(")
        ),
        (1.0, 2.0)
    );
    assert_eq!(
        count(
            &traced("grid::solve", &HardCase::named("fortran_small").command(0.01)),
            "grid::solve"
        ),
        1.0
    );
    // main compares its argument with "deep", then with "too_deep", and then with "huge".
    let [program, ..] = HardCase::named("deep").command(0.0);
    assert_eq!(count(&traced("libc:strcmp", &[program, "huge".into(), "0".into()]), "strcmp"), 3.0);
}

#[test]
fn the_first_call_into_a_library_that_is_loaded_later_is_seen() {
    let plugin = |name: &str| {
        build(
            &format!("{name}.so"),
            &format!("gcc -O2 -shared -fPIC -DNAME={name} -DFRAME_BYTES=200 plugin.c"),
        )
    };
    let profile = profile();
    profile.launch(
        "--probes none --function *_plugin",
        &[family(), "plugins".into(), plugin("first_plugin"), plugin("second_plugin")],
    );
    let tree = profile.view("tree");
    assert_eq!(
        (count(&tree, "first_plugin"), count(&tree, "second_plugin"), tree.notes.as_str()),
        (3.0, 3.0, "")
    );
}

#[test]
fn calls_under_way_at_the_attach_and_at_the_end_are_partial() {
    let (profile, mut target) = (profile(), waiting_for_input());
    let mut profiler =
        profile.attach("--probes none --function calls:blocked --function calls:hot", target.pid());
    target.send("x");
    target.wait_for("patched: 1\nready");
    profiler.signal(libc::SIGINT);
    profiler.finish().succeeded();
    let tree = profile.view("tree");
    let (blocked, hot) = (tree.row("name", "blocked"), tree.row("name", "hot"));
    assert_eq!(
        [&blocked["count"], &blocked["partial"], &hot["count"], &hot["partial"]],
        [2, 2, 7, 0]
    );
    assert!(number(blocked, "sum_s") <= number(&tree.rows[0], "sum_s"));
    assert_contains(&tree.notes, &["Partial calls: 2", "attached to running code"]);
    target.finish().succeeded();
}

#[test]
fn a_call_that_forks_counts_once_though_the_child_gets_its_probes_late() {
    let (profile, mut target) = (profile(), ready(Command::new(calls()).arg("fork")));
    let mut profiler = profile
        .attach("--probes none --function calls:forking --function calls:rare", target.pid());
    wait_until("the child has its probes", || {
        target.send(".");
        profile.report("--view tree").stdout.contains("rare")
    });
    target.finish().succeeded();
    profiler.finish().succeeded();
    let tree = profile.view("tree");
    let forking = tree.row("name", "forking");
    assert_eq!([&forking["count"], &forking["partial"]], [1, 0]);
}

#[test]
fn a_hot_function_is_really_detached_and_a_rare_one_stays_exact() {
    let profile = profile();
    let finished = profile.launch(
        "--probes none --function calls:hot --function calls:rare",
        &[&calls(), "hot", "3"],
    );
    assert_eq!(finished.stdout, "patched: hot 0, rare 1\n");
    assert_eq!(profile.summary()["shed_probes"], serde_json::json!(["hot"]));
    let tree = profile.view("tree");
    assert_eq!((count(&tree, "rare"), &tree.row("name", "rare")["shed_at_s"]), (20.0, &().into()));
    assert!(
        number(tree.row("name", "hot"), "shed_at_s") > 0.0
            && number(&profile.summary(), "probe_cost_s") > 0.05
    );
    assert_contains(&tree.notes, &["hot was shed at"]);
    assert_contains(&finished.stderr, &["hot was shed at", "(estimate)"]);
    assert!(profile.view("functions").sum_named("with_callees_pct", "hot") > 10.0);
}

#[test]
fn a_pattern_that_matches_nothing_suggests_near_names() {
    let (profile, target) = (profile(), waiting_for_input());
    for (pattern, advice) in [
        ("inert_wrok", "matches no function; did you mean inert_work"),
        ("cals:hot", "did you mean calls"),
    ] {
        let attach =
            run(profile.command().args(["-p", &target.pid().to_string(), "--function", pattern]));
        assert_eq!(attach.status.code(), Some(1));
        assert_contains(&attach.stderr, &[pattern, advice]);
    }
    assert_eq!(fs::read_dir(profile.scratch()).unwrap().count(), 0);
    let launch = profile.launch("--function inert_wrok", &[&calls(), "late"]);
    assert_contains(
        &launch.stderr,
        &["Warning: --function inert_wrok matches no function; did you mean inert_work"],
    );
}

#[test]
fn probes_lists_what_would_match_and_a_cold_part_is_no_function() {
    let (profile, program) =
        (profile(), build("exits", "g++ -O2 -fcf-protection -pthread exits.cpp"));
    assert_contains(&run(Command::new("nm").arg(&program)).stdout, &["traced_throw.cold"]);
    let listed = run(profile.command().args([
        "probes",
        &program,
        "--function",
        "traced_t*w*",
        "--function",
        "*leaf",
    ]))
    .succeeded()
    .stdout;
    assert_contains(
        &listed,
        &["function in exits: 2 traced_leaf exit sites traced_throw exit sites"],
    );

    let target = waiting_for_input();
    assert_contains(
        &run(profile.command().args(["probes", "-p", &target.pid().to_string()]))
            .succeeded()
            .stdout,
        &["io in libc.so.6", "pwrite"],
    );
    assert_contains(
        &run(profile.command().arg("probes")).succeeded().stdout,
        &["mpi PMPI_", "locks", "memory"],
    );
}

/// Naming a set `memory` gives it that view, through which the values that were read can be seen.
const OWN_SET: &str = "\u{feff}name = 'memory'\r\n\r\n[[function]]\r\nsymbols = \"hot\"  # one name\r\nentry = { site = 'caller', size = 'long arg0' }\r\n";

#[test]
fn a_users_set_reads_arguments() {
    let profile = profile();
    fs::write(profile.scratch().join("own.toml"), OWN_SET).unwrap();
    profile.launch("--probes own.toml", &[&calls(), "late"]);
    let row = profile.view("memory").row("call", "hot").clone();
    assert_eq!(
        (&row["function"], &row["count"], &row["bytes"]),
        (&"main".into(), &7.into(), &(0..7).sum::<u32>().into())
    );
}

#[test]
fn a_mistake_in_a_set_is_reported_with_its_line() {
    for (right, wrong, message) in [
        ("symbols", "symbol", "line 4: unknown field `symbol`"),
        ("\"hot\"", "hot", "line 4:"),
        ("\"hot\"", "3", "line 4: expected a name or a list of names"),
        ("long arg0", "long argO", "line 5: in \"long argO\", expected arg0 to arg31"),
    ] {
        let profile = profile();
        fs::write(profile.scratch().join("own.toml"), OWN_SET.replace(right, wrong)).unwrap();
        let finished = run(&mut profile.launcher("--probes io,own.toml", &["true"]));
        assert_eq!((finished.status.code(), finished.stderr.lines().count()), (Some(1), 1));
        assert_contains(&finished.stderr, &[&format!("own.toml, {message}")]);
    }
    assert_contains(
        &run(&mut profile().launcher("--probes mip", &["true"])).stderr,
        &["no probe set `mip`", "mpi, openmp, gpu, io"],
    );
}
