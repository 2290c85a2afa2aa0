//! Loop nests from machine code, against the source that they were compiled from.

use std::process::Command;

use bprof_harness::{View, build, number, run, text};
use serde_json::Value;

use crate::{assert_contains, assert_near, marked_line, profile};

const C: &str = include_str!("../workloads/loops.c");
const NESTS: [(&str, usize); 4] =
    [("nest", 3), ("recurrence", 1), ("interpret", 2), ("mispredicted", 2)];

fn functions(program: &str) -> View {
    let profile = profile();
    profile.launch("-F 999 --probes none", &[program]);
    profile.view("functions")
}

/// The loops that lead to a function's hottest innermost one.
fn hottest_nest<'a>(view: &'a View, function: &Value) -> Vec<&'a Value> {
    let rows = view.rows.iter().skip_while(|row| *row != function).skip(1);
    (1..)
        .zip(rows)
        .take_while(|(depth, row)| row["loop_depth"] == *depth)
        .map(|(_, row)| row)
        .collect()
}

fn assert_nest(
    view: &View,
    symbol: &str,
    (name, depth): (&str, usize),
    source: &str,
    compiler: &str,
) {
    let function = view.row("name", symbol);
    let nest = hottest_nest(view, function);
    let names: Vec<_> = nest.iter().map(|row| text(row, "name")).collect();
    assert_eq!(nest.len(), depth, "{name} from {compiler}: {names:?}");
    for (depth, row) in (1..).zip(&nest) {
        let [first, last] =
            ["", "end "].map(|end| marked_line(source, &format!("{end}{name} {depth}")) as f64);
        let lines = (number(row, "first_line"), number(row, "last_line"));
        // gfortran may give a vectorized loop's counter the line of its body.
        let slack = f64::from(compiler == "gfortran -O3" && row["innermost"] == true);
        assert!(
            (first..=first + slack).contains(&lines.0) && lines.1 > first && lines.1 <= last,
            "{name} from {compiler}: {names:?}"
        );
        assert!(number(row, "coverage_pct") > 0.6 * number(function, "coverage_pct"), "{row}");
    }
    let own = view.sum("coverage_excluding_loops_pct", |row| row["function"] == symbol);
    assert_near(own, number(function, "coverage_pct"), 1e-6);
}

#[test]
fn c_loops_have_the_depth_and_lines_of_their_source() {
    for compiler in
        ["gcc -O2", "gcc -O3", "clang-19 -O2", "clang-19 -O3", "gcc -O2 -fno-pie -no-pie"]
    {
        let view = functions(&build("loops", &format!("{compiler} -g loops.c")));
        NESTS.into_iter().for_each(|nest| assert_nest(&view, nest.0, nest, C, compiler));
        let recurrence = hottest_nest(&view, view.row("name", "recurrence"))[0];
        assert_eq!(
            (&recurrence["scalar_pct"], &recurrence["innermost"]),
            (&100.0.into(), &true.into())
        );
        let line = marked_line(C, "recurrence 1");
        assert!(
            text(recurrence, "name").ends_with(&format!(" - loops.c:{line}-{} - loops", line + 1)),
            "{recurrence}"
        );
        assert_contains(
            text(view.row("name", "nest"), "compilation_options"),
            &[if compiler.starts_with("gcc") { &compiler[4..7] } else { "clang version 19" }],
        );
    }
}

#[test]
fn fortran_loops_have_them_too() {
    for compiler in ["gfortran -O2", "gfortran -O3"] {
        let view = functions(&build(
            "loops",
            &format!("{compiler} -g -fno-inline -fno-ipa-cp -fno-ipa-sra loops.f90"),
        ));
        assert_nest(&view, "nest_", ("nest", 3), include_str!("../workloads/loops.f90"), compiler);
    }
}

#[test]
fn a_loops_arithmetic_has_the_width_that_it_was_compiled_for() {
    let widths = [
        ("-fno-tree-vectorize", "scalar_pct", true),
        ("-msse2", "vector_128_pct", true),
        ("-mavx2 -mfma", "vector_256_pct", is_x86_feature_detected!("avx2")),
        (
            "-mavx512f -mprefer-vector-width=512",
            "vector_512_pct",
            is_x86_feature_detected!("avx512f"),
        ),
    ];
    for (flags, key, is_there) in widths {
        if !is_there {
            eprintln!("skipped {flags}: this processor lacks it");
            continue;
        }
        let view = functions(&build("loops", &format!("gcc -O3 {flags} loops.c")));
        let nest = hottest_nest(&view, view.row("name", "nest"));
        assert_eq!(
            (&nest[2][key], &nest[1][key]),
            (&100.0.into(), &Value::Null),
            "{flags}: {}",
            nest[2]
        );
    }
}

#[test]
fn a_stripped_file_has_its_loops_and_its_cold_parts() {
    let program = build("loops", "gcc -O2 loops.c");
    let symbols = run(Command::new("nm").arg(&program)).succeeded().stdout;
    assert_contains(&symbols, &["mispredicted.cold"]);
    let (profile, address) = (profile(), |name| {
        symbols.lines().find_map(|line| {
            u64::from_str_radix(line.strip_suffix(&format!(" T {name}"))?, 16).ok()
        })
    });
    run(Command::new("strip").args([&program, "-o"]).arg(profile.scratch().join("bare")))
        .succeeded();
    profile.launch("-F 999", &["./bare"]);
    std::fs::remove_file(profile.scratch().join("bare")).unwrap();
    let view = profile.view("functions");
    for (name, depth) in NESTS {
        let nest =
            hottest_nest(&view, view.row("name", format!("bare+{:#x}", address(name).unwrap())));
        assert_eq!((nest.len(), &nest[0]["file"]), (depth, &Value::Null), "{name}");
        assert!(number(nest[depth - 1], "coverage_pct") > 12.0, "{name}");
    }
    assert_contains(&profile.report("--view functions").stdout, &["Loop 3 - 0x", "100% scalar"]);
    assert_contains(
        &profile.report("--view functions --columns all").stdout,
        &["max_exclusive_s", "deviation_s", "binary 100.000"],
    );
    let wrong = profile.report("--view functions --columns name,colour");
    assert!(
        wrong.status.code() == Some(2) && wrong.stderr.contains("no column colour"),
        "{wrong:?}"
    );
}

#[test]
fn the_columns_over_threads_follow_from_each_threads_time() {
    let profile = profile();
    run(profile
        .launcher("-F 999 --probes none", &[&crate::faults(), "threads", "planted"])
        .env("OMP_NUM_THREADS", "2"))
    .succeeded();
    let view = profile.view("functions");
    let row = view.row("name", "uneven_threads._omp_fn.0");
    // The threads burn 0.05 s and 0.45 s.
    for (key, expected) in [
        ("threads", 2.0),
        ("max_inclusive_s", 0.45),
        ("inclusive_wall_s", 0.25),
        ("deviation_s", 0.4 / 2f64.sqrt()),
    ] {
        assert_near(number(row, key), expected, 0.04);
    }
    assert_eq!((&row["categories"]["binary"], &row["gflops"]), (&100.0.into(), &Value::Null));
    assert_contains(&view.notes, &["No IPC or GFLOPS", "-e ipc -e flops"]);
}
