//! A recording of some processes of another, from some time on. It holds nothing of the other processes.
//!
//! The agent splits its one stream by job with this, a live view takes its last seconds, and the
//! reader joins the agent's parts again. Loops, perf events and memory maps are left out.

mod code;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Call, CallKind, Chunk, FunctionId, Header, Load, Nanos, Notice, Process, Progress, Reading,
    Sample, Series, Tables, Thread, ThreadId, Wait,
};
use code::Code;

/// Makes the chunks of an excerpt.
#[derive(Default)]
pub struct Excerpt {
    code: Code,
    /// The source's progress where the excerpt begins.
    since: Progress,
    /// The excerpt's progress where the source begins, and as of its last chunk.
    carried: Progress,
    reached: Progress,
    has_header: bool,
    has_begun: bool,
    /// The excerpt's ids, by the source's.
    processes: FxHashMap<u32, u32>,
    threads: FxHashMap<u32, Thread>,
    series: FxHashMap<u32, u32>,
    /// The numbers of processes, threads and series so far.
    counts: [u32; 3],
    /// Those that were alive at the end of the source before, by tid.
    earlier_threads: FxHashMap<u32, Thread>,
    /// Every series so far, by process, device and name.
    all_series: FxHashMap<(Option<u32>, String, String), u32>,
    /// The CPU time that one of its samples stands for. It is the first source's unless it is given.
    period_ns: Option<u64>,
    /// For each of its threads, the sampled time that is still short of one such period.
    unsampled_ns: FxHashMap<u32, u64>,
    /// Its threads that have had a traced call.
    callers: FxHashSet<u32>,
}

impl Excerpt {
    /// One that begins where the source had got to `since`.
    pub fn new(since: Progress) -> Self {
        Self { since, ..Self::default() }
    }

    /// One whose samples each stand for `period_ns`. Those of a source with a shorter period are thinned.
    pub fn with_period(period_ns: u64) -> Self {
        Self { period_ns: Some(period_ns), ..Self::default() }
    }

    /// One recording of `sources`, each a whole recording in one chunk, that followed each other since one boot.
    pub fn join<'a>(sources: impl IntoIterator<Item = &'a Chunk>) -> Chunk {
        let (mut joined, mut first_start) = (Self::default(), None);
        for source in sources {
            let mut tables = Tables::default();
            tables.add(source);
            let start = Nanos(tables.header().started_boot_ns);
            joined.resume(start.since(*first_start.get_or_insert(start)));
            joined.add(&tables, [source], |_| true);
        }
        joined.end_chunk()
    }

    /// Goes on with another source, which begins at `time`. Its threads continue those with their tids.
    pub fn resume(&mut self, time: Nanos) {
        self.code.forget_ids();
        self.earlier_threads = self
            .threads
            .drain()
            .filter(|(_, thread)| thread.end_ns.is_none())
            .map(|(_, thread)| (thread.tid, thread))
            .collect();
        self.callers = (self.earlier_threads.values().map(|thread| thread.id))
            .filter(|id| self.callers.contains(id))
            .collect();
        self.processes.clear();
        self.series.clear();
        (self.since, self.has_begun) = (Progress::default(), false);
        self.carried = Progress { time_ns: time.0, ..self.reached };
    }

    /// The next chunk, with what `chunks` have of the processes that it `wants`. `tables` must have taken them in.
    pub fn take<'a>(
        &mut self,
        tables: &Tables,
        chunks: impl IntoIterator<Item = &'a Chunk>,
        wants: impl Fn(&Process) -> bool,
    ) -> Chunk {
        self.add(tables, chunks, wants);
        self.end_chunk()
    }

    fn end_chunk(&mut self) -> Chunk {
        Chunk { progress: Some(self.reached), ..self.code.builder.take() }
    }

    fn add<'a>(
        &mut self,
        tables: &Tables,
        chunks: impl IntoIterator<Item = &'a Chunk>,
        wants: impl Fn(&Process) -> bool,
    ) {
        let mut added = FxHashSet::default();
        if !std::mem::replace(&mut self.has_begun, true) {
            self.add_header(tables.header());
            added.extend(
                tables
                    .members
                    .values()
                    .filter(|member| wants(&member.process))
                    .filter_map(|member| self.add_process(tables, member.process.id)),
            );
            let (gone, end_ns) = (self.earlier_threads.drain(), Some(self.reached.time_ns));
            self.code
                .builder
                .records()
                .threads
                .extend(gone.map(|(_, thread)| Thread { end_ns, ..thread }));
            self.mark_missed_calls();
        }
        let is_wanted = |process: u32| {
            tables.members.get(&process).is_some_and(|member| wants(&member.process))
        };
        for chunk in chunks {
            for process in chunk.processes.iter().filter(|process| is_wanted(process.id)) {
                if !added.contains(&process.id) {
                    added.extend(self.add_process(tables, process.id));
                }
            }
            let is_due = |process: u32| is_wanted(process) && !added.contains(&process);
            chunk
                .threads
                .iter()
                .filter(|thread| is_due(thread.process))
                .for_each(|thread| self.add_thread(thread));
            chunk
                .loads
                .iter()
                .filter(|load| is_due(load.process))
                .for_each(|load| self.add_load(load));
            chunk
                .notices
                .iter()
                .filter(|notice| notice.process.is_some_and(is_due))
                .for_each(|notice| self.add_notice(tables, notice));
            self.add_events(tables, chunk, &wants);
            self.add_readings(tables, chunk, is_wanted);
        }
        self.code.catch_up(tables);
        self.processes.retain(|id, _| tables.members.contains_key(id));
        self.threads.retain(|id, _| tables.threads.contains_key(id));
        self.series.retain(|id, _| tables.series.contains_key(id));
        let each = |field: fn(&Progress) -> u64| {
            field(&tables.progress)
                .saturating_sub(field(&self.since))
                .saturating_add(field(&self.carried))
        };
        self.reached = Progress {
            time_ns: each(|progress| progress.time_ns),
            lost_samples: each(|progress| progress.lost_samples),
            lost_calls: each(|progress| progress.lost_calls),
            lost_tasks: each(|progress| progress.lost_tasks),
            lost_waits: each(|progress| progress.lost_waits),
            // That is the time for the samples of all processes.
            sampling_ns: 0,
            finished: tables.progress.finished,
        };
    }

    /// Entries and exits between two sources were not seen, so none may be paired across that time.
    fn mark_missed_calls(&mut self) {
        let (time, function) = (Nanos(self.carried.time_ns), FunctionId::default());
        let gap = Call { time, kind: CallKind::Gap, function, frame: 0, values: &[] };
        let threads = self.threads.values().filter(|thread| self.callers.contains(&thread.id));
        for thread in threads.filter(|_| time.0 > self.reached.time_ns) {
            self.code.builder.call(ThreadId(thread.id), gap);
        }
    }

    fn time(&self, ns: u64) -> u64 {
        ns.saturating_sub(self.since.time_ns).saturating_add(self.carried.time_ns)
    }

    fn add_header(&mut self, source: &Header) {
        if !std::mem::replace(&mut self.has_header, true) {
            let [started_unix_ns, started_boot_ns] =
                [source.started_unix_ns, source.started_boot_ns]
                    .map(|ns| ns.saturating_add(self.since.time_ns));
            self.code.builder.records().header = Some(Header {
                started_unix_ns,
                started_boot_ns,
                sample_period_ns: *self.period_ns.get_or_insert(source.sample_period_ns),
                has_loops: false,
                is_part: true,
                ..source.clone()
            });
        }
    }

    /// Gives its id in the source if it is new, and so has come with all that is known of it.
    fn add_process(&mut self, tables: &Tables, id: u32) -> Option<u32> {
        let member = tables.members.get(&id)?;
        let threads = member.threads.iter().filter_map(|thread| tables.threads.get(thread));
        let threads: Vec<_> = threads
            .filter(|thread| thread.end_ns.is_none_or(|end| end >= self.since.time_ns))
            .collect();
        let is_new = !self.processes.contains_key(&id);
        if is_new && threads.is_empty() && !member.threads.is_empty() {
            return None;
        }
        let earlier = threads
            .iter()
            .filter(|thread| thread.start_ns == 0)
            .find_map(|thread| self.earlier_threads.get(&thread.tid))
            .map(|thread| thread.process);
        let own = *self
            .processes
            .entry(id)
            .or_insert_with(|| earlier.unwrap_or_else(|| next(&mut self.counts[0])));
        self.code.builder.records().processes.push(Process { id: own, ..member.process.clone() });
        is_new.then(|| {
            threads.into_iter().for_each(|thread| self.add_thread(thread));
            member.loads.iter().for_each(|load| self.add_load(load));
            // Each part repeats the notices of those before, at its start.
            member
                .notices
                .iter()
                .filter(|notice| earlier.is_none() || notice.time_ns > 0)
                .for_each(|notice| self.add_notice(tables, notice));
            id
        })
    }

    fn add_thread(&mut self, source: &Thread) {
        let Some(&process) = self.processes.get(&source.process) else { return };
        let known =
            self.threads.get(&source.id).cloned().or_else(|| {
                self.earlier_threads.remove(&source.tid).filter(|_| source.start_ns == 0)
            });
        let (id, start_ns) = known.map_or_else(
            || (next(&mut self.counts[1]), self.time(source.start_ns)),
            |known| (known.id, known.start_ns),
        );
        let (end_ns, cpu_ns) = (
            source.end_ns.map(|end| self.time(end)),
            source.cpu_ns.filter(|_| source.start_ns > self.since.time_ns),
        );
        let thread = Thread { id, process, start_ns, end_ns, cpu_ns, ..source.clone() };
        self.code.builder.records().threads.push(thread.clone());
        self.threads.insert(source.id, thread);
    }

    fn add_load(&mut self, source: &Load) {
        let Some(&process) = self.processes.get(&source.process) else { return };
        let module = self.code.module(source.module).0;
        self.code.builder.records().loads.push(Load { process, module, ..*source });
    }

    fn add_notice(&mut self, tables: &Tables, source: &Notice) {
        let Some(&process) = source.process.and_then(|id| self.processes.get(&id)) else { return };
        let function = source.function.and_then(|id| self.code.function(tables, FunctionId(id)));
        let notice = Notice {
            process: Some(process),
            time_ns: self.time(source.time_ns),
            function: function.map(|function| function.0),
            ..source.clone()
        };
        self.code.builder.records().notices.push(notice);
    }

    fn add_events(&mut self, tables: &Tables, chunk: &Chunk, wants: impl Fn(&Process) -> bool) {
        let own = |excerpt: &Self, thread: u32| {
            Some(ThreadId(excerpt.threads.get(&thread)?.id))
                .filter(|_| tables.process_of(thread).is_some_and(&wants))
        };
        for samples in &chunk.samples {
            let Some(thread) = own(self, samples.thread) else { continue };
            for sample in samples.iter() {
                if self.keeps_sample(thread, tables.header().sample_period_ns) {
                    let sample = self.sample(tables, sample);
                    self.code.builder.sample(thread, sample);
                }
            }
        }
        for waits in &chunk.waits {
            let Some(thread) = own(self, waits.thread()) else { continue };
            for wait in waits.iter() {
                let early = Nanos(self.since.time_ns).since(wait.sample.time);
                let wait = Wait {
                    sample: self.sample(tables, wait.sample),
                    duration: wait.duration.since(early),
                    ..wait
                };
                self.code.builder.wait(thread, wait);
            }
        }
        for calls in &chunk.calls {
            let Some(thread) = own(self, calls.thread) else { continue };
            self.code.builder.charge(thread, calls.cost_ns);
            self.callers.insert(thread.0);
            calls.iter().for_each(|call| self.add_call(tables, thread, call));
        }
    }

    /// Whether the thread's next sample, which stands for `source_ns`, completes one of the excerpt's periods.
    fn keeps_sample(&mut self, thread: ThreadId, source_ns: u64) -> bool {
        let Some(period_ns) = self.period_ns.filter(|&own| own > source_ns) else { return true };
        // From half a period, rounding favours neither more nor fewer samples.
        let unsampled = self.unsampled_ns.entry(thread.0).or_insert(period_ns / 2);
        let sum = unsampled.saturating_add(source_ns);
        *unsampled = sum % period_ns;
        sum >= period_ns
    }

    fn sample(&mut self, tables: &Tables, sample: Sample) -> Sample {
        Sample {
            time: Nanos(self.time(sample.time.0)),
            stack: self.code.stack(tables, sample.stack),
            ..sample
        }
    }

    fn add_call(&mut self, tables: &Tables, thread: ThreadId, call: Call<'_>) {
        let source = tables.functions.get(call.function.0 as usize);
        let names = source.and_then(|function| match call.kind {
            CallKind::Enter | CallKind::EnterHooked | CallKind::EntryItem => {
                function.entry.as_ref()
            }
            _ => function.exit.as_ref(),
        });
        let is_item = matches!(call.kind, CallKind::EntryItem | CallKind::ExitItem);
        let is_stack = |index: usize| {
            names.is_some_and(|names| {
                (if is_item { &names.items } else { &names.values })
                    .get(index)
                    .is_some_and(|name| names.stacks.contains(name))
            })
        };
        let values: Vec<_> = call
            .values
            .iter()
            .enumerate()
            .map(|(index, &value)| self.code.value(tables, value, is_stack(index)))
            .collect();
        // These name no function, and the one with their id may be another user's.
        let is_nameless = matches!(call.kind, CallKind::Exec | CallKind::Gap);
        let function = (!is_nameless)
            .then(|| self.code.function(tables, call.function))
            .flatten()
            .unwrap_or_default();
        let time = Nanos(self.time(call.time.0));
        self.code.builder.call(thread, Call { time, function, values: &values, ..call });
    }

    fn add_readings(&mut self, tables: &Tables, chunk: &Chunk, is_wanted: impl Fn(u32) -> bool) {
        for reading in &chunk.readings {
            let Some(source) = tables.series.get(&reading.series) else { continue };
            let process = source
                .process
                .filter(|&process| is_wanted(process))
                .and_then(|process| self.processes.get(&process))
                .copied();
            if process.is_some() != source.process.is_some() {
                continue;
            }
            let (time_ns, records) = (self.time(reading.time_ns), self.code.builder.records());
            let series = *self.series.entry(reading.series).or_insert_with(|| {
                *self
                    .all_series
                    .entry((process, source.device.clone(), source.name.clone()))
                    .or_insert_with(|| {
                        records.series.push(Series { process, ..source.clone() });
                        next(&mut self.counts[2])
                    })
            });
            records.readings.push(Reading { series, time_ns, ..*reading });
        }
    }
}

fn next(count: &mut u32) -> u32 {
    std::mem::replace(count, *count + 1)
}
