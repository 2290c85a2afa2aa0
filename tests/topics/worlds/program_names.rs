//! A run is named after its program, however that was started.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use bprof_harness::{NO_FILES, Profile, View, build, run};

use crate::{profile, ready};

const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
/// It is longer than the kernel's name for a task.
const NAME: &str = "a_program_that_renames_itself";

fn program() -> String {
    build(NAME, "gcc -O2 renamed.c")
}

/// Records `line` into the default folder, which must be named after `tag`, and gives the run's program.
#[track_caller]
fn launched(profile: &Profile, line: &str, tag: &str) -> String {
    let mut profiler = profile.command();
    run(profiler.args(NO_FILES.split(' ')).arg("--").args(line.split(' '))).succeeded();
    let folder = profile.scratch().join(format!("bpftrace-prof-{tag}-output"));
    let report = run(profile.command().arg("report").arg(&folder).args(["--format", "json"]));
    fs::remove_dir_all(folder).expect(line);
    View::parse("summary", &report.succeeded().stdout).rows[0]["program"].as_str().unwrap().into()
}

#[test]
fn a_launch_through_a_loader_or_a_wrapper_has_the_programs_name() {
    let (profile, program) = (profile(), program());
    let of_musl = build(NAME, "musl-gcc -O2 renamed.c");
    for line in [
        format!("{LOADER} --library-path /usr/lib --argv0 another {program} 0.1"),
        format!("/lib/ld-musl-x86_64.so.1 --library-path=/usr/lib -- {of_musl} 0.1"),
        format!("env -u X A=1 nice -n 1 timeout 60 {LOADER} {program} 0.1"),
    ] {
        assert_eq!(launched(&profile, &line, NAME), NAME, "{line}");
    }
}

#[test]
fn a_script_has_the_name_of_what_works_in_it() {
    let profile = profile();
    let own_work = "for ((i = 0; i < 50000; i++)); do :; done";
    for (body, name) in [(format!("{} 0.2; true", program()), NAME), (own_work.into(), "job.sh")] {
        let source = profile.scratch().join("source");
        fs::write(&source, format!("#!/usr/bin/env bash\n{body}\n")).unwrap();
        fs::set_permissions(&source, fs::Permissions::from_mode(0o755)).unwrap();
        // A file that this process has had open for writing may be busy in another thread's child.
        run(Command::new("cp").args(["source", "job.sh"]).current_dir(profile.scratch()))
            .succeeded();
        assert_eq!(launched(&profile, "./job.sh", "job.sh"), name);
    }
}

#[test]
fn an_attach_has_the_programs_name_whatever_it_calls_itself() {
    let (profile, process) = (profile(), ready(Command::new(program()).arg("60")));
    profile.attach(&format!("{NO_FILES} -d 0.3"), process.pid()).finish().succeeded();
    assert_eq!(profile.summary()["program"], NAME);
    assert_eq!(profile.view("tree").rows[0]["name"], NAME);
}
