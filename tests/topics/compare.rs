//! Scaling studies.

use std::process::Command;

use bprof_harness::{Mpi, Profile, Running, alone, build, number, run, text};

use crate::{assert_contains, assert_near, family, faults, profile};

/// Checks each efficiency in the text of two runs against the times beside it, and gives their number.
fn efficiencies_that_follow(table: &str, ideal: f64) -> usize {
    let seconds = |value: &str, unit| {
        let power = ["s", "ms", "µs"].iter().position(|&known| known == unit)?;
        Some(value.parse::<f64>().ok()? / 1000f64.powi(power as i32))
    };
    let rows = table.lines().filter_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
        [first, first_unit, _, second, second_unit, _, efficiency, ..] => Some((
            seconds(first, first_unit)?,
            seconds(second, second_unit)?,
            efficiency.parse().ok()?,
        )),
        _ => None,
    });
    // Each figure is rounded to three digits.
    rows.map(|(first, second, shown)| {
        assert_near(shown, first / second / ideal, 0.005 + 0.011 * shown)
    })
    .count()
}

#[test]
fn a_study_tells_shared_work_from_repeated_work() {
    alone();
    let [first, threads, ranks] = [(1, 1), (1, 2), (2, 1)].map(|(ranks, threads)| {
        let (profile, command) = (profile(), Mpi::Mpich.command(ranks, &[&faults(), "mpi-study"]));
        run(profile.launcher("-F 999", &command).env("OMP_NUM_THREADS", threads.to_string()))
            .succeeded();
        profile
    });
    let compare = |view| first.compare(&[&threads, &ranks], view);
    let (functions, regions, weak) =
        (compare("functions"), compare("openmp"), compare("functions --weak"));
    for (index, label) in [(1, "1x2"), (2, "2x1")] {
        for (name, efficiency) in [("shared_work", 1.0), ("repeated_work", 0.5)] {
            let body = format!("{name}._omp_fn.0");
            let side = &functions.row("name", &*body)["runs"][index];
            assert_eq!(side["label"], label);
            assert_near(number(side, "efficiency"), efficiency, 0.08);
            assert_near(
                number(&weak.row("name", &*body)["runs"][index], "efficiency"),
                2.0 * efficiency,
                0.16,
            );
            // A region's time is by the wall clock, which a busy host stretches.
            let sides = &regions.row("region", name)["runs"];
            let speedup = number(&sides[0], "wall_s") / number(&sides[index], "wall_s");
            assert_near(number(&sides[index], "efficiency"), speedup / 2.0, 1e-6);
            assert!(
                speedup / 2.0 < 1.5 * efficiency && speedup / 2.0 > 0.25 * efficiency,
                "{sides}"
            );
            let hottest = functions
                .rows
                .iter()
                .find(|row| row["function"] == *body && row["loop_depth"] == 2)
                .unwrap();
            let side = &hottest["runs"][index];
            assert_near(
                number(side, "potential_speedup_pct"),
                number(side, "coverage_pct") * (1.0 - efficiency),
                5.0,
            );
        }
        let bins = compare("bins");
        let binned = |range: &[&str]| -> f64 {
            let rows = bins
                .rows
                .iter()
                .filter(|row| row["of"] == "functions" && row["by"] == "efficiency");
            rows.filter(|row| range.iter().any(|start| text(row, "bin").starts_with(start)))
                .map(|row| number(&row["runs"][index], "coverage_pct"))
                .sum()
        };
        assert_near(binned(&[""]), 100.0, 1e-6);
        assert_near(binned(&["40%", "50%"]), 48.0, 12.0);
        // The planted work gives 0.75, and a second rank's start takes more away on a slow machine.
        assert_near(number(&compare("scaling").rows[index], "computation_scaling"), 0.65, 0.25);
    }
    assert!(!functions.notes.contains("comparable"), "{}", functions.notes);
    let shown = |flags: &[&str]| {
        run(first.command().arg("compare").args([first.folder(), ranks.folder()]).args(flags))
            .succeeded()
            .stdout
    };
    let table = shown(&[]);
    let headings =
        "Ideal speed-up: 2.00 in 2x1 1x1 2x1 CPU per CPU CPU per CPU Gain thread % thread % Eff. %";
    assert_contains(&table, &[headings, "Loop 2 - faults.c:", "1 in 1x1, 2 in 2x1"]);
    assert!(efficiencies_that_follow(&table, 2.0) >= 4, "{table}");
    let table = shown(&["--view", "openmp", "--weak"]);
    assert_contains(
        &table,
        &["Ideal speed-up: 1.00 in 2x1", "Elapsed Run Elapsed Run Gain per rank"],
    );
    assert_eq!(efficiencies_that_follow(&table, 1.0), 2, "{table}");
    assert_contains(&shown(&["--view", "scaling"]), &["Threads Elapsed Speed-up", "Mean useful"]);
    let whole = compare("scaling").rows;
    for (key, part, all) in [
        ("parallel_efficiency", "useful_s", "time_s"),
        ("load_balance", "useful_s", "most_useful_s"),
        ("communication_efficiency", "most_useful_s", "time_s"),
    ] {
        assert_near(number(&whole[2], key), number(&whole[2], part) / number(&whole[2], all), 0.01);
    }
    assert_contains(
        &shown(&["--format", "csv"]),
        &[",1x1 coverage_pct,", ",2x1 potential_speedup_pct,"],
    );
}

#[test]
fn rows_are_matched_across_a_recompile_that_moves_lines_and_changes_libraries() {
    let record = |profile: &Profile, program: &str| _ = profile.launch("-F 999", &[program]);
    let (before, after) = (profile(), profile());
    record(&before, &build("loops", "gcc -O2 -g loops.c"));
    let source = format!("\n\n\n{}", include_str!("../workloads/loops.c"));
    std::fs::write(after.scratch().join("loops.c"), source).unwrap();
    let mut compiler = Command::new("gcc");
    compiler.args(["-O3", "-g", "loops.c", "-o", "tuned", "-Wl,--no-as-needed", "-lm", "-I"]);
    run(compiler
        .arg(bprof_harness::repository().join("tests/workloads"))
        .current_dir(after.scratch()))
    .succeeded();
    record(&after, "./tuned");

    let functions = before.compare(&[&after], "functions");
    for (function, depth) in [("nest", 3), ("recurrence", 1), ("interpret", 2)] {
        let row = functions
            .rows
            .iter()
            .find(|row| row["function"] == function && row["loop_depth"] == depth)
            .unwrap();
        assert_eq!(number(&row["runs"][1], "first_line"), number(row, "first_line") + 3.0, "{row}");
        let speedup = number(&row["runs"][0], "time_s") / number(&row["runs"][1], "time_s");
        assert_near(number(&row["runs"][1], "efficiency"), speedup, 1e-6);
    }
    // These have loops with work of their own around inner loops.
    let mut command = before.command();
    let table =
        run(command.arg("compare").args([before.folder(), after.folder()])).succeeded().stdout;
    assert!(efficiencies_that_follow(&table, 1.0) >= 6, "{table}");
    assert_contains(
        &functions.notes,
        &["their programs differ (loops in 1x1 #1, tuned in 1x1 #2)"],
    );
    let libraries = before.compare(&[&after], "libraries");
    let loaded = |name| {
        let row = libraries.rows.iter().find(|row| text(row, "path").contains(name)).unwrap();
        [&row["runs"][0]["loaded"], &row["runs"][1]["loaded"], &row["differs"]]
            .map(|value| value.as_bool().unwrap())
    };
    assert_eq!([loaded("/libm."), loaded("/libc.")], [[false, true, true], [true, true, false]]);
}

#[test]
fn attaches_of_different_lengths_get_a_warning() {
    let mut target = Running::start(Command::new(family()).arg("endless"));
    target.wait_for("ready");
    let [short, long] = ["-d 0.3", "-d 1"].map(|flags| {
        let profile = profile();
        profile.attach(flags, target.pid()).finish().succeeded();
        profile
    });
    assert_contains(
        &short.compare(&[&long], "functions").notes,
        &["may not be comparable", "the lengths differ"],
    );
}
