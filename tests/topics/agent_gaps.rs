//! Time that the agent's recordings and figures leave out. All of it must be said.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use bprof_harness::{Cgroup, Profile, Running, View, number, run, wait_until};

use super::agent::{ANN, BEN, job, parts, start};
use crate::{assert_contains, assert_near, calls, chunks, files_in, profile};

const JOB: &str = "jobs/7-61001";

/// The seconds that the notes say are left out for the `cause`, or 0 if they do not name it.
fn left_out(view: &View, cause: &str) -> f64 {
    let notes = view.notes.split("This leaves out ").skip(1);
    let of_cause =
        notes.filter(|note| note.split_once(": ").is_some_and(|it| it.1.starts_with(cause)));
    of_cause.filter_map(|note| note.split(' ').next()?.parse::<f64>().ok()).sum()
}

fn wait_for_parts(profile: &Profile, count: usize) {
    wait_until("there are enough parts", || parts(profile, "7-61001").len() >= count);
}

#[test]
fn every_second_of_a_job_is_recorded_or_said_to_be_left_out() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let (calls, pause) = (profile.share(&calls()), Duration::from_secs(1));
    let before_start = Instant::now();
    let _busy = Running::start(&mut job(&cgroup, 7, ANN, &[&calls, "work", "1000"]));
    let after_start = Instant::now();
    sleep(pause);
    let agent = start(&profile, &cgroup, "-F 199");
    let before_first_agent = before_start.elapsed().as_secs_f64();
    wait_for_parts(&profile, 1);
    agent.stop();
    sleep(pause);
    let mut agent = start(&profile, &cgroup, "-F 199");
    wait_for_parts(&profile, 2);
    sleep(pause);
    agent.process.signal(libc::SIGKILL);
    agent.process.finish();
    sleep(pause);
    let agent = start(&profile, &cgroup, "-F 199");
    wait_for_parts(&profile, 3);
    let shortest = after_start.elapsed().as_secs_f64();
    agent.stop();
    // The kernel gives a process's start in ticks of 10 ms.
    let life = shortest - 0.02..before_start.elapsed().as_secs_f64() + 0.02;

    let causes =
        ["the job began earlier", "the agent was stopped", "a part of the recording was cut"];
    for name in ["summary", "tree"] {
        let view = profile.view_of(JOB, name);
        assert!(causes.iter().all(|cause| left_out(&view, cause) >= 1.0), "{}", view.notes);
        assert!(left_out(&view, causes[0]) <= before_first_agent + 0.02);
        assert_contains(&view.notes, &["The job was still running at"]);
    }
    // The time that is left out must not count as time in which the thread did nothing.
    let (summary, efficiency) =
        (profile.view_of(JOB, "summary"), profile.view_of(JOB, "efficiency"));
    let recorded = number(&summary.rows[0], "duration_s")
        - left_out(&summary, causes[1])
        - left_out(&summary, causes[2]);
    assert_near(number(&summary.rows[0], "thread_s"), recorded, 0.02);
    assert_near(
        number(&efficiency.rows[0], "value"),
        (number(&summary.rows[0], "cpu_s") / recorded).min(1.0),
        0.05,
    );
    let (of_parts, of_figures) = (profile.view_of(JOB, "jobs"), profile.view("jobs"));
    let said: f64 = causes.iter().map(|cause| left_out(&of_parts, cause)).sum();
    assert_near(number(&of_parts.rows[0], "uncovered_s"), said, 0.02);
    for jobs in [&of_parts, &of_figures] {
        let [allocated, uncovered] =
            ["allocated_s", "uncovered_s"].map(|key| number(&jobs.rows[0], key));
        assert!(
            uncovered >= 3.0 && life.contains(&(allocated / 2.0 + uncovered)),
            "{life:?} {}",
            jobs.rows[0]
        );
        assert_contains(&jobs.notes, &[&format!("These jobs also ran for {uncovered:.1} s")]);
    }
    assert_contains(&of_figures.notes, &["an agent was stopped", "still running", "such as 7"]);
    assert_eq!(left_out(&profile.view_of(JOB, "summary --from 0 --to 1ms"), ""), 0.0);

    let usage = profile.folder().join("usage");
    let host = usage.join(files_in(&usage).remove(0));
    fs::remove_file(host.join(files_in(&host).remove(0))).unwrap();
    let jobs = profile.view("jobs --since 7d");
    let row = &jobs.rows[0];
    assert!(
        life.contains(&(number(row, "allocated_s") / 2.0 + number(row, "uncovered_s"))),
        "{row}"
    );
    assert_contains(&jobs.notes, &["begin later than --since asks"]);
}

#[test]
fn a_profile_spans_renewals_and_a_report_names_each_part_that_it_lacks() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let calls = profile.share(&calls());
    let agent = start(&profile, &cgroup, "-F 199 --renew-every 1s");
    let busy = Running::start(&mut job(&cgroup, 7, ANN, &[&calls, "work", "1000"]));
    wait_for_parts(&profile, 1);
    let cpu_s = || {
        let counts = fs::read_to_string(format!("/proc/{}/schedstat", busy.pid())).unwrap();
        counts.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
    };
    let before = cpu_s();
    let (status, body) = agent.send("GET /debug/pprof/profile?seconds=6 HTTP/1.1\r\n\r\n");
    let used = cpu_s() - before;
    assert_eq!(status, 200);
    wait_for_parts(&profile, 6);
    agent.stop();
    fs::write(profile.scratch().join("cpu.gz"), body).unwrap();
    let pprof = |flags: &str| {
        let mut command = Command::new("go");
        command.args(["tool", "pprof", "-symbolize=none"]).args(flags.split(' ')).arg("cpu.gz");
        run(command.current_dir(profile.scratch())).succeeded().stdout
    };
    let top = pprof("-top -sample_index=samples");
    let samples = top.split("Total samples = ").nth(1).unwrap().split_whitespace().next().unwrap();
    let comments = pprof("-comments");
    let unrecorded =
        left_out(&View { notes: comments.clone(), rows: Vec::new() }, "the agent was restarting");
    // A profile is made of whole chunks, which are about a second long.
    assert!(
        unrecorded > 0.0 && samples.parse::<f64>().unwrap() / 199.0 > used - unrecorded - 1.2,
        "{used} {top}"
    );

    let all = parts(&profile, "7-61001");
    let extent = |part: &Path| {
        let row = profile.view_of(part.to_str().unwrap(), "summary").rows.remove(0);
        let start = number(&row, "started_unix_s");
        start..start + number(&row, "duration_s")
    };
    let extents: Vec<_> = all.iter().map(|part| extent(part)).collect();
    // A capture's first chunk is often too short for a sample. No part has it, and yet nothing is lost.
    let idle = all.iter().map(|part| chunks(part)[0].header.as_ref().unwrap().idle_before_ns);
    let watched_from: Vec<_> =
        idle.zip(&extents).map(|(ns, it)| it.start - ns as f64 / 1e9).collect();
    let between = |a: usize, b: usize| watched_from[b] - extents[a].end;
    let (missing, damaged) =
        ("parts of the recording are missing", "a part of the recording is damaged");
    let whole = profile.view_of(JOB, "summary");
    assert_near(left_out(&whole, ""), (1..all.len()).map(|it| between(it - 1, it)).sum(), 0.01);
    assert_eq!(left_out(&whole, missing), 0.0);

    fs::remove_file(&all[2]).unwrap();
    assert_near(left_out(&profile.view_of(JOB, "summary"), missing), between(1, 3), 0.02);
    // A power cut can leave a file of the right length with zeros in it.
    fs::write(&all[2], [0; 4096]).unwrap();
    let summary = profile.view_of(JOB, "summary");
    assert_near(left_out(&summary, missing), between(1, 3), 0.02);
    assert_contains(&summary.notes, &["cannot be read", all[2].to_str().unwrap()]);

    fs::remove_file(&all[0]).unwrap();
    let summary = profile.view_of(JOB, "summary");
    assert_contains(&summary.notes, &[&format!("s at the job's start: {missing}")]);
    assert!(
        left_out(&summary, missing) - between(1, 3) >= watched_from[1] - extents[0].start - 0.02
    );

    // A part's last chunk only marks its end, so the damage is put in the one before that.
    let mut bytes = fs::read(&all[4]).unwrap();
    let length = |at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize;
    let starts = std::iter::successors(Some(12), |&at| {
        Some(at + 8 + length(at)).filter(|&at| at < bytes.len())
    });
    let starts: Vec<_> = starts.collect();
    bytes[starts[starts.len() - 2] + 8] ^= 1;
    fs::write(&all[4], bytes).unwrap();
    let summary = profile.view_of(JOB, "summary");
    assert_near(left_out(&summary, damaged), watched_from[5] - extent(&all[4]).end, 0.02);
}

#[test]
fn whole_jobs_have_no_such_note_and_keep_their_time_when_the_rate_changes() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let calls = profile.share(&calls());
    let work = |id, uid| {
        let mut process = Running::start(&mut job(
            &cgroup,
            id,
            uid,
            &["sh", "-c", "sleep 0.3; $0 work 0.5", &calls],
        ));
        process.finish().succeeded();
    };
    let agent = start(&profile, &cgroup, "-F 997 -o out --set OUTPUT_PREFIX=mine");
    assert_contains(&agent.process.stderr(), &["no use in the agent: OUTPUT_PREFIX"]);
    std::thread::scope(|scope| {
        scope.spawn(|| work(8, BEN));
        work(7, ANN);
    });
    agent.stop();
    let both = profile.view_of(JOB, "summary out/jobs/8-61002");
    assert_near(number(&both.rows[0], "cpu_s"), 1.0, 0.15);
    for notes in [both.notes, profile.view("jobs").notes] {
        assert!(!["leave", "left out", "also ran"].iter().any(|it| notes.contains(it)), "{notes}");
    }

    let agent = start(&profile, &cgroup, "-F 199");
    work(7, ANN);
    agent.stop();
    let summary = profile.view_of(JOB, "summary");
    assert_near(number(&summary.rows[0], "cpu_s"), 1.0, 0.15);
    assert_contains(&summary.notes, &["thinned to 199 Hz"]);
}
