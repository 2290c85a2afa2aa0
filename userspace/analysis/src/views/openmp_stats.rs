//! The timers and counters that a libomp built with KMP_STATS prints, from any stock runtime.

use serde::Serialize;

use super::Table;
use crate::openmp::{Construct as C, ThreadMeasures};
use crate::statistics::Statistics;
use crate::{Error, Run, World, calls};

/// One timer or counter.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// `timer` or `counter`.
    pub kind: &'static str,
    /// KMP_STATS's name for it.
    pub name: String,
    /// The number of intervals for a timer, and of threads for a counter or a `Total_`.
    pub count: Option<u64>,
    /// The least of them.
    pub min: Option<f64>,
    /// Their mean.
    pub mean: Option<f64>,
    /// The largest.
    pub max: Option<f64>,
    /// Their sum.
    pub total: Option<f64>,
    /// Their population standard deviation.
    pub sd: Option<f64>,
    /// `s` for a time, and otherwise empty.
    pub unit: &'static str,
    /// Why the figures are unknown, if they are.
    pub reason: Option<&'static str>,
    /// In a row for one thread, its MPI world.
    #[serde(skip_serializing_if = "World::is_only")]
    pub world: World,
    /// In a row for one thread, its rank.
    pub rank: Option<u32>,
    /// In a row for one thread, its number.
    pub thread: Option<u32>,
}

const INLINED: &str = "gcc compiles this construct with no call to the runtime";
const INTERNAL: &str = "it happens inside the runtime, at no entry point";

/// Where a row's figures come from.
#[derive(Clone, Copy)]
enum Source {
    Constructs(&'static [C]),
    /// The same, except in code from gcc.
    NotFromGcc(&'static [C]),
    Measure(fn(&ThreadMeasures) -> Statistics),
    Hidden,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Time,
    /// A time that only the threads which start regions have, and so has no `Total_`.
    MasterTime,
    WorkerTime,
    Unitless,
    Counter,
    MasterCounter,
}

const ROWS: &[(&str, Kind, Source)] = {
    use Kind::{Counter, MasterCounter, MasterTime, Time, Unitless, WorkerTime};
    use Source::{Constructs, Hidden, Measure, NotFromGcc};
    &[
        (
            "OMP_start_end",
            MasterTime,
            Measure(|thread| {
                thread
                    .first
                    .zip(thread.last)
                    .map(|(first, last)| last.since(first).seconds())
                    .into_iter()
                    .collect()
            }),
        ),
        ("OMP_serial", MasterTime, Measure(|thread| thread.between)),
        ("OMP_idle", WorkerTime, Measure(|thread| thread.between)),
        ("OMP_work", Time, Measure(|thread| thread.work)),
        ("OMP_barrier", Time, Constructs(&C::BARRIERS)),
        ("FOR_static_scheduling", Time, NotFromGcc(&[C::StaticScheduling])),
        ("FOR_dynamic_scheduling", Time, Constructs(&[C::DynamicScheduling])),
        ("TASK_execution", Time, Constructs(&[C::Task])),
        ("OMP_single", Time, Constructs(&[C::Single])),
        ("OMP_master", Time, NotFromGcc(&[C::Master])),
        ("OMP_critical_wait", Time, Constructs(&[C::Critical])),
        ("OMP_set_numthreads", Unitless, Measure(|thread| thread.requested_threads)),
        ("OMP_PARALLEL_args", Unitless, Measure(|thread| thread.fork_arguments)),
        ("FOR_static_iterations", Unitless, Hidden),
        ("FOR_dynamic_iterations", Unitless, Hidden),
        ("OMP_PARALLEL", MasterCounter, Constructs(&[C::Parallel])),
        ("OMP_NESTED_PARALLEL", Counter, Constructs(&[C::NestedParallel])),
        ("OMP_FOR_static", Counter, NotFromGcc(&[C::StaticLoop])),
        ("OMP_FOR_dynamic", Counter, Constructs(&[C::DynamicLoop])),
        ("OMP_DISTRIBUTE", Counter, NotFromGcc(&[C::Distribute])),
        (
            "OMP_BARRIER",
            Counter,
            Constructs(&[C::ExplicitBarrier, C::ImplicitBarrier, C::OtherBarrier]),
        ),
        ("OMP_CRITICAL", Counter, Constructs(&[C::Critical])),
        ("OMP_SINGLE", Counter, Constructs(&[C::Single])),
        ("OMP_SECTIONS", Counter, Constructs(&[C::Sections])),
        ("OMP_MASTER", Counter, NotFromGcc(&[C::Master])),
        ("OMP_TEAMS", Counter, Constructs(&[C::Teams])),
        ("OMP_set_lock", Counter, Constructs(&[C::Lock])),
        ("OMP_test_lock", Counter, Constructs(&[C::TestLock])),
        ("REDUCE_wait", Counter, NotFromGcc(&[C::Reduction])),
        ("REDUCE_nowait", Counter, NotFromGcc(&[C::ReductionNowait])),
        ("OMP_TASKYIELD", Counter, Constructs(&[C::Taskyield])),
        ("OMP_TASKLOOP", Counter, Constructs(&[C::Taskloop])),
        ("TASK_executed", Counter, Constructs(&[C::Task])),
        ("TASK_cancelled", Counter, Hidden),
        ("TASK_stolen", Counter, Hidden),
    ]
};

/// The aggregate of all threads, after a block for each of them if `per_thread`.
pub fn compute(run: &Run, per_thread: bool) -> Result<Table<Row>, Error> {
    let mut threads = calls::replay(run, |_| {})?.measures.threads;
    threads.retain(|&thread, _| run.threads[thread].is_selected);
    // A helper's time between tasks is neither serial code nor an idle worker's.
    for (_, helper) in threads.iter_mut().filter(|&(&thread, _)| run.openmp.is_helper(thread)) {
        (helper.between, helper.first) = Default::default();
    }
    let mut rows = Vec::new();
    for (&thread, measures) in threads.iter().filter(|_| per_thread) {
        let (rank, number) = (run.process_of(thread).record.rank, Some(run.threads[thread].number));
        rows.extend(block(&[measures], false).into_iter().map(|row| Row {
            world: run.process_of(thread).world,
            rank,
            thread: number,
            ..row
        }));
    }
    rows.extend(
        block(&threads.values().collect::<Vec<_>>(), true)
            .into_iter()
            .filter(|_| !threads.is_empty())
            .map(|row| Row { world: run.no_world(), ..row }),
    );
    Ok(Table::of_set("openmp-stats", "openmp", run, rows, 0))
}

fn block(threads: &[&ThreadMeasures], with_totals: bool) -> Vec<Row> {
    let uses_gomp = threads.iter().any(|thread| thread.uses_gomp);
    let mut rows = Vec::new();
    for &(name, kind, source) in ROWS {
        let reason = match source {
            Source::Hidden => Some(INTERNAL),
            Source::NotFromGcc(_) if uses_gomp => Some(INLINED),
            _ if uses_gomp && name == "OMP_PARALLEL_args" => {
                Some("gcc passes a region's variables as one block")
            }
            _ => None,
        };
        let concerned = threads.iter().filter(|thread| match kind {
            Kind::MasterTime => thread.is_master,
            // Each thread of a league starts regions of its own.
            Kind::MasterCounter => thread.is_master || source.of(thread).count > 0,
            Kind::WorkerTime => !thread.is_master,
            _ => true,
        });
        let each: Vec<Statistics> = concerned.map(|thread| source.of(thread)).collect();
        let row = |name: String, statistics: Statistics| {
            let known = |value| reason.is_none().then_some(value);
            Row {
                kind: if matches!(kind, Kind::Counter | Kind::MasterCounter) {
                    "counter"
                } else {
                    "timer"
                },
                name,
                count: reason.is_none().then_some(statistics.count),
                min: known(statistics.min),
                mean: known(statistics.mean()),
                max: known(statistics.max),
                total: known(statistics.sum),
                sd: known(statistics.population_deviation()),
                unit: if matches!(kind, Kind::Time | Kind::MasterTime | Kind::WorkerTime) {
                    "s"
                } else {
                    ""
                },
                reason,
                ..Row::default()
            }
        };
        rows.push(match kind {
            Kind::Counter | Kind::MasterCounter => {
                row(name.into(), each.iter().map(|thread| thread.count as f64).collect())
            }
            _ => row(
                name.into(),
                each.iter().copied().fold(Statistics::default(), Statistics::merged),
            ),
        });
        if with_totals && matches!(kind, Kind::Time | Kind::WorkerTime) {
            rows.push(row(format!("Total_{name}"), each.iter().map(|thread| thread.sum).collect()));
        }
    }
    rows
}

impl Source {
    fn of(self, thread: &ThreadMeasures) -> Statistics {
        match self {
            Self::Constructs(constructs) | Self::NotFromGcc(constructs) => constructs
                .iter()
                .filter_map(|construct| thread.constructs.get(construct))
                .copied()
                .fold(Statistics::default(), Statistics::merged),
            Self::Measure(measure) => measure(thread),
            Self::Hidden => Statistics::default(),
        }
    }
}
