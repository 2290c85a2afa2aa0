//! What a recording keeps of secrets, and whose a sample is. Every secret here is made up.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use bprof_harness::{Cgroup, Profile, Running, build, number, run};
use bprof_recording::{Excerpt, Tables};
use serde_json::Value;

use super::agent::{ANN, BEN, job, parts, start};
use super::cgroups::{finish, record};
use crate::{PROFILER, assert_contains, assert_near, chunks, count, files_in, profile, ready};

/// The CPU time that `users.c` spends as each user.
const FIRST_USERS_S: f64 = 0.6;
const SECOND_USERS_S: f64 = 0.3;

pub fn users() -> String {
    build("users", "gcc -O2 -pthread users.c")
}

/// Every field of every record.
fn all_of(recording: &Path) -> String {
    format!("{:?}", chunks(recording))
}

/// Each secret has `ZZ` in it.
#[track_caller]
fn assert_no_secret(text: &str) {
    let found =
        text.find("ZZ").map(|at| &text[text.floor_char_boundary(at.saturating_sub(80))..at + 2]);
    assert_eq!(found, None);
}

#[test]
fn no_secret_reaches_a_recording_or_its_files_launched_or_attached() {
    let variables = [
        ("CONFIG", "ZZunmarked"),
        ("DB_PASSWORD", "ZZknown"),
        ("SLURM_JWT", "ZZjwt"),
        ("SLURM_EXPORT_ENV", "ALL,A=ZZexported"),
        ("NCCL_STORE", "s3://id:ZZ/login@store"),
        ("OMP_PLACES", "{0,1}"),
        ("CASE", "wing"),
    ];
    let script = "echo ready; read line; printf $1 >/proc/self/comm; echo 1 >$DB_PASSWORD.out
                  $0 -c 'sleep 0.3; true' $DB_PASSWORD; true";
    let words = ["./token=ZZfolder/sh", "-c", script, "./token=ZZfolder/sh", "token=ZZname"];
    let words = [&words[..], &["-H", "X-Api-Key: ZZheader", "ZZknown", "--steps=9"]].concat();
    for is_launched in [true, false] {
        let profile = profile();
        fs::create_dir(profile.scratch().join("token=ZZfolder")).unwrap();
        run(Command::new("cp").args(["/bin/sh", "token=ZZfolder"]).current_dir(profile.scratch()))
            .succeeded();
        let flags = "--probes io --label token=ZZlabel --set OUTPUT_PREFIX=%env{CASE}%";
        if is_launched {
            let finished = run(profile.launcher(flags, &words).envs(variables)).succeeded();
            assert_no_secret(&finished.stderr);
        } else {
            let mut target = Command::new(profile.scratch().join(words[0]));
            let mut target =
                ready(target.args(&words[1..]).envs(variables).current_dir(profile.scratch()));
            let mut profiler = profile.attach(flags, target.pid());
            target.finish().succeeded();
            assert_no_secret(&profiler.finish().succeeded().stderr);
        }
        let recorded = all_of(&profile.folder().join("wing-recording.bprof"));
        assert_no_secret(&recorded);
        assert_contains(
            &recorded,
            &["CONFIG=[redacted]", "OMP_PLACES={0,1}", "CASE=wing", "--steps=9"],
        );
        assert_contains(&recorded, &["/token=[redacted]/sh", "/[redacted].out"]);
        for name in files_in(&profile.folder()).iter().filter(|name| !name.ends_with(".bprof")) {
            let bytes = fs::read(profile.folder().join(name)).unwrap();
            let text = String::from_utf8_lossy(&bytes);
            for secret in ["ZZknown", "ZZfolder", "ZZlabel", "ZZname", "ZZheader", "ZZunmarked"] {
                assert!(!text.contains(secret), "{secret} is in {name}");
            }
        }
    }
}

#[test]
fn the_agent_gives_each_sample_to_the_user_who_ran_it_however_the_user_changes() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let (users, anns_copy) = (profile.share(&users()), profile.scratch().join("as-ann"));
    run(Command::new("install")
        .args(["-o", &ANN.to_string(), "-m", "4755", &users])
        .arg(&anns_copy))
    .succeeded();
    let ways = ["setuid", "exec", "fork", "and-back", "one-thread", "thread-exec", "reused-pid"];
    let jobs = (1..).zip(ways.map(|way| (way, 0)).into_iter().chain([("setuid-program", BEN)]));
    let each = jobs.clone().map(|(id, (way, first))| {
        let words = [&users, way, anns_copy.to_str().unwrap(), "first-users-argument"];
        Running::start(&mut job(&cgroup, id, first, &words))
    });
    let (waiting, agent) = (each.collect::<Vec<_>>(), start(&profile, &cgroup, "-F 499"));
    waiting.into_iter().for_each(|mut process| drop(process.finish().succeeded()));
    agent.stop();

    let accounts = profile.view("jobs");
    for (id, (way, first)) in jobs {
        let first_name = if first == 0 { "root".into() } else { first.to_string() };
        let [firsts, seconds] = [format!("{id}-{first_name}"), format!("{id}-{ANN}")];
        for (folder, own, seconds, absent) in [
            (&firsts, "first_users_work", FIRST_USERS_S, &["second_users_work"][..]),
            (
                &seconds,
                "second_users_work",
                SECOND_USERS_S,
                &["first_users_work", "first-users-argument"],
            ),
        ] {
            let functions = profile.view_of(&format!("jobs/{folder}"), "functions");
            assert_near(functions.sum_named("time_s", own), seconds, 0.15);
            let recorded: String =
                parts(&profile, folder).iter().map(|part| all_of(part)).collect();
            assert!(absent.iter().all(|text| !recorded.contains(text)), "{way}: {recorded}");
        }
        let categories = profile.view_of(&format!("jobs/{seconds}"), "categories");
        assert!(number(categories.row("level", "run"), "binary_pct") > 80.0, "{way}");
        let row = accounts.row("job", id.to_string());
        let (user, useful_s, others_s) = match first {
            0 => (ANN, SECOND_USERS_S, FIRST_USERS_S),
            _ => (first, FIRST_USERS_S, SECOND_USERS_S),
        };
        assert_eq!(row["user"], user.to_string(), "{way}");
        assert_near(number(row, "useful_s"), useful_s, 0.15);
        assert_near(number(row, "other_users_s"), others_s, 0.15);
    }
}

/// For a recording of `users setuid`, which root started as job 7. It compares no times, which
/// emulation distorts.
pub fn assert_each_user_has_their_own_samples(profile: &Profile) {
    let (chunks, mut tables) = (chunks(&profile.recording()), Tables::default());
    chunks.iter().for_each(|chunk| tables.add(chunk));
    let work_of = |uid| {
        let own = Excerpt::default().take(&tables, &chunks, |process| process.uid == Some(uid));
        Vec::from_iter(own.strings.into_iter().filter(|name| name.ends_with("_users_work")))
    };
    assert_eq!([0, ANN].map(work_of), [["first_users_work"], ["second_users_work"]]);
    let jobs = profile.view("jobs --by user");
    let row = jobs.row("user", "61001");
    assert!(number(row, "useful_s") > 0.0 && number(row, "other_users_s") > 0.0, "{row}");
}

#[test]
fn a_recording_has_each_users_time_apart_and_each_call_once() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let users = profile.share(&users());
    let mut process = Running::start(&mut job(&cgroup, 7, 0, &[&users, "setuid"]));
    let profiler = record(&profile, &format!("-F 499 --probes none --cgroup {}", cgroup.path()));
    process.finish().succeeded();
    finish(profiler);
    assert_each_user_has_their_own_samples(&profile);
    let categories = profile.view("categories");
    for (user, seconds) in [("root", FIRST_USERS_S), ("61001", SECOND_USERS_S)] {
        let is_theirs = |row: &Value| row["level"] == "process" && row["user"] == user;
        assert_near(categories.sum("time_s", is_theirs), seconds, 0.14);
    }

    let profile = crate::profile();
    profile.launch("--probes none --function users:*_users_work", &[&users, "exec"]);
    let tree = profile.view("tree");
    assert_eq!(["first_users_work", "second_users_work"].map(|name| count(&tree, name)), [1.0; 2]);
    // The last program stands for the run, as it does when the user stays the same.
    let metadata = fs::read_to_string(profile.folder().join("metadata.json")).unwrap();
    assert_contains(&metadata, &["\"second\""]);
}

#[test]
fn the_agents_figures_are_roots_alone_until_root_opens_their_folder() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let [users, profiler] = [&users(), PROFILER].map(|program| profile.share(program));
    let usage = profile.folder().join("usage");
    let record_job = |id| {
        let agent = start(&profile, &cgroup, "");
        let mut process = Running::start(&mut job(&cgroup, id, ANN, &[&users, "second"]));
        agent.wait_for_metric(&["job_info"], |any| any.is_some());
        process.finish().succeeded();
        agent.stop();
        let host = usage.join(files_in(&usage).remove(0));
        let page = files_in(&host).into_iter().rfind(|name| name.ends_with(".json")).unwrap();
        host.join(page).metadata().unwrap().mode() & 0o777
    };
    let report_as = |uid| {
        let mut command = Command::new(&profiler);
        run(command.args(["report", "--view", "jobs"]).arg(profile.folder()).uid(uid).gid(uid))
    };
    assert_eq!(record_job(1), 0o600);
    assert_contains(&report_as(BEN).stderr, &["only root may read them"]);

    chown(&usage, None, Some(BEN)).unwrap();
    fs::set_permissions(&usage, Permissions::from_mode(0o750)).unwrap();
    assert_eq!(record_job(2), 0o640);
    assert_contains(&report_as(BEN).succeeded().stdout, &["2 61001 physics"]);
    assert!(!report_as(ANN).status.success());
}
