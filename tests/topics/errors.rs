//! Each failure gets one message, with its cause and its remedy.

use std::fs;
use std::process::Command;

use bprof_harness::{Finished, Profile, run};

use crate::{PROFILER, assert_contains, profile};

#[track_caller]
fn assert_fails(finished: &Finished, parts: &[&str]) {
    assert_eq!(
        (finished.status.code(), finished.stderr.lines().count()),
        (Some(1), 1),
        "{finished:?}"
    );
    assert_contains(&finished.stderr, parts);
}

/// Runs a script, in which `$0` is the profiler, in a private mount namespace.
fn script(profile: &Profile, script: &str) -> Finished {
    run(Command::new("unshare")
        .args(["--mount", "sh", "-c", script, PROFILER])
        .env_remove("SUDO_UID")
        .current_dir(profile.scratch()))
}

#[test]
fn no_such_process() {
    let profile = profile();
    assert_fails(&run(profile.command().args(["-p", "4999999"])), &["no process 4999999", "pgrep"]);
    assert_eq!(fs::read_dir(profile.scratch()).unwrap().count(), 0);
}

#[test]
fn no_privilege() {
    let as_nobody =
        "cp $0 prof; chmod 777 . prof; setpriv --reuid 65534 --regid 65534 --clear-groups ./prof";
    let profile = profile();
    assert_fails(&script(&profile, &format!("{as_nobody} -- touch ran")), &["needs root", "sudo"]);
    assert!(!profile.scratch().join("ran").exists());
    let check = script(&profile, &format!("{as_nobody} check"));
    assert_eq!(check.status.code(), Some(1));
    assert_contains(&check.stdout, &["no privilege", "sudo", "yes BTF"]);
}

#[test]
fn no_btf() {
    let hidden = "mount -t tmpfs none /sys/kernel/btf && $0";
    assert_fails(
        &script(&profile(), &format!("{hidden} -- true")),
        &["no BTF", "CONFIG_DEBUG_INFO_BTF"],
    );
    assert_contains(
        &script(&profile(), &format!("{hidden} check")).stdout,
        &["no BTF type information:"],
    );
}

/// A real lockdown cannot be undone, so a file stands in for the kernel's.
#[test]
fn lockdown_by_a_stand_in_file() {
    let locked = "mount -t tmpfs none /sys/kernel/security && echo 'none integrity [confidentiality]' > /sys/kernel/security/lockdown";
    assert_fails(
        &script(&profile(), &format!("{locked} && $0 -- true")),
        &["lockdown", "lockdown=integrity"],
    );
}

#[test]
fn check_passes_where_profiling_works() {
    assert_contains(
        &run(profile().command().arg("check")).succeeded().stdout,
        &["yes in-kernel unwinder", "Profiling works here"],
    );
}

#[test]
fn a_command_that_cannot_run_leaves_nothing_behind() {
    let profile = profile();
    assert_fails(
        &run(profile.command().args(["--", "no-such-program"])),
        &["command not found: no-such-program", "PATH"],
    );
    assert_fails(
        &run(profile.command().args(["--", "/etc/passwd"])),
        &["cannot run /etc/passwd", "Permission denied"],
    );
    assert_eq!(fs::read_dir(profile.scratch()).unwrap().count(), 0);
}

#[test]
fn an_unwritable_folder() {
    let read_only = "mkdir ro && mount -t tmpfs -o ro none ro && $0 -o ro/out -- true";
    assert_fails(&script(&profile(), read_only), &["cannot write to ro/out", "Read-only", "-o"]);
}

#[test]
fn a_full_disk_ends_the_recording_and_not_the_command() {
    let full = "mkdir small && mount -t tmpfs -o size=256k none small && $0 -o small -F 9999 -- sh -c 'cat /dev/zero > small/filler 2> /dev/null; timeout 2 sh -c \"while :; do :; done\"; echo survived'";
    let finished = script(&profile(), full);
    assert_eq!((finished.status.code(), finished.stdout.as_str()), (Some(1), "survived\n"));
    assert_contains(&finished.stderr, &["cannot write the recording", "No space left", "-o"]);

    let at_the_start = "mkdir small && mount -t tmpfs -o size=4k none small && echo > small/filler && $0 -o small -- echo ran";
    let finished = script(&profile(), at_the_start);
    assert_fails(&finished, &["No space left"]);
    assert_eq!(finished.stdout, "");
}

#[test]
fn an_earlier_recording_is_never_overwritten() {
    let profile = profile();
    profile.launch("", &["true"]);
    let first = fs::read(profile.recording()).unwrap();
    assert_fails(&run(&mut profile.launcher("", &["true"])), &["already holds a recording", "-o"]);
    assert_eq!(fs::read(profile.recording()).unwrap(), first);

    for _ in 0..2 {
        run(profile.command().args(["--", "true"])).succeeded();
    }
    assert_eq!(
        fs::read_dir(profile.scratch().join("bpftrace-prof-true-output")).unwrap().count(),
        2
    );
    assert_fails(
        &run(profile.command().args(["report", "bpftrace-prof-true-output"])),
        &["holds 2 runs", "give one of them"],
    );
}

#[test]
fn what_is_no_recording() {
    let profile = profile();
    assert_fails(&profile.report(""), &["does not exist"]);
    fs::create_dir(profile.folder()).unwrap();
    assert_fails(&profile.report(""), &["no recording.bprof in"]);
    fs::write(profile.recording(), "some other file").unwrap();
    assert_fails(&profile.report(""), &["not a bpftrace-prof recording", "give the folder"]);
}

#[test]
fn wrong_usage_exits_with_2() {
    for arguments in [
        "",
        "-p x",
        "-p 1 -- true",
        "-F 0 -- true",
        "-d soon -- true",
        "report",
        "report x --view nothing",
    ] {
        let finished = run(profile().command().args(arguments.split_whitespace()));
        assert_eq!(finished.status.code(), Some(2), "{finished:?}");
    }
}

#[test]
fn a_probe_set_may_have_many_names_and_only_so_many_patterns() {
    let profile = profile();
    let list = |count, ending| {
        let names: String = (0..count).map(|number| format!("'q{number}{ending}',")).collect();
        let set = format!("[[function]]\nsymbols = [{names} 'hot']");
        fs::write(profile.scratch().join("set.toml"), set).unwrap();
        run(profile.command().args(["probes", "--probes", "set.toml", &crate::calls()]))
    };
    assert_contains(&list(80_000, "").succeeded().stdout, &["set in calls: 1 hot"]);
    assert_contains(&list(1000, "*").succeeded().stdout, &["set in calls: 1 hot"]);
    assert_fails(&list(1001, "*"), &["set.toml, line 2", "limit of 1000 patterns"]);
}
