//! Each finding's gain, against what a program's own clocks gain when its advice is followed.

use bprof_harness::{Mpi, NO_FILES, Profile, View, alone, cores, gpu_stand_in, number, run, text};

use crate::{assert_contains, assert_near, profile};

/// A gain is an estimate from samples, and may be off by this many points.
const POINTS: f64 = 10.0;

/// Which of a workload's clocks stands for its elapsed time, by its place in what it prints.
#[derive(Clone, Copy)]
enum Clock {
    Elapsed,
    /// The elapsed time with a CPU for each thread. Other load on the machine leaves it as it is.
    Path,
    /// The same for a program that has one CPU.
    Cpu,
}

/// A command, and its number of OpenMP threads.
#[derive(Clone)]
struct Job(Vec<String>, u32);

struct Recorded {
    profile: Profile,
    findings: View,
    clocks: Vec<f64>,
    closing: String,
}

fn advice(mpi: Mpi) -> String {
    mpi.build("advice", "mpicc -O3 -g -fopenmp advice.c")
}

/// The program planted and mended. Those for MPI get two ranks.
fn versions(program: &str) -> [Job; 2] {
    ["planted", "mended"].map(|state| {
        let words = [&advice(Mpi::Mpich), program, state];
        let is_mpi = program.starts_with("mpi");
        Job(if is_mpi { Mpi::Mpich.command(2, &words) } else { words.map(String::from).into() }, 2)
    })
}

/// Ranks that spin while they wait, but let any other thread have the CPU.
fn yielding(ranks: u32, program: &str) -> Job {
    let words = ["--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"];
    Job(
        Mpi::Open.command(ranks, &[&words[..], &[&advice(Mpi::Open), program, "planted"]].concat()),
        1,
    )
}

fn on_gpu(mode: &str, kernel_ms: u32, host_ms: u32) -> Job {
    Job(vec![gpu_stand_in(), mode.into(), kernel_ms.to_string(), host_ms.to_string()], 1)
}

fn clocks(output: &str) -> Vec<f64> {
    let lines = output.lines().filter_map(|line| line.strip_prefix("clocks "));
    lines.flat_map(|line| line.split(' ')).map(|word| word.parse().unwrap()).collect()
}

impl Job {
    fn on_cpus(self, list: &str) -> Self {
        Self([["taskset", "-c", list].map(String::from).into(), self.0].concat(), self.1)
    }

    fn record(&self) -> Recorded {
        let profile = profile();
        let mut command = profile.launcher(&format!("-F 499 {NO_FILES}"), &self.0);
        let finished = run(command.env("OMP_NUM_THREADS", self.1.to_string())).succeeded();
        let (findings, clocks) = (profile.view("findings"), clocks(&finished.stdout));
        Recorded { profile, findings, clocks, closing: finished.stderr }
    }

    fn clocks(&self) -> Vec<f64> {
        let (profile, mut command) = (profile(), bprof_harness::command(&self.0));
        command.current_dir(profile.scratch()).env("OMP_NUM_THREADS", self.1.to_string());
        clocks(&run(&mut command).succeeded().stdout)
    }
}

impl Recorded {
    /// The same without the time before and after the program's steps.
    fn in_steps(mut self) -> Self {
        let from = self.clocks[4] - number(&self.profile.summary(), "started_unix_s");
        let to = from + self.clocks[Clock::Elapsed as usize];
        self.findings = self.profile.view(&format!("findings --from {from:.3}s --to {to:.3}s"));
        self.clocks[3] = 0.0;
        self
    }

    /// The load balance by the program's own clocks. It rises when its lighter thread has to wait for a CPU.
    fn balance(&self) -> f64 {
        self.clocks[5]
    }

    /// The sum of the gains of the findings of these kinds.
    fn gain(&self, kinds: &[&str]) -> f64 {
        self.findings.sum("potential_pct", |row| kinds.contains(&text(row, "kind")))
    }

    /// The share of its time that is saved if its steps take `seconds`.
    fn saved(&self, clock: Clock, seconds: f64) -> f64 {
        let (steps, rest) = (self.clocks[clock as usize], self.clocks.get(3).unwrap_or(&0.0));
        100.0 * (steps - seconds) / (steps + rest)
    }

    #[track_caller]
    fn assert_gain(&self, kinds: &[&str], saved: f64) {
        assert!(
            (self.gain(kinds) - saved).abs() <= POINTS,
            "{kinds:?} saves {saved:.1}% of {:?}, but {:#?}",
            self.clocks,
            self.findings
        );
    }
}

/// The finding must say `says` and give the gain that the mended program has, which has no such finding.
#[track_caller]
fn assert_gains(kind: &str, [planted, mended]: [Job; 2], clock: Clock, says: &str) -> Recorded {
    alone();
    let (planted, mended) = (planted.record(), mended.record());
    planted.assert_gain(&[kind], planted.saved(clock, mended.clocks[clock as usize]));
    let row = planted.findings.row("kind", kind);
    assert!(text(row, "evidence").contains(char::is_numeric) && !text(row, "next_step").is_empty());
    assert_contains(&planted.closing, &[says]);
    assert!(mended.gain(&[kind]) == 0.0, "{:#?}", mended.findings);
    planted
}

/// The mended program is no faster, so there must be no such finding.
#[track_caller]
fn assert_gains_nothing(kind: &str, [planted, mended]: [Job; 2], clock: Clock) -> Recorded {
    alone();
    let planted = planted.record();
    assert_near(planted.saved(clock, mended.clocks()[clock as usize]), 0.0, POINTS / 2.0);
    assert!(planted.gain(&[kind]) == 0.0, "{:?} {:#?}", planted.clocks, planted.findings);
    planted
}

fn efficiency(recorded: &Recorded, metric: &str) -> f64 {
    number(recorded.profile.view("efficiency").row("metric", metric), "value")
}

#[test]
fn ranks_that_wait_for_one() {
    let planted =
        assert_gains("mpi_imbalance", versions("mpi-ranks"), Clock::Path, "wait for rank 1");
    assert_near(efficiency(&planted, "mpi_load_balance"), planted.balance(), 0.08);
    let product =
        efficiency(&planted, "load_balance") * efficiency(&planted, "communication_efficiency");
    assert_near(efficiency(&planted, "parallel_efficiency"), product, 1e-9);
}

#[test]
fn ranks_that_take_turns_gain_nothing_from_equal_turns() {
    assert_gains_nothing("mpi_imbalance", versions("mpi-turns"), Clock::Path);
}

#[test]
fn each_world_has_its_own_busiest_rank_and_its_share_of_the_run() {
    alone();
    let [Job(launch, _), mended] = versions("mpi-ranks");
    let script = format!("BUSY_RANK=1 {0}; BUSY_RANK=0 {0}", launch.join(" "));
    let both = Job(["sh", "-c", &script].map(String::from).into(), 1).record();
    let path = mended.clocks()[Clock::Path as usize];
    for (world, says) in [(0, "rank 1 of world 0"), (1, "rank 0 of world 1")] {
        let row = both.findings.row("world", world);
        assert_contains(text(row, "finding"), &[says]);
        assert_contains(text(row, "next_step"), &[&format!("--world {world}")]);
        assert_near(
            number(row, "potential_pct"),
            both.saved(Clock::Path, path) / 2.0,
            POINTS / 2.0,
        );
    }
    assert!(both.gain(&["oversubscription", "bad_pinning"]) == 0.0, "{:#?}", both.findings);
}

#[test]
fn many_tiny_messages() {
    assert_gains("tiny_messages", versions("mpi-tiny"), Clock::Path, "many tiny messages");
}

#[test]
fn tiny_messages_among_large_ones_gain_nothing_from_packing() {
    assert_gains_nothing("tiny_messages", versions("mpi-tiny-and-large"), Clock::Path);
}

#[test]
fn threads_with_unequal_work() {
    let says = "region in parallel_loop (advice.c:";
    let planted = assert_gains("openmp_imbalance", versions("threads"), Clock::Path, says);
    assert_near(efficiency(&planted, "openmp_load_balance"), planted.balance(), 0.08);
}

#[test]
fn a_serial_section() {
    assert_gains("serial_code", versions("serial"), Clock::Path, "most of all in prepare");
}

#[test]
fn threads_gain_nothing_on_a_rank_that_waits_for_another() {
    assert_gains_nothing("openmp_imbalance", versions("mpi-threads"), Clock::Path);
    assert_gains_nothing("serial_code", versions("mpi-serial"), Clock::Path);
}

#[test]
fn threads_on_one_cpu_gain_nothing_from_sharing_work() {
    for (kind, program) in [("openmp_imbalance", "threads"), ("serial_code", "serial")] {
        assert_gains_nothing(kind, versions(program).map(|job| job.on_cpus("0")), Clock::Cpu);
    }
}

/// The machine has no more cores to give, so the program's own clocks say what it would take with them.
#[test]
fn more_threads_than_cores() {
    alone();
    let [Job(command, _), _] = versions("even-threads");
    let crowded = Job(command, 3 * cores()).record();
    let saved = crowded.saved(Clock::Elapsed, crowded.clocks[Clock::Path as usize]);
    crowded.assert_gain(&["oversubscription"], saved);
    assert_contains(&crowded.closing, &["more busy threads than CPUs"]);
}

#[test]
fn threads_pinned_to_one_core() {
    alone();
    let [job, _] = versions("even-threads");
    let (pinned, free) = (job.clone().on_cpus("0").record(), job.record());
    pinned.assert_gain(
        &["bad_pinning"],
        pinned.saved(Clock::Elapsed, free.clocks[Clock::Path as usize]),
    );
    assert_contains(&pinned.closing, &["2 busy threads are pinned to CPU 0"]);
    assert!(free.gain(&["bad_pinning", "oversubscription"]) == 0.0, "{:#?}", free.findings);
}

#[test]
fn ranks_that_only_spin_gain_nothing_from_more_cores() {
    alone();
    for job in [yielding(4, "mpi-one-works").on_cpus("0,1"), yielding(2, "mpi-turns").on_cpus("0")]
    {
        // Open MPI's start is crowded too, and the program cannot time its work in that.
        let crowded = job.record().in_steps();
        // All that there is to gain is the time for which the working rank had no CPU.
        let saved = crowded.saved(Clock::Elapsed, crowded.clocks[Clock::Path as usize]);
        crowded.assert_gain(&["oversubscription", "bad_pinning"], saved);
    }
}

#[test]
fn a_hot_scalar_loop() {
    assert_gains("scalar_loop", versions("scalar"), Clock::Path, "scalar_update is not vectorized");
}

#[test]
fn a_loop_gains_only_until_another_rank_is_the_slowest() {
    alone();
    let [planted, mended] = versions("mpi-scalar-leads");
    let planted = planted.record();
    let saved = planted.saved(Clock::Path, mended.clocks()[Clock::Path as usize]);
    planted.assert_gain(&["scalar_loop"], saved);
    for program in ["mpi-scalar-waits", "mpi-scalar-halves"] {
        assert_gains_nothing("scalar_loop", versions(program), Clock::Path);
    }
}

#[test]
fn many_small_writes() {
    assert_gains("small_io", versions("writes"), Clock::Path, "small calls of write on");
}

#[test]
fn small_writes_in_a_helper_thread_gain_nothing_from_buffering() {
    assert_gains_nothing("small_io", versions("helper-writes"), Clock::Path);
}

#[test]
fn a_host_that_takes_turns_with_the_stand_in_gpu() {
    let jobs = ["in-turns", "overlapped"].map(|mode| on_gpu(mode, 50, 30));
    assert_gains("gpu_wait", jobs, Clock::Elapsed, "waits most in hipStreamSynchronize");
}

#[test]
fn a_host_with_no_work_gains_from_faster_kernels_on_the_stand_in_gpu_and_not_from_overlap() {
    let jobs = ["in-turns", "overlapped"].map(|mode| on_gpu(mode, 100, 0));
    let waiting = assert_gains_nothing("gpu_wait", jobs, Clock::Elapsed);
    let saved = waiting.saved(Clock::Elapsed, on_gpu("in-turns", 50, 0).clocks()[0]);
    waiting.assert_gain(&["gpu_bound"], saved);
}
