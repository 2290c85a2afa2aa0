//! Limits on what a recording makes the views do. The reader bounds the number of its records, but
//! one record can refer to a long name or a deep stack, and millions of others to that record.

use bprof_recording::{Chunk, NoticeKind};
use rustc_hash::FxHashMap;

use super::node::Recorded;

/// The profiler demangles no name past this length.
const MAX_NAME_BYTES: usize = 16 << 10;
/// The longest path that Linux takes.
const MAX_PATH_BYTES: usize = 4096;
/// A file's name has 255 bytes, and the kernel may add ` (deleted)`. Other short names fit too.
const MAX_WORD_BYTES: usize = 272;
/// Every row of the functions view has a column for each.
const MAX_PERF_EVENTS: usize = 256;
/// A step is one frame that a view visits. A sample is stored in five bytes or more, so this allows
/// each to have a stack of its own at the greatest depth that the profiler records.
const STEPS_PER_BYTE: u64 = 256;
const FREE_STEPS: u64 = 8 << 20;
/// A frame that is kept costs more than one that is visited.
const STEPS_PER_KEPT_FRAME: u64 = 16;
/// A long name counts as several frames: more where it is stored, and fewer on each stack that has it.
const NAME_BYTES_PER_STORING_STEP: u64 = 64;
const NAME_BYTES_PER_VISITING_STEP: u64 = 4096;

/// Cuts the names that views copy into their rows. A cut name ends in `…`.
pub(super) fn shorten_names(chunk: &mut Chunk) {
    chunk.strings.iter_mut().for_each(|name| shorten(name, MAX_NAME_BYTES));
    for function in &mut chunk.functions {
        shorten(&mut function.name, MAX_NAME_BYTES);
        shorten(&mut function.set, MAX_WORD_BYTES);
    }
    for module in &mut chunk.modules {
        shorten(&mut module.path, MAX_PATH_BYTES);
        let name_start = module.path.rfind('/').map_or(0, |slash| slash + 1);
        shorten(&mut module.path, name_start + MAX_WORD_BYTES);
    }
    let texts = chunk.tickets.iter_mut().filter_map(|ticket| ticket.path.as_mut());
    texts.for_each(|text| shorten(text, MAX_NAME_BYTES));
    let hosts = chunk.header.iter_mut().map(|header| &mut header.host);
    let threads = chunk.threads.iter_mut().map(|thread| &mut thread.name);
    let events = chunk.perf_events.iter_mut().map(|event| &mut event.name);
    let series =
        chunk.series.iter_mut().flat_map(|it| [&mut it.name, &mut it.unit, &mut it.device]);
    let processes = chunk.processes.iter_mut().flat_map(|process| {
        let job = process.job.iter_mut().flat_map(|it| [&mut it.id, &mut it.step, &mut it.account]);
        job.chain([&mut process.name, &mut process.user])
    });
    let words = hosts.chain(threads).chain(events).chain(series).chain(processes);
    words.for_each(|word| shorten(word, MAX_WORD_BYTES));
}

fn shorten(text: &mut String, most: usize) {
    if text.len() > most {
        *text = format!("{}…", &text[..text.floor_char_boundary(most)]);
    }
}

/// The steps that the recordings of one run may still cause.
pub(super) struct Work(u64);

impl Default for Work {
    fn default() -> Self {
        Self(FREE_STEPS)
    }
}

impl Work {
    /// Gives `None` if the recording would cause more work than its size can account for.
    pub(super) fn admit(&mut self, recorded: &Recorded) -> Option<()> {
        let Some(bytes) = recorded.source.stored_bytes() else { return Some(()) };
        (recorded.tables.perf_events.len() <= MAX_PERF_EVENTS).then_some(())?;
        let earned = self.0.saturating_add(bytes.saturating_mul(STEPS_PER_BYTE));
        self.0 = earned.checked_sub(of_frames(recorded).saturating_add(of_shedding(recorded)))?;
        Some(())
    }
}

/// An id that is not defined counts for little here, and is refused when the tables are merged.
fn of_frames(Recorded { tables, samples, waits, counts, .. }: &Recorded) -> u64 {
    let length = |id: u32| {
        tables.strings.get((id as usize).wrapping_sub(1)).map_or(0, |name| name.len() as u64)
    };
    // For each location, its number of frames and the steps of a visit to them.
    let mut locations = vec![(1, 1); tables.location_modules.len()];
    let mut steps = 0u64;
    for symbol in &tables.symbols {
        let names: u64 =
            symbol.frames.iter().map(|frame| length(frame.function) + length(frame.file)).sum();
        let frames = (symbol.frames.len() as u64).max(1);
        let visit = frames + names / NAME_BYTES_PER_VISITING_STEP;
        steps += frames + names / NAME_BYTES_PER_STORING_STEP;
        locations
            .get_mut(symbol.location as usize)
            .into_iter()
            .for_each(|it| *it = (frames, visit));
    }
    // The same for each whole stack, by its id.
    let mut stacks = vec![0];
    for (&distance, &location) in tables.stack_callers.iter().zip(&tables.stack_locations) {
        let (frames, visit) = locations.get(location as usize).copied().unwrap_or_default();
        let caller = stacks.len().checked_sub(distance as usize).and_then(|id| stacks.get(id));
        stacks.push(caller.unwrap_or(&0u64).saturating_add(visit));
        // The reader has accounted for one frame of each stack.
        steps = steps.saturating_add(frames.saturating_sub(1) * STEPS_PER_KEPT_FRAME);
    }
    let used = samples.keys().map(|key| key.1);
    let used = used.chain(waits.keys().map(|key| key.1)).chain(counts.keys().map(|key| key.1));
    used.filter_map(|stack| stacks.get(stack.0 as usize))
        .fold(steps, |sum, &it| sum.saturating_add(it))
}

/// Each notice of a shed function is compared with every function, and copied to each thread of its process.
fn of_shedding(Recorded { tables, threads, .. }: &Recorded) -> u64 {
    let mut namesakes = FxHashMap::<&str, u64>::default();
    tables.functions.iter().for_each(|function| *namesakes.entry(&function.name).or_default() += 1);
    let mut members = FxHashMap::<Option<u32>, u64>::default();
    threads.values().for_each(|thread| *members.entry(Some(thread.process)).or_default() += 1);
    let shed = tables.notices.iter().filter(|notice| notice.kind() == NoticeKind::Shed);
    let each = shed.map(|notice| {
        let copies = namesakes.get(notice.text.as_str()).zip(members.get(&notice.process));
        tables.functions.len() as u64 / 16 + copies.map_or(0, |(names, threads)| names * threads)
    });
    each.fold(0, u64::saturating_add)
}
