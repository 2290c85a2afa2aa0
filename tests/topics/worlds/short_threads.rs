//! Threads and processes that end before their timers have sampled all their time.

use bprof_harness::{NO_FILES, Profile, build, number};

use crate::{assert_contains, assert_near, profile};

/// Gives the profile, and by the workload's own clocks the CPU time of its tasks and of all of it.
fn record(arguments: &str) -> (Profile, f64, f64) {
    let (profile, program) =
        (profile(), build("short_threads", "gcc -O2 -pthread short_threads.c"));
    let words: Vec<_> = [&*program].into_iter().chain(arguments.split(' ')).collect();
    let printed = profile.launch(&format!("--probes none {NO_FILES}"), &words).stdout;
    let seconds: Vec<f64> = printed.split_whitespace().map(|word| word.parse().unwrap()).collect();
    (profile, seconds[0], seconds[1])
}

#[test]
fn tasks_shorter_than_a_period_count_in_the_shares() {
    for kind in ["threads", "processes"] {
        let (profile, tasks, all) = record(&format!("{kind} 500 2 0.5"));
        let summary = profile.view("summary");
        assert_near(number(&summary.rows[0], "cpu_s"), all, 0.1 * all);
        assert!(number(&summary.rows[0], "unsampled_s") > 0.5 * tasks, "{summary:?}");
        assert_contains(&summary.notes, &["is an estimate", "too short to be sampled"]);
        let share = number(profile.view("functions").row("name", "long_work"), "with_callees_pct");
        assert_near(share, 100.0 * 0.5 / all, 6.0);
        let categories = profile.view("categories");
        assert_near(categories.sum("time_s", |row| row["level"] == "thread"), all, 0.1 * all);
    }
}

#[test]
fn the_last_period_of_each_thread_goes_to_what_it_was_seen_doing() {
    let (profile, tasks, _) = record("threads 150 9 0");
    let functions = profile.view("functions");
    let share = number(functions.row("name", "short_work"), "with_callees_pct");
    assert_near(share / 100.0 * number(&profile.summary(), "cpu_s"), tasks, 0.1 * tasks);
    // They ran one after another, so they count as one thread that is busy all the time.
    assert_eq!(profile.summary()["label"], "1x1");
    assert_contains(&profile.view("efficiency").notes, &["of 1 working threads"]);
}
