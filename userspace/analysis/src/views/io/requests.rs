//! Matches the asynchronous requests of io_uring and libaio with their completions.
//!
//! A completion names its request only by a number that the program chose, and many programs give all
//! requests the same. So the requests with one number form a group until as many have completed.

use std::collections::BTreeMap;

use bprof_recording::Nanos;
use rustc_hash::FxHashMap;

use super::{Direction, Key, Sums, path_of};
use crate::Run;
use crate::calls::{Completed, Values};

/// The numbers of `enum request_step` in `bpf/requests.h`.
const READ: i64 = 1;
const WRITE: i64 = 2;
const COPY: i64 = 3;
const COMPLETED: i64 = 4;
const PROGRESSED: i64 = 5;
const MISSED: i64 = 6;
const IS_SILENT: i64 = 8;

/// The rows of a request: none if it moves no bytes, and two for a copy.
type Files<'a> = [Option<(Option<&'a str>, Direction)>; 2];

#[derive(Clone, Copy)]
enum Step<'a> {
    Submitted {
        files: Files<'a>,
        bytes: Option<u64>,
        /// Whether it has a completion only if it fails.
        is_silent: bool,
    },
    Completed {
        bytes: u64,
        is_final: bool,
    },
    /// Some requests or completions of the process were not seen.
    Missed {
        were_overwritten: bool,
    },
}

#[derive(Clone, Copy)]
struct Event<'a> {
    process: usize,
    time: Nanos,
    /// The ring, which is 0 for libaio, and the program's number for the request.
    id: (i64, i64),
    step: Step<'a>,
    /// Its share of the time of the call that reported it.
    seconds: f64,
}

/// The requests and completions of a run. One thread may complete what another has submitted, and
/// calls are read as they end, so they are matched only when all are in.
#[derive(Default)]
pub(super) struct Requests<'a>(Vec<Event<'a>>);

/// The requests that have one number, and what has been heard of them.
#[derive(Default)]
struct Group<'a> {
    /// For each kind of request: their number, and the bytes that they ask for.
    kinds: BTreeMap<Files<'a>, (u64, Option<u64>)>,
    outstanding: u64,
    bytes: u64,
    seconds: f64,
}

impl<'a> Requests<'a> {
    /// Takes in a call of the `io` set. Returns whether it had any requests or completions.
    pub(super) fn add(&mut self, run: &'a Run, call: &Completed<'_>) -> bool {
        let (entry, exit) = call.values(run);
        // A completion that is there at the entry came before all that this call submits.
        let items = || {
            let before = entry.items().map(|item| (item, call.start));
            let all = before.chain(exit.items().map(|item| (item, call.end)));
            all.filter(|(item, _)| item.has("step"))
        };
        let count = items().count();
        self.0.extend(items().filter_map(|(item, seen)| {
            let step = step(run, call.thread, &item)?;
            Some(Event {
                process: run.threads[call.thread].process,
                time: if matches!(step, Step::Completed { .. }) { seen } else { call.start },
                id: (item.number("ring")?, item.number("request").unwrap_or(0)),
                step,
                seconds: call.seconds() / count as f64,
            })
        }));
        count > 0
    }

    pub(super) fn note_loss(&mut self, run: &Run, call: &Completed<'_>) {
        let (process, step) =
            (run.threads[call.thread].process, Step::Missed { were_overwritten: false });
        self.0.push(Event { process, time: call.start, id: (0, 0), step, seconds: 0.0 });
    }

    pub(super) fn sums(&self) -> BTreeMap<Key<'a>, Sums> {
        let mut events = self.0.clone();
        events.sort_by_key(|event| (event.process, event.time));
        let mut sums = BTreeMap::new();
        for events in events.chunk_by(|a, b| a.process == b.process) {
            let mut groups = FxHashMap::<(i64, i64), Group<'a>>::default();
            events.iter().for_each(|event| apply(event, &mut groups, &mut sums));
            groups.into_iter().for_each(|(id, group)| group.settle(id, &mut sums));
        }
        sums
    }
}

fn step<'a>(run: &'a Run, thread: usize, item: &Values<'_>) -> Option<Step<'a>> {
    let (number, bytes) = (item.number("step")?, item.size("bytes"));
    let file = |name, direction| Some((path_of(run, thread, item, name), direction));
    let files = match number & !IS_SILENT {
        // A request that fails has a negative result.
        COMPLETED | PROGRESSED => {
            return Some(Step::Completed {
                bytes: bytes.unwrap_or(0),
                is_final: number == COMPLETED,
            });
        }
        MISSED => return Some(Step::Missed { were_overwritten: true }),
        READ => [file("file", Direction::Read), None],
        WRITE => [file("file", Direction::Write), None],
        COPY => [file("source", Direction::Read), file("file", Direction::Write)],
        _ => [None; 2],
    };
    Some(Step::Submitted { files, bytes, is_silent: number & IS_SILENT != 0 })
}

fn apply<'a>(
    &Event { id, step, seconds, .. }: &Event<'a>,
    groups: &mut FxHashMap<(i64, i64), Group<'a>>,
    sums: &mut BTreeMap<Key<'a>, Sums>,
) {
    let unmatched = |files, sums: &mut _| {
        let mut alone = Group::default();
        alone.submit(files, None, seconds);
        alone.settle(id, sums);
    };
    match step {
        Step::Submitted { files, is_silent: true, .. } => unmatched(files, sums),
        Step::Submitted { files, bytes, .. } => {
            groups.entry(id).or_default().submit(files, bytes, seconds)
        }
        Step::Completed { bytes, is_final } => {
            // Its request may have been submitted before the recording.
            let Some(group) = groups.get_mut(&id) else { return };
            group.bytes = group.bytes.saturating_add(bytes);
            group.seconds += seconds;
            group.outstanding -= u64::from(is_final);
            if group.outstanding == 0 {
                groups.remove(&id).into_iter().for_each(|group| group.settle(id, sums));
            }
        }
        Step::Missed { were_overwritten } => {
            groups.drain().for_each(|(id, group)| group.settle(id, sums));
            if were_overwritten {
                sums.entry((None, interface(id), None)).or_default().bytes.add(None);
            }
        }
    }
}

fn interface((ring, _): (i64, i64)) -> &'static str {
    if ring == 0 { "io_submit" } else { "io_uring" }
}

impl<'a> Group<'a> {
    fn submit(&mut self, files: Files<'a>, bytes: Option<u64>, seconds: f64) {
        let (count, asked) = self.kinds.entry(files).or_insert((0, Some(0)));
        *count += 1;
        // Another request, such as a flush, has the result 0.
        let bytes = if files[0].is_some() { bytes } else { Some(0) };
        *asked = asked.zip(bytes).map(|(asked, bytes)| asked.saturating_add(bytes));
        self.outstanding += 1;
        self.seconds += seconds;
    }

    /// Several files share the results only if each has got all that it asked for.
    fn settle(self, id: (i64, i64), sums: &mut BTreeMap<Key<'a>, Sums>) {
        let asked =
            self.kinds.values().try_fold(0, |sum: u64, (_, asked)| sum.checked_add((*asked)?));
        let requests: u64 = self.kinds.values().map(|(count, _)| count).sum();
        for (files, &(count, own)) in &self.kinds {
            let bytes = match self.kinds.len() {
                _ if self.outstanding > 0 => None,
                1 => Some(self.bytes),
                _ => own.filter(|_| asked == Some(self.bytes)),
            };
            let mut keys: Vec<Key<'a>> = (files.iter().flatten())
                .map(|&(path, direction)| (path, interface(id), Some(direction)))
                .collect();
            keys.extend(keys.is_empty().then_some((None, interface(id), None)));
            for &key in &keys {
                let sums = sums.entry(key).or_default();
                sums.calls.count += count;
                sums.calls.time_s +=
                    self.seconds * count as f64 / requests as f64 / keys.len() as f64;
                sums.moves_bytes = key.2.is_some();
                sums.bytes.add(if sums.moves_bytes { bytes } else { Some(0) });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(path: &'static str, bytes: u64) -> Step<'static> {
        let files = [Some((Some(path), Direction::Write)), None];
        Step::Submitted { files, bytes: Some(bytes), is_silent: false }
    }

    fn done(bytes: u64) -> Step<'static> {
        Step::Completed { bytes, is_final: true }
    }

    /// The bytes of each file, in the order of their names. All requests have one number.
    fn bytes(steps: &[Step<'static>]) -> Vec<Option<u64>> {
        let event = |&step| Event { process: 0, time: Nanos(0), id: (1, 0), step, seconds: 0.0 };
        let sums = Requests(steps.iter().map(event).collect()).sums();
        sums.values().map(|sums| sums.bytes.total()).collect()
    }

    #[test]
    fn results_go_to_a_file_only_where_they_can_be_no_others() {
        assert_eq!(bytes(&[write("a", 9), write("a", 9), done(9), done(4)]), [Some(13)]);
        assert_eq!(bytes(&[write("a", 9), write("b", 5), done(5), done(9)]), [Some(9), Some(5)]);
        assert_eq!(bytes(&[write("a", 9), write("b", 9), done(9), done(4)]), [None, None]);
        assert_eq!(bytes(&[done(7), write("a", 9), done(4), write("b", 9)]), [Some(4), None]);
    }

    #[test]
    fn a_lost_completion_does_not_spoil_later_requests() {
        let lost = Step::Missed { were_overwritten: false };
        assert_eq!(bytes(&[write("a", 9), lost, write("b", 9), done(4)]), [None, Some(4)]);
    }
}
