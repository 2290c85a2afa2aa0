//! An unprivileged user controls the target's files, and perhaps the output folder. We are root.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use bprof_harness::{Profile, View, build, run};

use crate::{assert_contains, files_in, mishaps, profile, ready};

const USER: u32 = 61001;

/// Runs `setup` as root in the scratch folder, and then profiles `./mishaps` as the user. Gives the stacks.
fn stacks_after(setup: &str) -> View {
    let profile = profile();
    let program = profile.share(&mishaps());
    shell(&profile, setup);
    let mut target = ready(Command::new(program).arg("plain").uid(USER).gid(USER));
    let mut profiler = profile.attach("", target.pid());
    target.finish().succeeded();
    profiler.finish().succeeded();
    profile.view("stacks")
}

fn shell(profile: &Profile, script: &str) {
    run(Command::new("sh").args(["-ec", script]).current_dir(profile.scratch())).succeeded();
}

fn mentions(stacks: &View, text: &str) -> bool {
    stacks.rows.iter().any(|row| row["frames"].to_string().contains(text))
}

#[test]
fn a_debug_link_reads_only_what_the_user_can_and_never_blocks() {
    const SPLIT: &str = "objcopy --only-keep-debug mishaps info; strip mishaps; objcopy \
                         --add-gnu-debuglink=info mishaps";
    assert!(mentions(&stacks_after(SPLIT), "plain_work"));
    for trap in [
        "chmod 600 info",
        "mkdir -m 700 private; mv info private; ln -s private/info",
        "rm info; mkfifo info",
        "rm info; ln -s /dev/zero info",
    ] {
        let stacks = stacks_after(&format!("{SPLIT}; {trap}"));
        assert!(mentions(&stacks, "mishaps+0x") && !mentions(&stacks, "plain_work"), "{trap}");
    }
}

#[test]
fn no_other_link_in_a_file_is_followed() {
    for section in [".gnu_debuglink", ".gnu_debugaltlink", ".debug_sup"] {
        let start = if section == ".debug_sup" { r"\5\0\0" } else { "" };
        let stacks = stacks_after(&format!(
            r"mkfifo trap; printf '{start}%s\0\0\0\0\0\0\0\0' $PWD/trap > link; objcopy --add-section {section}=link mishaps"
        ));
        assert!(mentions(&stacks, "mishaps.c"), "{section}");
    }
}

#[test]
fn a_program_that_its_user_may_only_run_is_not_read() {
    let stacks = stacks_after("chmod 711 mishaps");
    assert!(!stacks.rows.is_empty() && !mentions(&stacks, "plain_work"));
}

#[test]
fn debug_information_that_inflates_past_the_limit_is_left_out() {
    let patch = r#"
import struct, subprocess
offset = next(int(line.split(".debug_info")[1].split()[2], 16) for line in subprocess.getoutput("readelf -SW mishaps").splitlines() if ".debug_info" in line)
with open("mishaps", "r+b") as file:
    file.seek(offset + 8)
    file.write(struct.pack("Q", 1 << 40))"#;
    let stacks =
        stacks_after(&format!("objcopy --compress-debug-sections mishaps; python3 -c '{patch}'"));
    assert!(mentions(&stacks, "plain_work") && !mentions(&stacks, "mishaps.c"));
    assert_contains(&stacks.notes, &["debug information of mishaps", "512 MiB"]);
    assert!(mentions(&stacks_after("objcopy --compress-debug-sections mishaps"), "mishaps.c"));
}

#[test]
fn a_link_in_the_output_folder_leads_nowhere() {
    let profile = profile();
    let links = "ln -s ../private theirs/folder; for name in report.html metadata.json \
                 wall_clock.txt; do ln -s ../private/kept theirs/$name; done; mkfifo \
                 theirs/perfetto-trace.proto";
    shell(
        &profile,
        &format!(
            "mkdir private theirs; echo kept > private/kept; {links}; chown -hR {USER} theirs; ln \
             -s theirs ours"
        ),
    );
    let record = |folder: &str| run(profile.command().args(["-o", folder, "--", "true"]));
    assert_contains(
        &record("theirs/folder/out").stderr,
        &["folder is another user's symbolic link"],
    );
    record("ours").succeeded();
    assert!(profile.scratch().join("theirs/report.html").symlink_metadata().unwrap().is_file());
    let exported = run(profile.command().args([
        "export",
        "ours",
        "--format",
        "html",
        "-o",
        "theirs/folder/kept",
    ]));
    assert_contains(&exported.stderr, &["another user's symbolic link"]);
    shell(&profile, "mkdir more; ln -s ../private/new more/recording.bprof");
    assert_contains(&record("more").stderr, &["already holds a recording"]);
    assert_eq!(files_in(&profile.scratch().join("private")), ["kept"]);
    assert_eq!(fs::read_to_string(profile.scratch().join("private/kept")).unwrap(), "kept\n");
}

#[test]
fn a_recording_that_is_swapped_is_not_the_one_that_is_reported() {
    let (secret, profile) = (profile(), profile());
    secret.launch("", &[&build("inlines", "gcc -O2 -g inlines.c")]);
    let swap = format!(
        "rm out/recording.bprof; ln -s {} out/recording.bprof",
        secret.recording().display()
    );
    let summary = profile.launch("", &["sh", "-c", &swap]).stderr;
    assert!(
        !summary.contains("inlines")
            && !fs::read_to_string(profile.folder().join("sampling_cpu_clock.txt"))
                .unwrap()
                .contains("outer"),
        "{summary}"
    );
}

#[test]
fn oversized_and_deeply_nested_input_is_refused() {
    let profile = profile();
    let (deep, huge) = ("[".repeat(200_000), "#".repeat(2 << 20));
    for (flag, text, expected) in [
        ("--probes", format!("a = {deep}"), "input, line 1"),
        ("--probes", huge.clone(), "limit of 1 MiB"),
        ("--config", format!("{{\"a\": {deep}"), "recursion limit"),
        ("--config", huge, "limit of 1 MiB"),
        (
            "--probes",
            format!(
                "[[function]]\nsymbols = 'f'\nentry = {{ a = '{}arg0' }}",
                "*(".repeat(100_000)
            ),
            "input, line 3",
        ),
    ] {
        fs::write(profile.scratch().join("input"), text).unwrap();
        let refused = run(profile.command().args(["probes", flag, "./input"]));
        assert!(
            matches!(refused.status.code(), Some(1 | 2))
                && refused.stderr.contains(expected)
                && refused.stderr.len() < 1000,
            "{flag} {expected}: {:.300}",
            refused.stderr
        );
    }
    shell(&profile, "mkdir out; mkfifo out/recording.bprof");
    assert_contains(&profile.report("").stderr, &["not a bpftrace-prof recording"]);
}
