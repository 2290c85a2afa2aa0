//! Short threads and processes do not escape `--overhead`.

use bprof_harness::{build, number};

use crate::profile;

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
