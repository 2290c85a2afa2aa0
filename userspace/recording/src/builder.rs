//! Gathers records into chunks, and stores each distinct string, location and stack once.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::{
    Call, Calls, Chunk, Count, Function, FunctionId, LocationId, ModuleId, Pause, Sample, Samples,
    StackId, ThreadId, Wait, Waits,
};

/// When a table has remembered this many entries it forgets them, so memory stays flat however
/// long the recording runs. An entry that comes again is then stored a second time.
const MAX_REMEMBERED: usize = 800_000;

/// The chunk being filled.
#[derive(Default)]
pub struct Builder {
    chunk: Chunk,
    strings: Table<String>,
    locations: Table<(ModuleId, u64)>,
    stacks: Table<(StackId, LocationId)>,
    functions: u32,
    threads: FxHashMap<ThreadId, Columns>,
    events: usize,
    is_full: bool,
    dropped: Dropped,
}

/// How many events were not kept because the chunk was full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dropped {
    /// Samples, and occurrences of perf events.
    pub samples: u64,
    /// Waits.
    pub waits: u64,
}

#[derive(Default)]
struct Columns {
    samples: Samples,
    calls: Calls,
    waits: Waits,
    last_sample: u64,
    last_wait: u64,
    last_call: u64,
    last_frame: u64,
}

#[derive(Default)]
struct Table<K> {
    ids: FxHashMap<K, u32>,
    len: u32,
}

impl<K: Hash + Eq> Table<K> {
    /// The index of `key` in the table, and whether it was just appended.
    fn index(&mut self, key: K) -> (u32, bool) {
        if self.ids.len() == MAX_REMEMBERED {
            self.ids.clear();
        }
        let index = *self.ids.entry(key).or_insert(self.len);
        let is_new = index == self.len;
        self.len += u32::from(is_new);
        (index, is_new)
    }
}

impl Builder {
    /// The chunk, for appending the records that need no id from the builder.
    pub fn records(&mut self) -> &mut Chunk {
        &mut self.chunk
    }

    /// The id of `text`.
    pub fn string(&mut self, text: &str) -> u32 {
        let (index, is_new) = self.strings.index(text.to_owned());
        if is_new {
            self.chunk.strings.push(text.to_owned());
        }
        index + 1
    }

    /// The id of a location, and whether it is new and so has yet to be named.
    ///
    /// A kernel address tells locations apart but is not stored: it would give away where the kernel
    /// was loaded.
    pub fn location(&mut self, module: ModuleId, offset: u64) -> (LocationId, bool) {
        let (index, is_new) = self.locations.index((module, offset));
        if is_new {
            self.chunk.location_modules.push(module.0);
            self.chunk.location_offsets.push(if module == ModuleId::KERNEL { 0 } else { offset });
        }
        (LocationId(index), is_new)
    }

    /// The stack that has `location` on top of `caller`.
    pub fn stack(&mut self, caller: StackId, location: LocationId) -> StackId {
        let (index, is_new) = self.stacks.index((caller, location));
        if is_new {
            self.chunk.stack_callers.push(index + 1 - caller.0);
            self.chunk.stack_locations.push(location.0);
        }
        StackId(index + 1)
    }

    /// Declares a traced function.
    pub fn function(&mut self, function: Function) -> FunctionId {
        self.chunk.functions.push(function);
        self.functions += 1;
        FunctionId(self.functions - 1)
    }

    /// Adds a sample.
    pub fn sample(&mut self, thread: ThreadId, sample: Sample) {
        if self.is_full {
            return self.dropped.samples += 1;
        }
        let columns = self.columns(thread);
        columns.samples.push(sample, &mut columns.last_sample);
    }

    /// Adds an entry or an exit.
    pub fn call(&mut self, thread: ThreadId, call: Call<'_>) {
        let columns = self.columns(thread);
        columns.calls.push(call, &mut columns.last_call, &mut columns.last_frame);
    }

    /// Adds to what probes have cost a thread.
    pub fn charge(&mut self, thread: ThreadId, cost_ns: u64) {
        self.threads.entry(thread).or_default().calls.cost_ns += cost_ns;
    }

    /// Adds a pause, and charges its thread for it.
    pub fn pause(&mut self, pause: Pause) {
        self.charge(ThreadId(pause.thread), pause.length_ns);
        self.chunk.pauses.extend((!self.is_full).then_some(pause));
    }

    /// Adds a wait.
    pub fn wait(&mut self, thread: ThreadId, wait: Wait) {
        if self.is_full {
            return self.dropped.waits += 1;
        }
        let columns = self.columns(thread);
        columns.waits.push(wait, &mut columns.last_wait);
    }

    /// How many samples, calls and waits the chunk holds.
    pub fn events(&self) -> usize {
        self.events
    }

    /// Adds occurrences of a perf event.
    pub fn count(&mut self, count: Count) {
        if self.is_full {
            return self.dropped.samples += 1;
        }
        self.events += 1;
        self.chunk.counts.push(count);
    }

    /// Until the chunk is taken, drops and counts further samples and waits. All that they and later
    /// events refer to is still kept. Calls must be dropped where it is known which are open.
    pub fn mark_full(&mut self) {
        self.is_full = true;
    }

    /// All that was dropped so far.
    pub fn dropped(&self) -> Dropped {
        self.dropped
    }

    /// Ends the chunk, and starts the next.
    pub fn take(&mut self) -> Chunk {
        let mut chunk = std::mem::take(&mut self.chunk);
        let mut threads: Vec<_> = self.threads.drain().collect();
        threads.sort_unstable_by_key(|(thread, _)| *thread);
        for (thread, Columns { mut samples, mut calls, mut waits, .. }) in threads {
            if samples != Samples::default() {
                samples.thread = thread.0;
                chunk.samples.push(samples);
            }
            if waits != Waits::default() {
                waits.starts.thread = thread.0;
                chunk.waits.push(waits);
            }
            if calls != Calls::default() {
                calls.thread = thread.0;
                chunk.calls.push(calls);
            }
        }
        (self.events, self.is_full) = (0, false);
        chunk
    }

    fn columns(&mut self, thread: ThreadId) -> &mut Columns {
        self.events += 1;
        self.threads.entry(thread).or_default()
    }
}
