//! `--cgroup`, and the job that a process carries.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use bprof_harness::{Cgroup, Profile, Running, frame_names, number, run, wait_until};
use serde_json::json;

use crate::{assert_contains, assert_near, chunks, family, profile, ready};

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

/// Ids that no real job has, since `--job` looks at the whole node.
fn unused_job_ids() -> [String; 3] {
    [0, 1, 2].map(|index| (4_000_000_000 + 3 * std::process::id() + index).to_string())
}

/// The variables are those that Slurm 22.05 gives `srun --het-group=1`. The cgroups are made by the test.
#[test]
fn a_heterogeneous_job_and_a_job_in_a_sluids_cgroup_are_recorded_whole() {
    let (cgroup, family) = (Cgroup::default(), family());
    let [leader, component, other] = unused_job_ids();
    let variables = [
        ("SLURM_JOB_ID", &*leader),
        ("SLURM_JOB_ID_HET_GROUP_0", &leader),
        ("SLURM_JOB_ID_HET_GROUP_1", &component),
        ("SLURM_JOB_ACCOUNT", "physics"),
        ("SLURM_JOB_ACCOUNT_HET_GROUP_0", "physics"),
        ("SLURM_JOB_ACCOUNT_HET_GROUP_1", "biology"),
    ];
    let words = ["sh", "-c", "echo ready; read line; exec $0 brief", &family];
    let start = |folder: &str, variables: &[(&str, &str)]| {
        let mut command = cgroup.command(&format!("slurmstepd.scope/{folder}/step_0/user"), &words);
        ready(command.uid(61001).envs(variables.iter().copied()))
    };
    let sluid = format!("s{leader:0>13}");
    for (first, second) in [
        (format!("job_{leader}"), format!("job_{component}")),
        (sluid.clone(), sluid.replace("s0", "sA")),
    ] {
        let profile = profile();
        // A stand-in for slurmstepd, whose title has the component's own id.
        let _daemon = Running::start(
            cgroup
                .command(&format!("slurmstepd.scope/{second}/step_0/slurm"), &["cat"])
                .arg0(format!("slurmstepd: [{component}.0]")),
        );
        // The first is listed before any process that says what its job is.
        let mut early = [start(&first, &[]), start(&first, &variables), start(&second, &variables)];
        let mut outsider = start(&format!("job_{other}"), &variables);
        let profiler = record(&profile, &format!("--probes none --job {leader}"));
        // These are moved in later with no variables, as adopted ssh logins are.
        let mut logins = [&first, &second].map(|folder| {
            let login = ready(Command::new(words[0]).args(&words[1..]).uid(61001));
            cgroup.admit(&format!("slurmstepd.scope/{folder}/step_extern/user"), login.pid());
            login
        });
        let job_of = |process: &Running| {
            let categories = profile.view("categories").rows.into_iter();
            let mut rows = categories.filter(|row| row["level"] == "process");
            rows.find(|row| row["id"] == process.pid())
                .map(|row| json!([row["job"], row["account"]]))
        };
        wait_until("the logins are recorded", || {
            let recorded = chunks(&profile.recording()).into_iter().flat_map(|it| it.processes);
            let pids: Vec<_> = recorded.map(|process| process.pid).collect();
            logins.iter().all(|login| pids.contains(&login.pid()))
        });
        let all = early.iter_mut().chain(&mut logins).chain([&mut outsider]);
        all.for_each(|process| drop(process.finish().succeeded()));
        finish(profiler);

        let expected = [
            json!([leader, null]),
            json!([leader, "physics"]),
            json!([component, "biology"]),
            json!([leader, null]),
            json!([component, null]),
        ];
        assert_eq!(early.iter().chain(&logins).map(job_of).collect::<Vec<_>>(), expected.map(Some));
        assert_eq!(job_of(&outsider), None);
    }
}

/// A process with much memory stays so for seconds. The first of a pid namespace does until all the others there are reaped.
#[test]
fn a_process_that_is_already_exiting_does_not_keep_its_job_running() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let id = (3_000_000_000 + std::process::id()).to_string();
    let folder = format!("slurmstepd.scope/job_{id}");
    let script = "sleep 60 & first=$!; sleep 60 & echo $first ready; exec sleep 60";
    let parent = ready(Command::new("unshare").args(["--pid", "sh", "-c", script]));
    let name = format!("/proc/{}/comm", parent.pid());
    wait_until("the shell can reap no more", || fs::read_to_string(&name).unwrap() == "sleep\n");
    let first = parent.stdout().split(' ').next().unwrap().to_owned();
    cgroup.admit(&folder, first.parse().unwrap());
    run(Command::new("kill").args(["-KILL", &first])).succeeded();
    wait_until("it has freed its memory", || fs::read_link(format!("/proc/{first}/exe")).is_err());

    let mut last =
        ready(&mut cgroup.command(&folder, &["sh", "-c", "echo ready; read line; true"]));
    let mut profiler = record(&profile, &format!("--probes none --job {id}"));
    last.finish().succeeded();
    profiler.finish().succeeded();
    assert_eq!(profile.summary()["processes"], 1);
}
