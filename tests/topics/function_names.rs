//! `--function` takes any name that a view shows, or that the source has.

use std::process::Command;

use bprof_harness::{NO_FILES, Profile, build, frame_names, repository, run, text};

use crate::{count, profile};

const CPP: &str = "g++ -O2 -g -fopenmp names.cpp";

/// The functions of `program` that `--function pattern` would trace.
fn listed(profile: &Profile, program: &str, pattern: &str) -> Vec<String> {
    let flags = ["probes", program, "--probes", "none", "--function", pattern];
    let listing = run(profile.command().args(flags)).stdout;
    let rows = listing.lines().filter_map(|line| line.strip_prefix("  ")?.rsplit_once("  "));
    let traceable = rows.filter(|(_, method)| *method != "not traceable");
    traceable.map(|(name, _)| name.trim().into()).collect()
}

/// Each of `cases` is some patterns, and the one function that each of them must find.
#[track_caller]
fn assert_finds(program: &str, cases: &[(&[&str], &str)]) {
    let profile = profile();
    for (patterns, function) in cases {
        for pattern in *patterns {
            assert_eq!(listed(&profile, program, pattern), [*function], "--function {pattern}");
        }
    }
}

/// Traces the pattern of each of `cases`, and requires its function to have been called that often.
#[track_caller]
fn assert_counts(program: &str, cases: &[(&str, &str, u32)]) {
    let profile = profile();
    let flags: String =
        cases.iter().map(|(pattern, ..)| format!(" --function {pattern}")).collect();
    profile.launch(&format!("--overhead off {NO_FILES} {flags}"), &[program]);
    let tree = profile.view("tree");
    for &(pattern, function, calls) in cases {
        assert_eq!(
            count(&tree, function),
            f64::from(calls),
            "--function {pattern}: {:?}",
            tree.rows
        );
    }
}

fn shell(profile: &Profile, script: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).env("WORKLOADS", repository().join("tests/workloads"));
    run(shell.current_dir(profile.scratch())).succeeded();
}

#[test]
fn fortran_procedures_go_by_their_source_names_in_any_case() {
    let program = build("names", "gfortran -O1 -g -fno-inline names.f90");
    let stencil = [
        "stencil",
        "STENCIL",
        "Physics::Stencil",
        "body::stencil",
        "Sten*",
        "__physics.body_MOD_stencil",
    ];
    assert_finds(
        &program,
        &[
            (&stencil, "physics.body::stencil"),
            (&["diffuse", "physics::diffuse", "body::diffuse"], "physics::diffuse"),
            (&["sweep", "SWEEP", "diffuse::sweep", "physics::diffuse::sweep"], "sweep"),
            (&["outside", "OUTSIDE", "outside_"], "outside_"),
            (&["c_name", "bound", "physics::Bound"], "c_name"),
            (&["weather", "WEATHER"], "weather"),
            (&["MAIN__"], "MAIN__"),
        ],
    );
    assert_counts(
        &program,
        &[
            ("Weather", "weather", 1),
            ("diffuse", "physics::diffuse", 2),
            ("bound", "c_name", 3),
            ("Stencil", "physics.body::stencil", 4),
            ("names:outside", "outside_", 5),
            ("Sweep", "sweep", 6),
        ],
    );
    assert_finds(
        &build("names", "gfortran -O1 -fno-inline names.f90"),
        &[(&stencil, "physics.body::stencil"), (&["SWEEP"], "sweep"), (&["Outside"], "outside_")],
    );
}

#[test]
fn a_fortran_main_program_is_found_though_it_was_inlined() {
    for flags in ["-O2", "-O2 -flto"] {
        let program = build("names", &format!("gfortran -g {flags} names.f90"));
        assert_counts(&program, &[("Weather", "weather", 1)]);
    }
}

#[test]
fn cpp_functions_go_by_long_and_short_names() {
    let program = build("names", CPP);
    let fill = [
        "Grid::fill",
        "physics::Grid<double>::fill",
        "Grid<double>::fill<int>(int)",
        "Grid<…>::fill<…>",
    ];
    assert_finds(
        &program,
        &[
            (&fill, "physics::Grid<double>::fill<int>(int)"),
            (&["::fill"], "fill()"),
            (
                &["Grid::operator()", "Grid<double>::operator ()(int,int) const"],
                "physics::Grid<double>::operator()(int, int) const",
            ),
            (&["Grid::operator*", "operator*"], "physics::Grid<double>::operator*(int)"),
            (&["operator<<", "Grid<…>::op…or<<"], "physics::Grid<double>::operator<<(int)"),
            (
                &["label", "physics::label()", "physics::label[abi:cxx11]"],
                "physics::label[abi:cxx11]()",
            ),
            (&["physics::copy(double*)"], "physics::copy(double*)"),
            (&["hidden", "physics::hidden(int)"], "physics::(anonymous namespace)::hidden(int)"),
            (&["cloned", "clone?"], "cloned(int, int)"),
            (&["region", "regio*"], "region()"),
        ],
    );
    assert_counts(
        &program,
        &[
            ("operator*", "physics::Grid<double>::operator*(int)", 3),
            ("label", "physics::label[abi:cxx11]()", 5),
            ("cloned", "cloned(int, int)", 9),
            (
                "main::{lambda(int)#1}::operator()",
                "main::{lambda(int)#1}::operator()(int) const",
                10,
            ),
            ("region*._omp_fn.*", "region() [clone ._omp_fn.0]", 12),
        ],
    );
}

#[test]
fn every_function_that_a_view_shows_can_be_traced_by_that_name() {
    let mini = "objcopy --only-keep-debug app mini; strip -g mini; xz mini; strip app
                objcopy --add-section .gnu_debugdata=mini.xz app";
    let separate =
        "objcopy --only-keep-debug app info; strip app; objcopy --add-gnu-debuglink=info app";
    for (compiler, change) in [
        (CPP, separate),
        (CPP, mini),
        (CPP, "strip app"),
        (&format!("{CPP} -Wl,--discard-all"), ""),
        ("clang++ -O2 -g -Wno-unknown-pragmas names.cpp", ""),
    ] {
        let profile = profile();
        shell(&profile, &format!("cp {} app; {change}", build("names", compiler)));
        profile.launch(&format!("-F 999 --probes none {NO_FILES}"), &["./app"]);
        let functions = profile.view("functions");
        let own =
            functions.rows.iter().filter(|row| row["kind"] == "function" && row["module"] == "app");
        let names: Vec<_> =
            own.map(|row| text(row, "name")).filter(|name| !name.ends_with("@plt")).collect();
        // The entry point is not called, so it never returns.
        let stacks = profile.view("stacks");
        let entry = frame_names(&stacks.rows[0])[0];
        assert!(names.len() >= 12, "{compiler}; {change}: {names:?}");
        for name in names.into_iter().filter(|&name| name != entry) {
            assert_eq!(name.starts_with("app+0x"), change == "strip app", "{name}");
            assert!(
                listed(&profile, "app", name).contains(&name.into()),
                "{compiler}; {change}: {name}"
            );
        }
    }
}

#[test]
fn rust_and_go_functions_go_by_their_source_names() {
    let profile = profile();
    let path = |name: &str| profile.scratch().join(name).to_str().unwrap().to_owned();
    shell(
        &profile,
        "rustc -O -Csymbol-mangling-version=v0 $WORKLOADS/names.rs -o rust
         GOCACHE=$PWD/cache go build -o go $WORKLOADS/names.go",
    );
    assert_finds(
        &path("rust"),
        &[
            (
                &["relax", "Grid::relax", "<names::Grid as names::Solver>::relax"],
                "<names::Grid as names::Solver>::relax",
            ),
            (&["names::Grid::sweep"], "<names::Grid>::sweep"),
            (&["names::generic"], "names::generic::<names::Grid>"),
        ],
    );
    assert_finds(
        &path("go"),
        &[
            (&["main.(*Grid).Relax", "main.Grid.Relax", "Relax"], "main.(*Grid).Relax"),
            (&["main.coldStart", "coldStart"], "main.coldStart"),
        ],
    );
}
