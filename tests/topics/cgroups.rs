//! `--cgroup`, and the job that a process carries.

use std::os::unix::process::CommandExt;
use std::process::Command;

use bprof_harness::{Cgroup, Profile, Running, frame_names, number, run};
use serde_json::json;

use crate::{assert_contains, assert_near, family, profile, ready};

pub fn record(profile: &Profile, flags: &str) -> Running {
    let mut profiler = Running::start(&mut profile.recorder(flags));
    profiler.wait_for("Ctrl-C finishes");
    profiler
}

pub fn finish(mut profiler: Running) {
    profiler.signal(libc::SIGINT);
    profiler.finish().succeeded();
}

#[test]
fn it_covers_descendants_and_newcomers_in_any_namespace_and_nobody_else() {
    let (profile, cgroup, family) = (profile(), Cgroup::default(), family());
    let _bystander = ready(Command::new(&family).arg("endless"));
    let mut early = ready(&mut cgroup.command("a/b", &[&family, "grow"]));
    let profiler = record(&profile, &format!("-F 499 --cgroup {}", cgroup.path()));
    let script = format!(
        "echo ready; read line; exec unshare --pid --fork --mount-proc {} work 0.4",
        crate::calls()
    );
    let mut late = ready(Command::new("sh").args(["-c", &script]));
    cgroup.admit("c", late.pid());
    early.finish().succeeded();
    late.finish().succeeded();
    finish(profiler);

    let functions = profile.view("functions");
    for name in ["early_thread_work", "late_thread_work", "early_child_work", "executed_work"] {
        assert_near(number(functions.row("name", name), "time_s"), 0.2, 0.1);
    }
    assert_near(
        profile
            .view("stacks")
            .sum("exclusive_s", |row| frame_names(row).ends_with(&["main", "inert_work"])),
        0.4,
        0.15,
    );
    assert_eq!(functions.sum_named("with_callees_pct", "endless_work"), 0.0);
    let wrong = run(&mut crate::profile().recorder("--cgroup /no/such"));
    assert_contains(&wrong.stderr, &["there is no cgroup /no/such"]);
}

/// The cgroups are laid out as Slurm's are, by the test.
#[test]
fn the_cgroup_wins_over_the_environment_unless_a_user_made_it() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let family = profile.share(&family());
    let start = |below: &str, uid, variables: &[(&str, &str)]| {
        ready(
            cgroup
                .command(below, &["sh", "-c", "echo ready; read line; $0 brief", &family])
                .uid(uid)
                .envs(variables.iter().copied()),
        )
    };
    let lying = [
        ("SLURM_JOB_ID", "999"),
        ("SLURM_STEP_ID", "9"),
        ("SLURM_JOB_ACCOUNT", "theirs"),
        ("SLURM_JOB_USER", "root"),
    ];
    let of_job =
        |id| [("SLURM_JOB_ID", id), ("SLURM_STEP_ID", "3"), ("SLURM_JOB_ACCOUNT", "physics")];
    let mut jobs = [
        (
            start("slurmstepd.scope/job_41/step_batch/user/task_0", 65534, &of_job("41")),
            json!(["41", "batch", "nobody", "physics"]),
        ),
        (
            start("slurmstepd.scope/job_42/step_0/user/task_0", 61001, &lying),
            json!(["42", "0", "61001", null]),
        ),
        (
            start("slurmstepd.scope/sEKNKTV3WPV500/step_1/user", 61001, &of_job("43")),
            json!(["43", "1", "61001", "physics"]),
        ),
        (
            start("slurm_n1/uid_65534/job_44/step_extern", 0, &[]),
            json!(["44", "extern", "nobody", null]),
        ),
        (start("plain", 61001, &of_job("45")), json!(["45", "3", "61001", "physics"])),
        (start("plain", 61001, &[("SLURM_JOB_ID", "../46")]), json!([null, null, "61001", null])),
        (
            start("delegated/slurmstepd.scope/job_47", 61001, &[]),
            json!([null, null, "61001", null]),
        ),
    ];
    std::os::unix::fs::chown(
        format!("{}/delegated/slurmstepd.scope", cgroup.path()),
        Some(61001),
        None,
    )
    .unwrap();
    let profiler = record(&profile, &format!("--probes none --cgroup {}", cgroup.path()));
    jobs.iter_mut().for_each(|(process, _)| drop(process.finish().succeeded()));
    finish(profiler);

    let categories = profile.view("categories");
    for (process, expected) in &jobs {
        let row = categories
            .rows
            .iter()
            .find(|row| row["level"] == "process" && row["id"] == process.pid())
            .unwrap();
        assert_eq!(&json!([row["job"], row["step"], row["user"], row["account"]]), expected);
    }
    assert_eq!(profile.view("jobs").rows.len(), 5);
}
