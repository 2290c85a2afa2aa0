//! The calls of the `locks` and `memory` sets, by the place that made them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::Table;
use crate::statistics::{Bytes, CallTotals};
use crate::{Error, Frame, Run, calls};

/// The calls of one function from one line.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The function that was called.
    pub call: String,
    /// The function that called it.
    pub function: Option<Arc<str>>,
    /// The caller's module.
    pub module: Option<Arc<str>>,
    /// The source file of the call.
    pub file: Option<Arc<str>>,
    /// Its line.
    pub line: Option<u32>,
    /// The number of calls.
    pub count: u64,
    /// Their wall time.
    pub time_s: f64,
    /// The bytes that they asked for, if they allocate.
    pub bytes: Option<u64>,
}

/// The view of `set`, the longest first.
pub fn compute(run: &Run, set: &'static str) -> Result<Table<Row>, Error> {
    let mut totals = BTreeMap::<(&str, Option<&Arc<Frame>>), (CallTotals, Bytes)>::new();
    calls::replay(run, |call| {
        let function = &run.functions[call.function];
        if function.set == set {
            let (entry, _) = call.values(run);
            let stack = entry.stack(run.node_of(call.thread), "site");
            let site = run.locations_of(stack).next().and_then(|location| location.frames.last());
            let (totals, bytes) = totals.entry((&function.name, site)).or_default();
            totals.add(call);
            bytes.add(entry.size("size").and_then(|size| size.checked_mul(entry.factor("count")?)));
        }
    })?;
    let partial = totals.values().map(|(totals, _)| totals.partial).sum();
    let rows = totals.into_iter().map(|((call, site), (totals, bytes))| Row {
        call: call.into(),
        function: site.map(|site| site.function.clone()),
        module: site.map(|site| site.module.clone()),
        file: site.and_then(|site| site.file.clone()),
        line: site.and_then(|site| site.line),
        count: totals.count,
        time_s: totals.time_s,
        bytes: bytes.total(),
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| b.time_s.total_cmp(&a.time_s));
    Ok(Table::of_set(set, set, run, rows, partial))
}
