//! Whatever events were lost, the results are right again once events flow.

use std::collections::BTreeMap;
use std::fs;

use bprof_harness::{NO_FILES, Profile, Running, build, frame_names, number, text, wait_until};
use bprof_recording::Chunk;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{assert_contains, chunks, profile, seeded};

const FLAGS: &str = "--overhead off --probes none --function overflow:call_* \
    --function overflow:marker --function overflow:flood";

/// A launch of a program such as `overflow.c`, which waits for the test at each step.
pub(super) struct Overflowing {
    profile: Profile,
    pub(super) profiler: Running,
    steps: u32,
}

impl Overflowing {
    fn start(arguments: &[&str]) -> Self {
        let program = build("overflow", "gcc -O2 -g -pthread overflow.c");
        Self::of(FLAGS, &[&[program.as_str()], arguments].concat())
    }

    pub(super) fn of(flags: &str, command: &[&str]) -> Self {
        let profile = profile();
        let profiler =
            Running::start(&mut profile.launcher(&format!("{flags} {NO_FILES}"), command));
        Self { profile, profiler, steps: 0 }
    }

    fn await_step(&mut self) {
        self.steps += 1;
        self.profiler.wait_for(&format!("step {}.", self.steps));
    }

    /// Stops the profiler while the program fills the ring and goes on to its next step.
    pub(super) fn lose_events(&mut self) {
        self.await_step();
        self.profiler.signal(libc::SIGSTOP);
        let stat = format!("/proc/{}/stat", self.profiler.pid());
        wait_until("the profiler has stopped", || {
            fs::read_to_string(&stat).unwrap().contains(") T ")
        });
        self.profiler.send("\n");
        self.await_step();
        self.profiler.signal(libc::SIGCONT);
        // A chunk that was due when the profiler stopped may be written before it reads the ring.
        let written = self.chunks().len();
        wait_until("the profiler has read the ring", || self.chunks().len() >= written + 2);
    }

    fn chunks(&self) -> Vec<Chunk> {
        let recording = self.profile.recording();
        let is_begun = fs::metadata(&recording).is_ok_and(|file| file.len() > 0);
        if is_begun { chunks(&recording) } else { Vec::new() }
    }

    fn recorded_ns(&self) -> u64 {
        self.chunks().last().and_then(|chunk| chunk.progress).map_or(0, |it| it.time_ns)
    }

    pub(super) fn finish(mut self) -> Profile {
        self.profiler.finish().succeeded();
        self.profile
    }
}

/// How often the script calls `marker` under each chain of calls, outside the losses.
fn expected_markers(script: &str) -> BTreeMap<String, u64> {
    let (mut markers, mut chain, mut is_lost) = (BTreeMap::new(), String::new(), false);
    for step in script.chars() {
        match step {
            'a'..='c' => chain.push(step),
            ')' => _ = chain.pop(),
            'm' if !is_lost => *markers.entry(chain.clone()).or_default() += 1,
            '[' | ']' => is_lost = step == '[',
            _ => {}
        }
    }
    markers
}

fn markers_in_tree(profile: &Profile) -> BTreeMap<String, u64> {
    let (mut markers, mut chain) = (BTreeMap::new(), String::new());
    for row in profile.view("tree").rows.iter().filter(|row| row["depth"] != 0) {
        chain.truncate(number(row, "depth") as usize - 1);
        match text(row, "name") {
            "marker" => {
                assert_eq!(row["partial"], 0);
                markers.insert(chain.clone(), number(row, "count") as u64);
            }
            name => chain.extend(name.chars().last()),
        }
    }
    markers
}

proptest! {
    #![proptest_config(seeded(3))]

    #[test]
    fn each_call_outside_a_loss_has_its_true_callers(
        rounds in vec(("[abc+]{2,4}[abcm+)]{4}", "[)m]{0,4}[abcm+)]{0,4}", "\\+?m[m)+]{3}m"), 3),
    ) {
        let rounds = rounds.iter().map(|(before, lost, after)| format!("{before}[{lost}]{after}"));
        let script: String = rounds.collect();
        let mut job = Overflowing::start(&["calls", &script]);
        for _ in script.matches('[') {
            job.lose_events();
            job.profiler.send("\n");
        }
        prop_assert_eq!(markers_in_tree(&job.finish()), expected_markers(&script));
    }
}

#[test]
fn the_call_after_a_loss_is_not_shed_for_what_the_lost_ones_cost() {
    let program = build("overflow", "gcc -O2 -g -pthread overflow.c");
    let flags = FLAGS.replace("--overhead off", "--overhead 3%");
    let mut job = Overflowing::of(&flags, &[&program, "calls", "[!a)]m[]m"]);
    for _ in 0..2 {
        job.lose_events();
        job.profiler.send("\n");
    }
    let profile = job.finish();
    assert_eq!(profile.summary()["shed_probes"], serde_json::json!(["flood"]));
    assert_eq!(markers_in_tree(&profile), [(String::new(), 2)].into());
}

#[test]
fn a_library_that_was_loaded_during_a_loss_gets_its_names_and_its_probes() {
    let program = build("overflow", "gcc -O2 -g -pthread overflow.c");
    let plugin =
        build("late.so", "gcc -O2 -shared -fPIC -DNAME=late_plugin -DFRAME_BYTES=200 plugin.c");
    let flags = format!("{FLAGS} --function late_plugin");
    let mut job = Overflowing::of(&flags, &[&program, "library", &plugin]);
    job.lose_events();
    let recovered_ns = job.recorded_ns() + 1_500_000_000;
    job.profiler.send("\n");
    wait_until("the recovery is over", || job.recorded_ns() > recovered_ns);
    job.profiler.send("\n");
    let profile = job.finish();
    let tree = profile.view("tree");
    assert_eq!(["count", "partial"].map(|key| tree.sum_named(key, "late_plugin")), [5.0, 0.0]);
    let stacks = profile.view(&format!("stacks --from {recovered_ns}ns"));
    let is_right = |row: &_| {
        let names = frame_names(row);
        names.contains(&"late_plugin") && names.contains(&"__libc_start_main")
    };
    assert!(stacks.sum("samples", is_right) > 0.8 * stacks.sum("samples", |_| true), "{stacks:?}");
}

#[test]
fn threads_that_woke_slept_exited_or_ran_exec_during_a_loss_are_seen_as_they_are() {
    let mut job = Overflowing::start(&["threads"]);
    job.lose_events();
    // A recovery takes two rounds of the drain, and begins within a second of the one before.
    let recovered_ns = job.recorded_ns() + 1_500_000_000;
    let end_ns = recovered_ns + 1_000_000_000;
    job.profiler.send("\n");
    wait_until("a further second is recorded", || job.recorded_ns() > end_ns);
    let profile = job.finish();
    let window = format!("--from {recovered_ns}ns --to {end_ns}ns");

    let tree = profile.view(&format!("tree {window}"));
    assert_contains(&tree.notes, &["lost"]);
    assert_eq!(tree.sum_named("count", "call_that_ends"), 0.0);
    assert_eq!(tree.sum_named("sum_s", "call_that_hangs"), 1.0);
    // The main thread, the two that are left, and the child.
    assert_eq!(tree.sum("count", |row| row["depth"] == 0), 4.0);
    assert_eq!(tree.sum("count", |row| row["rank"] == 7), 1.0);

    let waits = profile.view(&format!("waits {window}"));
    let asleep_in = |name| waits.sum("time_s", |row| frame_names(row).contains(&name));
    assert_eq!(["call_that_ends", "exits"].map(asleep_in), [0.0, 0.0]);
    assert!((asleep_in("call_that_hangs") - 1.0).abs() < 1e-6, "{waits:?}");
}
