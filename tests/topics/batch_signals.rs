//! The signals that a batch system sends to the profiler that launched its job.

use std::os::unix::process::CommandExt;

use bprof_harness::{Profile, Running, build, number, wait_until};
use libc::{SIGALRM, SIGHUP, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use crate::{profile, ready};

const PASSED_ON: [i32; 6] = [SIGUSR1, SIGUSR2, SIGALRM, SIGHUP, SIGQUIT, SIGTERM];

/// Launches a job that prints each of `handled` when it arrives, and exits with 7 when its input ends.
fn launch(profile: &Profile, handled: &[i32]) -> Running {
    let mut job = vec![build("signalled", "gcc -O2 signalled.c")];
    job.extend(handled.iter().map(i32::to_string));
    let mut launcher = profile.launcher("", &job);
    // The tests may run under nohup or in a script's background, and would pass that on.
    // SAFETY: signal may be called after a fork, and no handler is installed.
    unsafe {
        launcher.pre_exec(|| {
            PASSED_ON.into_iter().for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
            Ok(())
        })
    };
    ready(&mut launcher)
}

#[track_caller]
fn assert_is_finished(profile: &Profile) {
    let summary = profile.summary();
    assert!(summary["cut_short"] == false && number(&summary, "calls") > 0.0, "{summary}");
}

#[test]
fn each_reaches_a_job_that_handles_it_once_each_time_and_the_job_sets_the_status() {
    let (profile, mut expected) = (profile(), String::from("ready\n"));
    let mut profiler = launch(&profile, &PASSED_ON);
    // A job is warned more than once, so a second signal must not mean more to the profiler than the first.
    for signal in [PASSED_ON, PASSED_ON].concat() {
        profiler.signal(signal);
        expected += &format!("got {signal:02}\n");
        let mut printed = String::new();
        wait_until("the job has got the signal", || {
            let has_exited = profiler.has_exited();
            printed = profiler.stdout();
            has_exited || printed.len() >= expected.len()
        });
        assert_eq!(printed, expected, "{}", profiler.stderr());
    }
    let finished = profiler.finish();
    assert_eq!(
        (finished.status.code(), finished.stdout),
        (Some(7), expected),
        "{}",
        finished.stderr
    );
    assert_is_finished(&profile);
}

#[test]
fn each_kills_a_job_that_does_not_handle_it_and_the_status_says_which() {
    for signal in PASSED_ON {
        let profile = profile();
        let mut profiler = launch(&profile, &[]);
        profiler.signal(signal);
        // The job's input stays open until then, so nothing but the signal can have ended it.
        wait_until("the profiler has exited", || profiler.has_exited());
        let finished = profiler.finish();
        assert_eq!(finished.status.code(), Some(128 + signal), "{finished:?}");
        assert_is_finished(&profile);
    }
}
