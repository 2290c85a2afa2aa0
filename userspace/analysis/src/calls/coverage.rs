//! When single functions got or lost their probes in each process.

use bprof_recording::{Nanos, NoticeKind};
use rustc_hash::FxHashMap;

use crate::Run;

/// What a notice says of one function. Both numbers are indices in the run's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProbeChange {
    pub(crate) process: usize,
    pub(crate) function: usize,
    pub(crate) time: Nanos,
}

/// The notices of `kind` that are about a function, in order of time for each node. Where a recording has only a name, it stands for every function of that name.
pub(crate) fn probe_changes(run: &Run, kind: NoticeKind) -> Vec<ProbeChange> {
    let mut changes = Vec::new();
    for node in &run.nodes {
        let mut by_name = FxHashMap::<&str, Vec<usize>>::default();
        for function in node.functions.clone() {
            by_name.entry(&run.functions[function].name).or_default().push(function);
        }
        for notice in node.notices.iter().filter(|notice| notice.kind() == kind) {
            let Some(process) = notice.process else { continue };
            let functions = match notice.function {
                Some(id) => Vec::from_iter(node.functions.clone().nth(id as usize)),
                None => by_name.get(notice.text.as_str()).cloned().unwrap_or_default(),
            };
            changes.extend(functions.into_iter().map(|function| ProbeChange {
                process: process as usize,
                function,
                time: Nanos(notice.time_ns),
            }));
        }
    }
    changes
}
