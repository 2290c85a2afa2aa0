//! I/O calls by file. The names of the values are those of `probes/io.toml`.

mod requests;
mod system_calls;
mod untraced;

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::{Table, Traced};
use crate::calls::{self, Completed, Values};
use crate::statistics::{Bytes, CallTotals};
use crate::{Error, Run};
use requests::Requests;
use system_calls::Files;

const MAP_ANONYMOUS: i64 = 0x20;

/// The calls of one function on one file, in one direction.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The file, `[socket]` or `[pipe]`. It is unknown for a failed `open` or a bad descriptor.
    pub path: Option<String>,
    /// The function, or `io_uring` or `io_submit` for asynchronous requests.
    pub call: String,
    /// The number of calls or requests.
    pub count: u64,
    /// Their wall time. A call that concerns several files is shared out among them.
    pub time_s: f64,
    /// What they read or wrote. It is unknown if that of any call is, and for a file whose bytes
    /// no call was seen to move.
    pub bytes: Option<u64>,
    /// How many of the calls were seen only in part.
    pub partial: u64,
    /// Which way the bytes went. A copy has a row for each of its files.
    pub direction: Option<Direction>,
}

/// What a call does to a file's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names say it")]
pub enum Direction {
    Read,
    Write,
}

impl Direction {
    fn of_function(name: &str) -> Option<Self> {
        let has = |parts: [&str; 2]| parts.iter().any(|part| name.contains(part));
        let writes = has(["write", "send"]).then_some(Self::Write);
        writes.or(has(["read", "recv"]).then_some(Self::Read))
    }
}

/// A row's path, call and direction.
type Key<'a> = (Option<&'a str>, &'a str, Option<Direction>);

/// A row's figures.
#[derive(Clone, Copy, Default)]
struct Sums {
    calls: CallTotals,
    bytes: Bytes,
    /// Whether its calls are of a kind that moves bytes, as `open` is not.
    moves_bytes: bool,
}

/// What a run's I/O calls add up to.
#[derive(Default)]
pub(crate) struct Totals<'a> {
    sums: BTreeMap<Key<'a>, Sums>,
    requests: Requests<'a>,
    /// The end and the path of each mapping of a file, by its process and its start.
    mappings: BTreeMap<(usize, i64), (i64, Option<&'a str>)>,
}

/// The longest first.
pub fn compute(run: &Run) -> Result<Table<Row>, Error> {
    let mut totals = Totals::default();
    calls::replay(run, |call| totals.add(run, call))?;
    Ok(table(run, &totals))
}

/// The same, from calls that have been read.
pub fn of(traced: &Traced<'_>) -> Table<Row> {
    table(traced.run, &traced.io)
}

fn table(run: &Run, totals: &Totals<'_>) -> Table<Row> {
    let rows = totals.rows();
    let partial = rows.iter().map(|row| row.partial).sum();
    let mut table = Table::of_set("io", "io", run, rows, partial);
    table.notes.extend(table.rows.iter().any(|row| row.bytes.is_none()).then(|| {
        "Bytes are n/a for a file that was mapped into memory, for one that no traced call read or \
         wrote, and where the start or the end of a call or a request was not seen."
            .into()
    }));
    table.notes.extend(untraced::note(run, totals).unwrap_or_else(|error| {
        Some(format!("The rows could not be checked against the kernel's counters: {error}."))
    }));
    table
}

/// The path that the value `name` stands for.
fn path_of<'a>(run: &'a Run, thread: usize, values: &Values<'_>, name: &str) -> Option<&'a str> {
    match values.number(name) {
        Some(-1) => Some("[socket]"),
        Some(_) => Some("[pipe]"),
        None => run.node_of(thread).tickets.get(&values.ticket(name)?.id)?.path.as_deref(),
    }
}

impl<'a> Totals<'a> {
    /// Takes in any call.
    pub(crate) fn add(&mut self, run: &'a Run, call: &Completed<'_>) {
        let function = &run.functions[call.function];
        if call.follows_loss {
            self.requests.note_loss(run, call);
        }
        if function.set != "io" || self.requests.add(run, call) {
            return;
        }
        let (name, (entry, exit)) = (function.name.as_str(), call.values(run));
        let path = |value| path_of(run, call.thread, &entry, value);
        // A call that fails returns -1, and one that has not returned has moved nothing yet.
        let moved = |value| {
            let has_returned = !(call.is_partial && exit.is_missing());
            if has_returned { exit.number(value).map(|bytes| bytes.max(0) as u64) } else { Some(0) }
        };
        if entry.has("number") {
            match entry.number("number").and_then(system_calls::describe) {
                Some((name, Files::One)) => {
                    self.transfer(call, name, path("file"), moved("result"))
                }
                Some((name, Files::Copy { from, to })) => {
                    self.copy(call, name, [path(from), path(to)], moved("result"))
                }
                None => {}
            }
        } else if exit.has("mapped") || entry.has("address") {
            self.mapping(run, call);
        } else if entry.has("source") {
            self.copy(call, name, [path("source"), path("file")], moved("bytes"));
        } else if exit.has("messages") {
            let bytes: Vec<_> = exit.items().map(|message| message.size("bytes")).collect();
            let is_whole = moved("messages") == Some(bytes.len() as u64);
            let bytes = bytes.into_iter().sum::<Option<u64>>().filter(|_| is_whole);
            self.transfer(call, name, path("file"), bytes);
        } else if exit.has("bytes") {
            self.transfer(call, name, path("file"), moved("bytes"));
        } else {
            let path = path("file").or_else(|| path_of(run, call.thread, &exit, "file"));
            self.sums.entry((path, name, None)).or_default().calls.add(call);
        }
    }

    fn count(&mut self, key: Key<'a>, call: &Completed<'_>, bytes: Option<u64>) {
        let sums = self.sums.entry(key).or_default();
        sums.calls.add(call);
        sums.bytes.add(bytes);
        sums.moves_bytes = true;
    }

    fn transfer(
        &mut self,
        call: &Completed<'_>,
        name: &'a str,
        path: Option<&'a str>,
        bytes: Option<u64>,
    ) {
        self.count((path, name, Direction::of_function(name)), call, bytes);
    }

    /// Each of the two files has all the bytes, and half of the time.
    fn copy(
        &mut self,
        call: &Completed<'_>,
        name: &'a str,
        [from, to]: [Option<&'a str>; 2],
        bytes: Option<u64>,
    ) {
        let middle = bprof_recording::Nanos(call.start.0.midpoint(call.end.0));
        self.count((from, name, Some(Direction::Read)), &Completed { end: middle, ..*call }, bytes);
        self.count(
            (to, name, Some(Direction::Write)),
            &Completed { start: middle, ..*call },
            bytes,
        );
    }

    /// Takes in `mmap` or `msync`. What a program moves through a mapping cannot be seen.
    fn mapping(&mut self, run: &'a Run, call: &Completed<'_>) {
        let (name, (entry, exit)) = (run.functions[call.function].name.as_str(), call.values(run));
        let process = run.threads[call.thread].process;
        if let Some(address) = entry.number("address") {
            let before = self.mappings.range((process, 0)..=(process, address.max(0))).next_back();
            let path = before.and_then(|(_, &(end, path))| path.filter(|_| address < end));
            self.count((path, name, None), call, None);
        } else if entry.number("flags").is_some_and(|flags| flags & MAP_ANONYMOUS == 0) {
            let (path, start) = (path_of(run, call.thread, &entry, "file"), exit.number("mapped"));
            self.count((path, name, None), call, (start == Some(-1)).then_some(0));
            if let Some((start, length)) = start.zip(entry.number("length")) {
                self.mappings.insert((process, start), (start.saturating_add(length), path));
            }
        }
    }

    pub(crate) fn rows(&self) -> Vec<Row> {
        let requests = self.requests.sums();
        let all = || self.sums.iter().chain(&requests);
        let moved: FxHashSet<_> =
            all().filter(|(_, sums)| sums.moves_bytes).map(|(key, _)| key.0).collect();
        // The kernel's own objects, such as sockets and `/[eventpoll]`, are no files.
        let is_file = |path: &str| !path.trim_start_matches('/').starts_with('[');
        let rows = all().map(|(&(path, call, direction), sums)| Row {
            path: path.map(String::from),
            call: call.into(),
            count: sums.calls.count,
            time_s: sums.calls.time_s,
            bytes: sums
                .bytes
                .total()
                .filter(|_| moved.contains(&path) || !path.is_some_and(is_file)),
            partial: sums.calls.partial,
            direction,
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by(|a, b| b.time_s.total_cmp(&a.time_s));
        rows
    }
}
