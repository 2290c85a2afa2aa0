//! Where the time went, and how far the recording can be trusted.

use std::collections::BTreeMap;

use bprof_recording::{Completeness, Ending, Nanos};
use serde::Serialize;

use super::{Table, Traced, categories, findings, functions};
use crate::run::{Process, Thread};
use crate::statistics::percent;
use crate::teams::{Team, Teams, WORKING_SHARE};
use crate::{Error, Run, nodes, notes};

/// The run as a whole.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The wall time that was recorded.
    pub duration_s: f64,
    /// The processes, launchers aside.
    pub processes: usize,
    /// Their threads.
    pub threads: usize,
    /// Their samples.
    pub samples: u64,
    /// The share of those whose stack is whole.
    pub complete_stacks_pct: Option<f64>,
    /// Events of any kind that were lost.
    pub lost_events: u64,
    /// The functions whose probes were removed to keep within the overhead.
    pub shed_probes: Vec<String>,
    /// The run's name in comparisons.
    pub label: String,
    /// The program that used the most CPU time.
    pub program: Option<String>,
    /// The hosts.
    pub hosts: Vec<String>,
    /// The MPI ranks of all worlds.
    pub ranks: usize,
    /// The MPI worlds.
    pub worlds: usize,
    /// The launchers, which no figure includes.
    pub launchers: Vec<String>,
    /// The CPU time that the samples stand for, with `unsampled_s`.
    pub cpu_s: f64,
    /// An estimate of the CPU time of threads that were too short to be sampled.
    pub unsampled_s: f64,
    /// The time that the threads spent off their CPUs, if it was recorded.
    pub off_cpu_s: Option<f64>,
    /// The threads' lives, summed. It is about `cpu_s` and `off_cpu_s` together.
    pub thread_s: f64,
    /// An estimate of what probes cost all threads, over the whole recording.
    pub probe_cost_s: f64,
    /// An estimate of the largest share of its life that probes and pauses cost any one thread.
    /// Short threads that ran one after another count as one thread.
    pub probe_overhead_pct: Option<f64>,
    /// The traced calls.
    pub calls: u64,
    /// The mean time that the BPF program took for a sample, of any process.
    pub bpf_s_per_sample: Option<f64>,
    /// When the recording began, in seconds since 1970.
    pub started_unix_s: f64,
    /// Whether a recording lacks its end.
    pub cut_short: bool,
    /// What the text shows besides, which other formats have as views of their own.
    #[serde(skip)]
    pub highlights: Highlights,
}

/// The leading rows of other views.
#[derive(Clone, Debug, Default)]
pub struct Highlights {
    /// All of the categories view.
    pub categories: Vec<categories::Row>,
    /// All of the functions view.
    pub functions: Vec<functions::Row>,
    /// The traced functions, the longest first.
    pub calls: Vec<CallTotal>,
    /// All of the findings view.
    pub findings: Vec<findings::Row>,
}

/// All calls of one function.
#[derive(Clone, Debug, Default)]
pub struct CallTotal {
    /// Its name.
    pub name: String,
    /// The number of calls.
    pub count: u64,
    /// Their wall time, summed over threads.
    pub time_s: f64,
}

/// One row.
pub fn compute(run: &Run) -> Result<Table<Row>, Error> {
    of(&Traced::of(run)?)
}

/// The same, from calls that have been read.
pub fn of(traced: &Traced<'_>) -> Result<Table<Row>, Error> {
    let (run, paths, teams) = (traced.run, &traced.scopes.paths, Teams::of(traced.run));
    let functions = functions::of_teams(run, &teams).rows;
    let mut by_name = BTreeMap::<&str, CallTotal>::new();
    let times = (0..paths.paths.len()).map(|path| (path, traced.tree.of(path).0));
    for (path, times) in times.filter(|(_, times)| times.count > 0) {
        let total = by_name.entry(paths.label(path)).or_insert_with(|| CallTotal {
            name: paths.label(path).to_string(),
            ..CallTotal::default()
        });
        (total.count, total.time_s) = (total.count + times.count, total.time_s + times.sum);
    }
    let mut calls: Vec<_> = by_name.into_values().collect();
    calls.sort_by(|a, b| b.time_s.total_cmp(&a.time_s));

    let processes = run.selected_processes();
    let samples = run.samples.iter().map(|samples| samples.count).sum();
    let complete =
        run.samples.iter().filter(|samples| samples.completeness == Completeness::Complete);
    let threads = || processes.iter().flat_map(|process| process.selected_threads.iter().copied());
    let waited = run
        .waits
        .iter()
        .map(|waits| Nanos(waits.totals.ns).seconds())
        .fold(0.0, |sum, seconds| sum + seconds);
    let row = Row {
        duration_s: run.duration().seconds(),
        processes: processes.len(),
        threads: threads().filter(|&thread| !run.openmp.is_helper(thread)).count(),
        samples,
        complete_stacks_pct: percent(complete.map(|samples| samples.count).sum(), samples),
        lost_events: run.nodes.iter().map(|node| node.progress.lost()).fold(0, u64::saturating_add),
        shed_probes: notes::shed(run).into_keys().map(String::from).collect(),
        label: label_of(run, &teams),
        program: busiest_program(run),
        hosts: nodes::hosts(run),
        ranks: ranks_of_worlds(run).iter().sum(),
        worlds: run.worlds().len(),
        launchers: notes::launchers(run),
        cpu_s: Nanos(run.sampled_ns()).seconds(),
        unsampled_s: Nanos(run.unsampled_ns()).seconds(),
        off_cpu_s: run.nodes.iter().all(|node| node.header.has_waits).then_some(waited),
        thread_s: threads()
            .map(|thread| (run.life_of(thread), run.node_of(thread)))
            .map(|(life, node)| {
                life.end.since(life.start).seconds() - node.unrecorded_within(&life)
            })
            .sum(),
        probe_cost_s: threads()
            .map(|thread| Nanos(run.threads[thread].probe_cost_ns).seconds())
            .sum(),
        probe_overhead_pct: probe_overhead_pct(run, threads()),
        calls: calls.iter().map(|total| total.count).sum(),
        bpf_s_per_sample: bpf_s_per_sample(run),
        started_unix_s: run
            .nodes
            .iter()
            .map(|node| Nanos(node.header.started_unix_ns))
            .min()
            .unwrap_or_default()
            .seconds(),
        cut_short: run.nodes.iter().any(|node| node.ending != Ending::Finished),
        highlights: Highlights {
            categories: categories::compute(run).rows,
            findings: findings::rows(traced, &teams, &functions)?,
            functions,
            calls,
        },
    };
    let mut table = Table::of_samples("summary", run, vec![row]);
    table.notes.extend(notes::tracing(run));
    Ok(table)
}

/// The user's label, or the ranks of the largest world by threads, as `8x4`.
pub(crate) fn label(run: &Run) -> String {
    label_of(run, &Teams::of(run))
}

fn label_of(run: &Run, teams: &Teams) -> String {
    if let Some(node) = run.nodes.iter().find(|node| !node.header.label.is_empty()) {
        return node.header.label.clone();
    }
    let least = WORKING_SHARE * teams.members().map(|member| member.cpu).fold(0.0, f64::max);
    let running = |team: &Team| team.members.iter().filter(|member| member.cpu > least).count();
    let threads = teams.teams.iter().map(running).max().unwrap_or(0).max(1);
    format!("{}x{threads}", ranks_of_worlds(run).into_iter().max().unwrap_or(1))
}

/// How many ranks each world has.
fn ranks_of_worlds(run: &Run) -> Vec<usize> {
    let processes = run.selected_processes().into_iter();
    let mut ranks: Vec<_> = processes.filter_map(|it| Some((it.world, it.record.rank?))).collect();
    ranks.dedup();
    ranks.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len).collect()
}

pub(super) fn cpu_by_thread(run: &Run) -> Vec<u64> {
    let mut busy = vec![0; run.threads.len()];
    run.samples.iter().for_each(|samples| busy[samples.thread] += samples.ns);
    busy
}

pub(crate) fn busiest_program(run: &Run) -> Option<String> {
    busiest_of(&run.selected_processes(), &cpu_by_thread(run))
}

pub(super) fn busiest_of(processes: &[&Process], cpu_by_thread: &[u64]) -> Option<String> {
    let mut times = BTreeMap::<_, u64>::new();
    for process in processes {
        let threads = process.selected_threads.iter().map(|&thread| cpu_by_thread[thread]);
        *times.entry(&process.record.name).or_default() += threads.sum::<u64>();
    }
    // Of equals the first process wins, which is the command itself.
    let names = processes.iter().rev().map(|process| &process.record.name);
    names.max_by_key(|name| times[name]).cloned()
}

fn bpf_s_per_sample(run: &Run) -> Option<f64> {
    let samples: u64 = run.nodes.iter().map(|node| node.samples).sum();
    let seconds: f64 =
        run.nodes.iter().map(|node| Nanos(node.progress.sampling_ns).seconds()).sum();
    (samples > 0 && seconds > 0.0).then(|| seconds / samples as f64)
}

fn probe_overhead_pct(run: &Run, threads: impl Iterator<Item = usize>) -> Option<f64> {
    /// By itself, a thread that lives for a moment and makes a few calls says nothing about the job.
    const SHORTEST_LIFE_SHARE: u64 = 10;
    let (mut shares, mut short) = (Vec::new(), BTreeMap::<_, (u64, u64)>::new());
    for thread in threads {
        let (Thread { record, probe_cost_ns, .. }, node) =
            (&run.threads[thread], run.node_of(thread));
        let recorded = node.progress.time_ns;
        let life = record.end_ns.unwrap_or(recorded).saturating_sub(record.start_ns);
        if life >= recorded / SHORTEST_LIFE_SHARE {
            shares.extend(percent(*probe_cost_ns, life));
        } else if *probe_cost_ns > 0 {
            let (cost, lives) = short.entry((node.threads.start, recorded)).or_default();
            (*cost, *lives) = (cost.saturating_add(*probe_cost_ns), lives.saturating_add(life));
        }
    }
    let of_short =
        short.into_iter().map(|((_, recorded), (cost, lives))| percent(cost, lives.max(recorded)));
    shares.into_iter().chain(of_short.flatten()).max_by(f64::total_cmp)
}
