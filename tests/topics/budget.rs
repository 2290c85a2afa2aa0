//! Short threads, short processes and system calls do not escape `--overhead`, and a pause counts as our cost.

use std::fs;

use bprof_harness::{Mpi, Running, build, command, number, wait_until};
use bprof_recording::Pause;

use crate::{assert_near, chunks, faults, profile, ready};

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

/// From `linux/bpf.h`.
const BPF_LSM_MAC: u32 = 27;
const MANY_SYSTEM_CALLS: &str = "dd if=/dev/zero of=/dev/null bs=1";

/// What the kernel says of the profiler's descriptors, which include its links.
fn links_of(profiler: &Running) -> String {
    let entries = fs::read_dir(format!("/proc/{}/fdinfo", profiler.pid())).unwrap().flatten();
    entries.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect()
}

fn slows_system_calls(profiler: &Running) -> bool {
    links_of(profiler).contains("tp_name:\tsys_exit")
}

/// A kernel that runs BPF's security hooks never needs the tracepoint.
fn assert_can_pause(profiler: &Running) {
    let has_security_hook = links_of(profiler).contains(&format!("attach_type:\t{BPF_LSM_MAC}\n"));
    assert!(slows_system_calls(profiler) != has_security_hook);
}

#[test]
fn the_tracepoint_that_pauses_goes_while_the_job_pays_too_much_and_is_back_for_mpirun() {
    // So soon after a detach, the kernel makes an attach wait for a grace period.
    let rank = ["sh", "-c", r#"sleep 1; exec "$0" mpi-ranks"#, &faults()];
    let (profile, job) = (profile(), Mpi::Mpich.command(2, &rank));
    let script = format!(r#"echo ready; read go; {MANY_SYSTEM_CALLS} & read stop; kill $!; "$@""#);
    let words = [&["sh".into(), "-c".into(), script, "sh".into()], &job[..]].concat();
    let mut profiler = ready(&mut profile.launcher("--probes mpi", &words));
    assert_can_pause(&profiler);
    profiler.send("\n");
    wait_until("the tracepoint is detached", || !slows_system_calls(&profiler));
    profiler.finish().succeeded();
    let calls = profile.view("mpi");
    let count = |name: &str| calls.sum("count", |row| row["call"] == name);
    assert_eq!([count("MPI_Init"), count("MPI_Barrier")], [2.0, 10.0]);
    assert!(!calls.notes.contains("attached to running code"), "{}", calls.notes);
}

#[test]
fn the_tracepoint_that_pauses_goes_while_another_process_pays_too_much() {
    let profile = profile();
    let mut profiler = ready(&mut profile.launcher("", &["sh", "-c", "echo ready; cat"]));
    assert_can_pause(&profiler);
    let outsider = Running::start(&mut command(&Vec::from_iter(
        MANY_SYSTEM_CALLS.split(' ').map(String::from),
    )));
    wait_until("the tracepoint is detached", || !slows_system_calls(&profiler));
    drop(outsider);
    profiler.finish().succeeded();
    assert_eq!(profile.summary()["processes"], 2);
}
