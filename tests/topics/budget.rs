//! Short threads and processes do not escape `--overhead`, and a pause counts as our cost.

use bprof_harness::{build, number};
use bprof_recording::Pause;

use crate::{assert_near, chunks, faults, profile};

#[test]
fn write_is_shed_though_no_one_task_exceeds_its_allowance() {
    let program = build("short_tasks", "gcc -O2 -pthread short_tasks.c");
    // The shortest processes end before they have probes of their own, and hit those of their parent.
    for shape in
        [["threads", "1000", "2000"], ["processes", "200", "10000"], ["processes", "2000", "1000"]]
    {
        let profile = profile();
        profile.launch("", &[&[program.as_str()], &shape[..]].concat());
        let summary = profile.summary();
        assert!(
            summary["shed_probes"].as_array().unwrap().contains(&"write".into()),
            "{shape:?}: {summary}"
        );
        assert!(number(&summary, "calls") < 1e6, "{shape:?}: {summary}");
        let share = 100.0 * number(&summary, "probe_cost_s") / number(&summary, "duration_s");
        assert!(number(&summary, "probe_overhead_pct") > share / 4.0, "{shape:?}: {summary}");
    }
}

#[test]
fn a_pause_is_our_cost_and_no_part_of_the_programs_time() {
    let profile = profile();
    // The program links MPICH, whose hundreds of probes it waits for.
    profile.launch("", &[&faults(), "scalar"]);
    let (summary, chunks) = (profile.summary(), chunks(&profile.recording()));
    let pauses: Vec<_> = chunks.iter().flat_map(|chunk| &chunk.pauses).collect();
    let paused_s = pauses.iter().map(|pause| pause.length_ns as f64 / 1e9).sum::<f64>();
    assert!(paused_s > 0.0 && paused_s <= number(&summary, "probe_cost_s"), "{summary}");

    let waits = chunks.iter().flat_map(|chunk| &chunk.waits).flat_map(|waits| waits.iter());
    let samples = chunks.iter().flat_map(|chunk| &chunk.samples).flat_map(|samples| samples.iter());
    let (mut blocked_s, mut during) = (0.0, 0);
    for (sample, wait) in samples.map(|it| (it, None)).chain(waits.map(|it| (it.sample, Some(it))))
    {
        blocked_s += wait.filter(|it| !it.is_runnable).map_or(0.0, |it| it.duration.seconds());
        let holds = |pause: &&Pause| {
            (pause.start_ns..pause.start_ns + pause.length_ns).contains(&sample.time.0)
        };
        during += usize::from(pauses.iter().any(holds));
    }
    assert_eq!(during, 0);

    // Time that is spent blocked in the loader is left out as well.
    let elapsed_s = number(&profile.compare(&[&profile], "scaling").rows[0], "time_s");
    assert_near(elapsed_s, number(&summary, "thread_s") - paused_s, blocked_s + 1e-6);
}
