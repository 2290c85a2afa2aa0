//! What each process and thread is busy with, and how long it waits in a runtime. A live view shows it.

use bprof_recording::Nanos;

use super::categories::Shares;
use crate::category::Classifier;
use crate::{Category, Run, World};

/// A process or a thread.
#[derive(Clone, Debug, Default)]
pub struct Row {
    /// The pid of its process.
    pub pid: u32,
    /// The MPI world of its process.
    pub world: World,
    /// The rank of its process.
    pub rank: Option<u32>,
    /// A thread's tid and number.
    pub thread: Option<(u32, u32)>,
    /// The program's or the thread's name.
    pub name: String,
    /// Its CPU time, where 100 is one core.
    pub cpu_pct: f64,
    /// The share of its working threads' time that is in MPI, on a CPU or not.
    pub mpi_pct: f64,
    /// The same for OpenMP's runtime.
    pub openmp_pct: f64,
    /// Its CPU time by category.
    pub shares: Shares,
}

/// Each process, followed by its threads.
pub fn compute(run: &Run) -> Vec<Row> {
    let (classifier, seconds) =
        (Classifier::new(run), run.duration().seconds().max(f64::MIN_POSITIVE));
    let (mut running, mut waiting) =
        (vec![Shares::default(); run.threads.len()], vec![Shares::default(); run.threads.len()]);
    run.samples.iter().for_each(|samples| {
        running[samples.thread].add(classifier.of_stack(samples.stack), samples.ns)
    });
    run.waits.iter().for_each(|waits| {
        waiting[waits.thread].add(classifier.of_stack(waits.stack), waits.totals.ns)
    });
    let within = |thread: usize, category| {
        running[thread].seconds(category) + waiting[thread].seconds(category)
    };
    // MPI's own threads sleep in it for good, and that is no waiting of the program's.
    let works = |thread: &&usize| {
        run.threads[**thread].number == 0
            || running[**thread].seconds(Category::Binary) + within(**thread, Category::Omp) > 0.0
    };
    let mut rows = Vec::new();
    for process in run.selected_processes() {
        let row = |threads: &[usize]| {
            let (mut shares, working) = (Shares::default(), threads.iter().filter(works));
            threads.iter().for_each(|&thread| shares.merge(running[thread]));
            let share = |category| {
                (100.0
                    * working
                        .clone()
                        .map(|&thread| within(thread, category))
                        .fold(0.0, |sum, each| sum + each)
                    / seconds
                    / working.clone().count().max(1) as f64)
                    .min(100.0)
            };
            Row {
                pid: process.record.pid,
                world: process.world,
                rank: process.record.rank,
                thread: None,
                name: process.record.name.clone(),
                cpu_pct: 100.0 * Nanos(shares.total_ns()).seconds() / seconds,
                mpi_pct: share(Category::Mpi),
                openmp_pct: share(Category::Omp),
                shares,
            }
        };
        rows.push(row(&process.selected_threads));
        rows.extend(process.selected_threads.iter().map(|&index| {
            let thread = &run.threads[index];
            Row {
                thread: Some((thread.record.tid, thread.number)),
                name: thread.record.name.clone(),
                ..row(&[index])
            }
        }));
    }
    rows
}
