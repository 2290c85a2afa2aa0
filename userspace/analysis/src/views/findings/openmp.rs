//! Findings about OpenMP.

use std::collections::BTreeMap;

use bprof_recording::{Completeness, Nanos};
use rustc_hash::FxHashMap;

use super::activity::{Activity, State};
use super::change::{Change, Portion};
use super::{Candidate, Facts, MOST_OF_A_KIND, cores};
use crate::Category;
use crate::openmp::{Measures, Share};
use crate::teams::Member;
use crate::views::openmp::{self, Row};

const BALANCED: f64 = 0.8;
/// With more waiting for a CPU than this, a region's single runs show the scheduler and not the program.
const CROWDED_PCT: f64 = 5.0;
const NOTABLE_SERIAL_PCT: f64 = 10.0;

/// One process's part in a region, in seconds.
#[derive(Clone, Copy)]
struct Imbalance {
    mean_work: f64,
    /// How much longer than that its slowest threads work.
    excess: f64,
}

pub(super) fn imbalance<'a>(facts: &'a Facts<'a>, measures: &Measures) -> Vec<Candidate<'a>> {
    let run = facts.run;
    let members: FxHashMap<_, _> = facts.members().map(|member| (member.thread, member)).collect();
    let is_crowded = members.values().any(|member| facts.percent(member.runnable) > CROWDED_PCT);
    // A region is one fault, however many worlds run it.
    let mut regions = BTreeMap::<String, (Vec<Row>, BTreeMap<usize, Imbalance>)>::new();
    for (row, shares) in openmp::regions(run, measures) {
        let (rows, processes) = regions.entry(place(&row)).or_default();
        processes.extend(imbalances(
            facts,
            &members,
            &shares,
            row.load_balance.filter(|_| !is_crowded),
        ));
        rows.push(row);
    }
    let uneven = regions.into_iter().filter_map(|(place, (rows, processes))| {
        let worst = *processes.values().max_by(|a, b| a.excess.total_cmp(&b.excess))?;
        let balance = worst.mean_work / (worst.mean_work + worst.excess);
        let excess: f64 = processes.values().map(|imbalance| imbalance.excess).sum();
        (balance < BALANCED && facts.is_notable(excess))
            .then_some((excess, balance, place, rows, processes))
    });
    let mut uneven: Vec<_> = uneven.collect();
    uneven.sort_by(|a, b| b.0.total_cmp(&a.0));
    let candidates = uneven.into_iter().take(MOST_OF_A_KIND).map(|(_, balance, place, rows, processes)| {
        let portion = Portion::of(move |stack, state| {
            matches!(facts.activities.of(stack, state), (Activity::Work | Activity::Sleep, true))
        });
        let (totals, mut works) = (portion.totals(run), BTreeMap::<usize, f64>::new());
        for (&(thread, _), seconds) in &totals {
            *works.entry(run.threads[thread].process).or_default() += seconds;
        }
        let portion = portion.with_shares(&totals, |thread, _| {
            let process = run.threads[thread].process;
            processes.get(&process).map_or(0.0, |imbalance| imbalance.excess / works[&process])
        });
        Candidate {
            kind: "openmp_imbalance", world: if let [row] = &rows[..] { row.world } else { run.no_world() },
            finding: format!(
                "The threads have unequal work in the parallel region in {place}."
            ),
            evidence: format!(
                "Its load balance is {balance:.2} on {} threads, which wait for {:.2} s and work \
                 for {:.2} s in it.",
                rows.iter().map(|row| row.threads).max().unwrap_or(0), rows.iter().map(|row| row.wait_s).sum::<f64>(), rows.iter().map(|row| row.work_s).sum::<f64>()
            ),
            next_step:
                "Share that work evenly: try schedule(dynamic) if a loop has more iterations \
                        than threads, and split what a single or a section does. `--view openmp \
                        --per-thread` shows who waits."
                    .into(),
            change: Change::Parallelize(portion),
        }
    });
    candidates.collect()
}

/// By process. `balance` is that of the region's single runs, if those can be trusted.
fn imbalances(
    facts: &Facts<'_>,
    members: &FxHashMap<usize, &Member>,
    shares: &BTreeMap<usize, Share>,
    balance: Option<f64>,
) -> BTreeMap<usize, Imbalance> {
    let mut teams = BTreeMap::<usize, Vec<Share>>::new();
    for (thread, share) in shares {
        let member = members.get(thread).filter(|member| member.delayed > 0.0);
        let on_cpu = member.map_or(1.0, |member| member.useful / member.outside());
        let team = teams.entry(facts.run.threads[*thread].process).or_default();
        team.push(Share { work: share.work * on_cpu, ..*share });
    }
    let of_totals = |team: &[Share]| {
        let mean_work = team.iter().map(|share| share.work).sum::<f64>() / team.len() as f64;
        let most = team.iter().map(|share| share.work).fold(0.0, f64::max);
        Imbalance { mean_work, excess: most - mean_work }
    };
    // Totals hide that the slowest thread is another in each run. Where it is, every thread waits.
    let least_wait = |team: &[Share]| team.iter().map(|it| it.wait).fold(f64::MAX, f64::min);
    let sum = |field: &dyn Fn(&[Share]) -> f64| teams.values().map(|it| field(it)).sum::<f64>();
    let in_runs = balance
        .filter(|&balance| balance > 0.0)
        .map_or(0.0, |balance| sum(&|team| of_totals(team).mean_work) * (1.0 / balance - 1.0));
    let hidden = (in_runs - sum(&|team| of_totals(team).excess)).max(0.0);
    let hidden_share = hidden / sum(&least_wait).max(hidden).max(f64::MIN_POSITIVE);
    let each = teams.iter().map(|(&process, team)| {
        let Imbalance { mean_work, excess } = of_totals(team);
        (process, Imbalance { mean_work, excess: excess + hidden_share * least_wait(team) })
    });
    each.collect()
}

fn place(row: &Row) -> String {
    let source = row
        .file
        .as_ref()
        .zip(row.line)
        .map(|(file, line)| format!(" ({}:{line})", file.rsplit('/').next().unwrap_or(file)));
    format!("{}{}", row.region, source.unwrap_or_default())
}

pub(super) fn serial_code<'a>(facts: &'a Facts<'a>) -> Option<Candidate<'a>> {
    let (run, classifier) = (facts.run, &facts.activities.classifier);
    // For each main thread, how many threads could work beside each other on its code.
    let mut widths = FxHashMap::default();
    for team in facts.teams() {
        let workers = team.members[1..].iter().filter(|member| member.openmp > 0.0);
        let threads: Vec<_> = team.members[..1].iter().chain(workers).map(|it| it.thread).collect();
        let width = threads.len().min(cores::count(&cores::allowed(run, threads)));
        widths
            .extend(facts.leaders(team).filter(|_| width > 1).map(|thread| (thread, width as f64)));
    }
    // More threads do not read a file or load a library sooner.
    let is_serial = move |stack, state| {
        let is_io = |frame| classifier.of_frame(frame) == Category::Io;
        state == State::Running
            && facts.activities.of(stack, state) == (Activity::Work, false)
            && classifier.of_stack(stack) != Category::Others
            && !facts.activities.library_frames(stack).any(is_io)
    };
    let (mut times, mut functions) = (FxHashMap::<_, f64>::default(), BTreeMap::<_, u64>::new());
    // A stack that is cut short may be a region's.
    let whole = run.samples.iter().filter(|it| it.completeness == Completeness::Complete);
    for samples in
        whole.filter(|it| widths.contains_key(&it.thread) && is_serial(it.stack, State::Running))
    {
        *times.entry(samples.thread).or_default() += Nanos(samples.ns).seconds();
        let mut frames = run.locations_of(samples.stack);
        if let Some(own) = frames.find(|frame| classifier.of_frame(frame) == Category::Binary) {
            *functions.entry(own.function()).or_default() += samples.ns;
        }
    }
    let (function, ns) = functions.into_iter().max_by_key(|&(_, ns)| ns)?;
    let longest = times.values().copied().fold(0.0, f64::max);
    (facts.percent(longest) >= NOTABLE_SERIAL_PCT).then(|| {
        let portion = Portion::of(is_serial);
        let totals = portion.totals(run);
        let portion = portion.with_shares(&totals, |thread, group| {
            let moved = times.get(&thread).map(|serial| serial * (1.0 - 1.0 / widths[&thread]));
            moved.unwrap_or(0.0) / totals[&(thread, group)]
        });
        Candidate {
            kind: "serial_code",
            world: run.no_world(),
            finding: format!(
                "Serial code keeps OpenMP's other threads idle, most of all in {function}."
            ),
            evidence: format!(
                "The main thread computes outside parallel regions for up to {:.0}% of the run, \
                 and {:.0}% of that is in this function.",
                facts.percent(longest),
                100.0 * Nanos(ns).seconds() / times.values().sum::<f64>()
            ),
            next_step: "Parallelize it.".into(),
            change: Change::Parallelize(portion),
        }
    })
}
