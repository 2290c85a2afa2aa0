//! I/O calls by file.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Table, Traced};
use crate::statistics::{Bytes, CallTotals};
use crate::{Error, Run, calls};

/// The calls of one function on one file.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The file, `[socket]` or `[pipe]`. It is unknown for a failed `open` or a bad descriptor.
    pub path: Option<String>,
    /// The function.
    pub call: String,
    /// The number of calls.
    pub count: u64,
    /// Their wall time.
    pub time_s: f64,
    /// What they read or wrote. It is unknown if that of any call is.
    pub bytes: Option<u64>,
    /// How many of the calls were seen only in part.
    pub partial: u64,
}

/// By path and function.
#[derive(Default)]
pub(crate) struct Totals<'a>(BTreeMap<(Option<&'a str>, &'a str), (CallTotals, Bytes)>);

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
    Table::of_set("io", "io", run, rows, partial)
}

impl<'a> Totals<'a> {
    /// Takes in any call.
    pub(crate) fn add(&mut self, run: &'a Run, call: &calls::Completed<'_>) {
        let function = &run.functions[call.function];
        if function.set == "io" {
            let (entry, exit) = call.values(run);
            let path = match entry.number("file").or(exit.number("file")) {
                Some(-1) => Some("[socket]"),
                Some(_) => Some("[pipe]"),
                None => call.ticket(run, "file").and_then(|ticket| ticket.path.as_deref()),
            };
            let (totals, bytes) = self.0.entry((path, &function.name)).or_default();
            totals.add(call);
            // A call that fails returns -1, and one that has not returned has moved nothing yet.
            bytes.add(if exit.has("bytes") && !(call.is_partial && exit.is_missing()) {
                exit.number("bytes").map(|bytes| bytes.max(0) as u64)
            } else {
                Some(0)
            });
        }
    }

    pub(crate) fn rows(&self) -> Vec<Row> {
        let rows = self.0.iter().map(
            |(&(path, call), &(CallTotals { count, time_s, partial }, bytes))| Row {
                path: path.map(String::from),
                call: call.into(),
                count,
                time_s,
                bytes: bytes.total(),
                partial,
            },
        );
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by(|a, b| b.time_s.total_cmp(&a.time_s));
        rows
    }
}
