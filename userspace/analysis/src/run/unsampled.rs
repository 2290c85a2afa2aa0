//! An estimate for the CPU time that a thread's own timer cannot sample.
//!
//! Each thread's timer starts afresh, so the part of its last period is never sampled, and for a
//! short thread that is all of its time. The kernel's count at its exit says how much is missing.
//! That time becomes an entry of [`Run::samples`] whose count is 0.

use std::sync::Arc;

use bprof_recording::{Completeness, Nanos};
use rustc_hash::FxHashMap;

use super::{Frame, Location, Module, Run, SampleCount, Stack};

/// Less than this share of the sampled time, or than this many periods, is within the error of sampling.
const NOTABLE_SHARE: f64 = 0.01;
const NOTABLE_PERIODS: f64 = 4.0;
/// The samples of a thread that ran for no more periods than this may stand for shorter threads.
const SHORT_PERIODS: u64 = 4;
/// Fewer samples than this say too little about other threads.
const LEAST_SAMPLES: u64 = 20;
/// The multiples of this number spread evenly between 0 and 1, however few of them are taken.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

/// The function that has the time for which no sample can stand.
const NO_FUNCTION: &str = "[too short to be sampled]";

/// Threads are alike if their programs and names are, and both or neither are main threads.
type Kind<'a> = (&'a str, &'a str, bool);

/// Sampled stacks, each with the number of samples up to and including its own.
#[derive(Default)]
struct Distribution(Vec<(u64, SampleCount)>);

impl Distribution {
    fn add(&mut self, samples: SampleCount) {
        self.0.push((self.total() + samples.count, samples));
    }

    fn total(&self) -> u64 {
        self.0.last().map_or(0, |&(total, _)| total)
    }

    /// Over many threads, each stack is given as often as it was sampled.
    fn stack_for(&self, thread: usize) -> Option<SampleCount> {
        let position = ((thread as f64 * GOLDEN_RATIO).fract() * self.total() as f64) as u64;
        self.0.get(self.0.partition_point(|&(upto, _)| upto <= position)).map(|&(_, it)| it)
    }
}

/// Adds the missing time of the selected threads, at stacks of their own or of threads like them.
pub(super) fn estimate(run: &mut Run) {
    let missing = missing_times(run);
    if missing.is_empty() {
        return;
    }
    run.samples.sort_by_key(|samples| (samples.thread, samples.stack, samples.completeness));
    let kind = |thread: usize| -> Kind<'_> {
        let own = &run.threads[thread];
        (&run.process_of(thread).record.name, &own.record.name, own.number == 0)
    };
    let mut by_thread = FxHashMap::<usize, Distribution>::default();
    let mut by_kind = FxHashMap::<Kind<'_>, Distribution>::default();
    for &samples in &run.samples {
        let thread = &run.threads[samples.thread];
        if thread.record.cpu_ns.is_some() {
            by_thread.entry(samples.thread).or_default().add(samples);
            if thread.samples <= SHORT_PERIODS {
                by_kind.entry(kind(samples.thread)).or_default().add(samples);
            }
        }
    }
    by_kind.retain(|_, samples| samples.total() >= LEAST_SAMPLES);
    let models = missing.iter().map(|&(thread, _)| {
        by_thread.get(&thread).or_else(|| by_kind.get(&kind(thread)))?.stack_for(thread)
    });
    let (models, mut unknown): (Vec<_>, _) = (models.collect(), None);
    for ((thread, ns), model) in missing.into_iter().zip(models) {
        let (stack, completeness) = match model {
            Some(model) => (model.stack, model.completeness),
            None => (Some(*unknown.get_or_insert_with(|| add_stack(run))), Completeness::Complete),
        };
        run.samples.push(SampleCount { thread, stack, completeness, count: 0, ns });
    }
}

/// The nanoseconds of each selected thread that lacks any, unless together they are too few to matter.
fn missing_times(run: &Run) -> Vec<(usize, u64)> {
    let mut children = FxHashMap::<_, f64>::default();
    for thread in &run.threads {
        let node = run.processes[thread.process].node;
        *children.entry((node, thread.record.creator_tid)).or_default() += 1.0;
    }
    // In a switch between related threads the kernel may swap their timers and not stop them. So
    // one can have a period too many, and each child can end with a part of a period of its parent's.
    let (mut periods, mut lacking, mut surplus) = (0.0, 0.0, 0.0);
    let mut times = Vec::new();
    for (index, thread) in run.threads.iter().enumerate() {
        let (process, header) = (run.process_of(index), &run.node_of(index).header);
        let has_own_timer = !header.samples_cpus && header.sample_period_ns > 0;
        let Some(cpu_ns) =
            thread.record.cpu_ns.filter(|_| has_own_timer && !process.record.is_launcher)
        else {
            continue;
        };
        let period = header.sample_period_ns as f64;
        let most = 1.0 + children.get(&(process.node, thread.record.tid)).unwrap_or(&0.0);
        let own = (cpu_ns as f64 / period - thread.samples as f64).clamp(-1.0, most);
        periods += own;
        *if own > 0.0 { &mut lacking } else { &mut surplus } += own.abs() * period;
        times.extend((own > 0.0 && thread.is_selected).then_some((index, own * period)));
    }
    let scale = (1.0 - surplus / lacking).max(0.0);
    let within_window = |(thread, ns): (usize, f64)| {
        let (record, life) = (&run.threads[thread].record, run.life_of(thread));
        let whole = record.end_ns.unwrap_or_default().saturating_sub(record.start_ns).max(1);
        let share = (life.end.since(life.start).0 as f64 / whole as f64).min(1.0);
        Some((thread, (ns * scale * share) as u64)).filter(|&(_, ns)| ns > 0)
    };
    let times: Vec<_> = times.into_iter().filter_map(within_window).collect();
    let sum: f64 = times.iter().map(|&(_, ns)| ns as f64).sum();
    let is_notable = periods >= NOTABLE_PERIODS && sum >= NOTABLE_SHARE * run.sampled_ns() as f64;
    if is_notable { times } else { Vec::new() }
}

/// Adds the stack that has only [`NO_FUNCTION`], and gives its index.
fn add_stack(run: &mut Run) -> u32 {
    let name = Arc::<str>::from("[unknown]");
    let module = run.modules.iter().position(|module| module.path == name).unwrap_or_else(|| {
        let (path, name) = (name.clone(), name.clone());
        run.modules.push(Module { path, name, ..Module::default() });
        run.modules.len() - 1
    });
    let frame = Frame { function: NO_FUNCTION.into(), module: name, ..Frame::default() };
    run.locations.push(Location { module, frames: vec![frame.into()], ..Location::default() });
    run.stacks.push(Stack { caller: None, location: run.locations.len() as u32 - 1 });
    run.stacks.len() as u32 - 1
}

impl SampleCount {
    /// The part of its time that is an estimate for what was not sampled: all or none.
    pub(crate) fn unsampled_ns(&self) -> u64 {
        if self.count == 0 { self.ns } else { 0 }
    }
}

impl Run {
    /// The part of [`Self::sampled_ns`] that no sample saw.
    pub(crate) fn unsampled_ns(&self) -> u64 {
        self.samples.iter().map(SampleCount::unsampled_ns).sum()
    }

    /// Says how much of the CPU time is this estimate, if any is.
    pub(crate) fn unsampled_note(&self) -> Option<String> {
        let estimates = || self.samples.iter().filter(|samples| samples.count == 0);
        let is_unknown = |samples: &&SampleCount| {
            self.locations_of(samples.stack)
                .next()
                .is_some_and(|it| &**it.function() == NO_FUNCTION)
        };
        let (ns, unknown_ns) =
            (self.unsampled_ns(), estimates().filter(is_unknown).map(|it| it.ns).sum());
        let short = estimates().filter(|samples| self.threads[samples.thread].samples == 0).count();
        let placed = (unknown_ns < ns).then(|| {
            let seconds = Nanos(ns - unknown_ns).seconds();
            format!(" {seconds:.3} s of it goes by the samples of the same or similar threads.")
        });
        let unknown = (unknown_ns > 0).then(|| {
            let seconds = Nanos(unknown_ns).seconds();
            format!(" {seconds:.3} s has no sample to go by, and is under {NO_FUNCTION} in Others.")
        });
        (ns > 0).then(|| {
            format!(
                "{:.3} s of the CPU time ({:.0}%) is an estimate, for {short} threads that were too short to be sampled and for the last period of others.{}{} A higher -F would sample more of it.",
                Nanos(ns).seconds(),
                100.0 * ns as f64 / self.sampled_ns() as f64,
                placed.unwrap_or_default(),
                unknown.unwrap_or_default(),
            )
        })
    }
}
