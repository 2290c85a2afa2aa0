//! What every output file has in common: a limit on its size, no draft after a failure, and one reader.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use bprof_harness::{
    Finished, Profile, browse, build, load_in_hatchet, number, query_trace, run, text,
};
use serde_json::Value;

use crate::{PROFILER, assert_contains, assert_near, files_in, profile, ready};

const MB: u64 = 1_000_000;

fn workload() -> String {
    build("large_output", "gcc -O2 large_output.c")
}

/// Runs `script` in the scratch folder, where `bpftrace-prof` is the profiler.
fn shell(profile: &Profile, script: &str) -> Finished {
    let folder = std::path::Path::new(PROFILER).parent().unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let mut command = Command::new("unshare");
    command.args(["--mount", "bash", "-c", script]).current_dir(profile.scratch());
    run(command.env("PATH", path).env("HOME", profile.scratch()).env_remove("SUDO_UID"))
}

/// Runs the command that was printed for the rest of `format`.
#[track_caller]
fn write_the_rest(profile: &Profile, said: &str, format: &str) {
    let command = said.lines().find(|line| line.contains(&format!("--format {format}")));
    shell(profile, command.unwrap_or_else(|| panic!("no command in {said}"))).succeeded();
}

/// The size of the files in the output folder whose names begin with `start`.
fn size(profile: &Profile, start: &str) -> u64 {
    let names = files_in(&profile.folder()).into_iter().filter(|name| name.starts_with(start));
    names.map(|name| profile.folder().join(name).metadata().unwrap().len()).sum()
}

fn json(profile: &Profile, name: &str) -> Value {
    serde_json::from_slice(&fs::read(profile.folder().join(name)).unwrap()).unwrap()
}

#[test]
fn a_large_profile_keeps_its_heaviest_rows_unchanged() {
    let profile = profile();
    let flags = "-F 499 --set MAX_FILE_MB=1 --set TIMING_UNITS=msec";
    let said = profile.launch(flags, &[&workload(), "stacks"]).stderr;
    assert_contains(&said, &["sampling_cpu_clock is a part, to stay within 1.0 MB (MAX_FILE_MB)"]);
    assert!(!said.contains("for wall_clock"), "{said}");
    for metric in ["sampling_cpu_clock", "sampling_wall_clock"] {
        assert!((MB / 4..=MB).contains(&size(&profile, metric)), "{}", size(&profile, metric));
    }
    write_the_rest(&profile, &said, "timemory");
    let [part, whole] = ["", "whole-timemory/"].map(|folder| {
        json(&profile, &format!("{folder}sampling_cpu_clock.json"))["timemory"]["sampling_cpu_clock"]
            .take()
    });
    let [kept, all] = [&part, &whole].map(|file| file["ranks"][0]["graph"].as_array().unwrap());
    let note = format!("This file is a part: it has {} of {} rows", kept.len(), all.len());
    assert_contains(&part["notes"].to_string(), &[&note]);
    assert_contains(
        &fs::read_to_string(profile.folder().join("sampling_cpu_clock.txt")).unwrap(),
        &[&note],
    );
    assert!(!whole["notes"].to_string().contains("a part"));
    assert!(kept.iter().all(|row| all.contains(row)));
    let time = |row: &Value| number(&row["stats"], "sum");
    let least = kept.iter().map(time).fold(f64::MAX, f64::min);
    assert!(all.iter().filter(|row| time(row) > least).all(|row| kept.contains(row)));

    let loaded = load_in_hatchet(&[profile.folder().join("sampling_cpu_clock.tree.json")]);
    let roots = kept.iter().filter(|row| row["depth"] == 0).map(time);
    assert_near(roots.sum(), 1e3 * number(&profile.summary(), "cpu_s"), 3.0);
    assert!(loaded[0].len() >= kept.len() && loaded[0].iter().any(|row| row["name"] == "spin"));
}

#[test]
fn the_files_of_many_processes_share_one_limit() {
    let profile = profile();
    let flags = "--probes none --set MAX_FILE_MB=1 --set USE_PID=on --set USE_SAMPLING=off";
    let said = profile.launch(flags, &["bash", "-c", "for i in {1..150}; do (:); done"]).stderr;
    // Each of the 453 files would take a block of 4,096 bytes.
    let files = files_in(&profile.folder()).iter().filter(|name| name.starts_with("wall")).count();
    assert!((3..=244).contains(&files), "{files}");
    write_the_rest(&profile, &said, "timemory");
    assert_eq!(files_in(&profile.folder().join("whole-timemory")).len(), 453);
}

#[test]
fn a_large_trace_ends_early_and_the_rest_has_every_other_call() {
    let profile = profile();
    let flags = "--overhead off --function large_output:step --set PERFETTO_WARNING_MB=1";
    let said = profile.launch(flags, &[&workload(), "calls"]).stderr;
    assert_contains(&said, &["perfetto-trace.proto is a part", "1.0 MB (PERFETTO_WARNING_MB)"]);
    assert!((MB / 2..=MB).contains(&size(&profile, "perfetto")), "{}", size(&profile, "perfetto"));
    write_the_rest(&profile, &said, "perfetto");
    // A call that is under way at the cut is in both traces, as a partial one.
    let steps = "select count(*) n, count(extract_arg(arg_set_id, 'debug.partial')) partial from slice where name = 'step'";
    let notes = "select name from slice where name like 'This trace is a part%'";
    let [[first, marked], [rest, unmarked]] = ["perfetto-trace.proto", "rest-of-trace.proto"]
        .map(|name| query_trace(&profile.folder().join(name), [steps, notes]));
    let calls = number(&first[0], "n") + number(&rest[0], "n") - number(&rest[0], "partial");
    assert_eq!((calls, marked.len(), unmarked.len()), (50_000.0, 1, 0));
}

#[test]
fn a_large_page_is_cut_and_still_opens() {
    let profile = profile();
    // A chain of 400 functions whose names, of 4,000 random letters, do not compress.
    let generate = r##"
import random, string
random.seed(1)
names = ["f" + "".join(random.choices(string.ascii_letters, k=4000)) for _ in range(400)]
print("#include <time.h>\nvoid", names[0], "(void) { while (clock() < CLOCKS_PER_SEC / 4); }")
for inner, outer in zip(names, names[1:]): print("void", outer, "(void) {", inner, "(); }")
print("int main(void) {", names[-1], "(); }")"##;
    shell(&profile, &format!("python3 -c '{generate}' > chain.c && gcc chain.c -o chain"))
        .succeeded();
    let flags = "-F 49 --set MAX_FILE_MB=1 --set USE_TIMEMORY=off";
    let said = profile.launch(flags, &["./chain"]).stderr;
    assert_contains(&said, &["report.html is a part"]);
    assert!(size(&profile, "report.html") <= MB);
    let tour = browse(&profile.folder().join("report.html"), &["tour"]);
    assert_contains(text(&tour["Overview"], "text"), &["This page is a part"]);
    assert_contains(text(&tour["Flame graph"], "text"), &["the rarest stacks end at a caller"]);
    write_the_rest(&profile, &said, "html");
    assert!(size(&profile, "whole-report.html") > 400 * 4000);
}

#[test]
fn large_metadata_has_its_lists_cut() {
    let (profile, mut target) = (profile(), ready(Command::new(workload()).arg("maps")));
    let said =
        profile.attach("-d 0.3s --set MAX_FILE_MB=1", target.pid()).finish().succeeded().stderr;
    target.finish().succeeded();
    assert!(size(&profile, "metadata.json") <= MB);
    write_the_rest(&profile, &said, "metadata");
    let [part, whole] = ["metadata.json", "whole-metadata.json"]
        .map(|name| json(&profile, name)["omnitrace"]["metadata"].take());
    let [kept, all] = [&part, &whole].map(|file| file["info"]["memory_maps"].as_array().unwrap());
    assert!(all.len() > 6000 && kept.len() > 1000 && all.starts_with(kept));
    assert_contains(&part["notes"].to_string(), &["This file is a part"]);
}

#[test]
fn default_output_leaves_space_on_a_small_disk() {
    let profile = profile();
    let script = format!(
        "mkdir out && mount -t tmpfs -o size=1m none out && bpftrace-prof -o out -F 499 -- {} stacks && stat -f -c %a out && ls out",
        workload()
    );
    let finished = shell(&profile, &script).succeeded();
    assert_contains(&finished.stderr, &["(half of the free space). This writes all of it"]);
    assert!(finished.stdout.lines().next().unwrap().parse::<u32>().unwrap() > 0);
    assert_contains(&finished.stdout, &["report.html", "sampling_cpu_clock.txt"]);
}

#[test]
fn a_write_that_fails_says_why_and_leaves_no_draft() {
    let profile = profile();
    let recorded = shell(&profile, "ulimit -f 64; bpftrace-prof -o out -- true");
    assert_eq!(recorded.status.code(), Some(1));
    assert_contains(&recorded.stderr, &["out/report.html: File too large", "ulimit -f"]);
    assert_eq!(files_in(&profile.folder()), ["recording.bprof"]);

    let stored = bprof_harness::repository().join("tests/recordings/version-1.bprof");
    fs::copy(stored, profile.recording()).unwrap();
    let exports = ["html", "perfetto", "timemory", "pprof", "folded", "metadata"]
        .map(|format| format!("export out --format {format} -o small/{format}"));
    let others = ["compare out out --format html -o small/study", "config --generate small/a.cfg"];
    let commands = exports.iter().map(String::as_str).chain(others);
    for command in commands.chain(["report out --view stacks --format json > small/kept"]) {
        for (setup, cause) in [
            ("ulimit -f 1", "File too large"),
            ("head -c 65536 /dev/zero > small/kept2", "No space left"),
        ] {
            let finished = shell(
                &profile,
                &format!(
                    "mkdir -p small; mount -t tmpfs -o size=64k none small; ({setup}; bpftrace-prof {command}); echo $?; find small -type f -not -name 'kept*'"
                ),
            );
            assert_eq!(finished.stdout, "1\n", "{command}: {}", finished.stderr);
            assert_contains(&finished.stderr, &["cannot write", cause]);
        }
    }
}

#[test]
fn output_is_for_its_owner_alone_and_the_job_keeps_its_umask() {
    for umask in ["0000", "0277"] {
        let profile = profile();
        let script = format!(
            "mkdir -m 755 old; umask {umask}
             bpftrace-prof -o new/run --set OUTPUT_PREFIX=sub/ -- sh -c umask &&
             bpftrace-prof export new/run --format timemory -o old/a/b &&
             bpftrace-prof compare new/run new/run --format html -o old/study.html &&
             find new old -mindepth 1 -printf '%y %m\n' | sort -u; stat -c %a new"
        );
        assert_eq!(shell(&profile, &script).stdout, format!("{umask}\nd 700\nf 600\n700\n"));
        let old = profile.scratch().join("old").metadata().unwrap();
        assert_eq!(old.permissions().mode() & 0o777, 0o755);
    }
}
