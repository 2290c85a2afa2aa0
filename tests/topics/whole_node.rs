//! What samples a whole machine or changes it. These run only in the QEMU guest, whose CPUs are 0 and 2.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use bprof_harness::{Agent, Cgroup, Running, run};

use super::agent::{as_in_the_unit, job};
use super::cgroups::{finish, record};
use super::privacy::{assert_each_user_has_their_own_samples, users};
use crate::{calls, family, is_guest, profile};

fn assert_is_guest() {
    assert!(is_guest(), "run this with `cargo xtask vmtest`");
    assert_eq!(fs::read_to_string("/sys/devices/system/cpu/online").unwrap(), "0,2\n");
}

#[test]
#[ignore = "it runs in the QEMU guest"]
fn all_covers_old_and_new_processes_on_cpus_whose_numbers_have_a_gap() {
    assert_is_guest();
    let profile = profile();
    let mut old = Running::start(Command::new("taskset").args(["1", &family(), "endless"]));
    old.wait_for("ready");
    let profiler = record(&profile, "--all --probes none --no-waits -F 49");
    run(Command::new("taskset").args(["4", &calls(), "work", "2"])).succeeded();
    finish(profiler);
    let (functions, categories) = (profile.view("functions"), profile.view("categories"));
    assert!(
        functions.sum_named("time_s", "endless_work") > 0.2
            && functions.sum_named("time_s", "inert_work") > 0.2,
        "{functions:?}"
    );
    assert!(
        categories.rows.iter().any(|row| row["id"] == 1)
            && categories.rows.iter().all(|row| row["name"] != "kthreadd")
    );
}

#[test]
#[ignore = "it runs in the QEMU guest"]
fn all_gives_each_sample_to_the_user_who_ran_it() {
    assert_is_guest();
    let profile = profile();
    let users = profile.share(&users());
    let profiler = record(&profile, "--all --probes none --no-waits -F 99");
    run(Command::new(users).arg("setuid").env("SLURM_JOB_ID", "7")).succeeded();
    finish(profiler);
    assert_each_user_has_their_own_samples(&profile);
}

#[test]
#[ignore = "it runs in the QEMU guest"]
fn an_unscoped_agent_with_the_units_capabilities_sees_jobs_of_both_cgroup_versions() {
    assert_is_guest();
    let (profile, new, old) =
        (profile(), Cgroup::default(), Cgroup::under("/sys/fs/cgroup/freezer"));
    let family = profile.share(&family());
    let agent = Agent::start(as_in_the_unit(&mut Agent::command(&profile, "")));
    let jobs = [
        Running::start(&mut job(&new, 7, 61001, &[&family, "endless"])),
        Running::start(
            old.command("slurm/uid_61002/job_8/step_0", &[&family, "endless"]).uid(61002),
        ),
    ];
    for id in ["\"7\"", "\"8\""] {
        agent.wait_for_metric(&["cpu_seconds_total", id, "binary"], |seconds| seconds > Some(0.5));
    }
    drop(jobs);
    agent.stop();
    assert_eq!(profile.view_of("jobs/8-61002", "functions").rows[0]["name"], "endless_work");
    assert_eq!(profile.view("jobs").rows.len(), 2);
}

#[test]
#[ignore = "it runs in the QEMU guest"]
fn a_version_1_cgroup_is_sampled_by_thread() {
    assert_is_guest();
    let (profile, cgroup) = (profile(), Cgroup::under("/sys/fs/cgroup/freezer"));
    let _bystander = Running::start(Command::new(family()).arg("endless"));
    let profiler =
        record(&profile, &format!("--probes none --no-waits -F 49 --cgroup {}", cgroup.path()));
    run(&mut cgroup.command("below", &[&calls(), "work", "2"])).succeeded();
    finish(profiler);
    let functions = profile.view("functions");
    assert!(
        functions.sum_named("time_s", "inert_work") > 0.2
            && functions.sum_named("samples", "endless_work") == 0.0
    );
}
