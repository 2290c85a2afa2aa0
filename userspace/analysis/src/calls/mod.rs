//! Replays a run's entries and exits as whole calls.

mod matcher;
mod paths;

use bprof_recording::{Nanos, NoticeKind};

use crate::run::chunks;
use crate::{Error, Run};
use matcher::Matcher;
pub(crate) use paths::Paths;

/// One call of a traced function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Completed<'a> {
    pub(crate) thread: usize,
    pub(crate) function: usize,
    /// Its node in [`Paths`].
    pub(crate) path: usize,
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
    /// Whether its start or end was not seen. The times then cover only what was.
    pub(crate) is_partial: bool,
    pub(crate) entry_values: &'a [i64],
    pub(crate) exit_values: &'a [i64],
}

impl Completed<'_> {
    pub(crate) fn seconds(&self) -> f64 {
        self.end.since(self.start).seconds()
    }
}

/// Calls `visit` for each call of the selected threads and time, as it ends. Returns their paths.
pub(crate) fn replay(run: &Run, mut visit: impl FnMut(&Completed<'_>)) -> Result<Paths, Error> {
    let window = run.filter.window();
    let mut clipped = |call: Completed<'_>| {
        if call.end >= window.start && call.start < window.end {
            let (start, end) = (call.start.max(window.start), call.end.min(window.end));
            visit(&Completed {
                start,
                end,
                is_partial: call.is_partial || (start, end) != (call.start, call.end),
                ..call
            });
        }
    };
    let mut paths = Paths::new(&run.functions);
    for (index, node) in run.nodes.iter().enumerate() {
        let threads = node.first_thread
            ..run.nodes.get(index + 1).map_or(run.threads.len(), |next| next.first_thread);
        let functions = node.first_function
            ..run.nodes.get(index + 1).map_or(run.functions.len(), |next| next.first_function);
        let mut late = vec![None; run.processes.len()];
        for notice in node.notices.iter().filter(|notice| notice.kind() == NoticeKind::AttachedLate)
        {
            notice
                .process
                .into_iter()
                .for_each(|process| late[process as usize] = Some(Nanos(notice.time_ns)));
        }
        let mut matchers: Vec<_> = threads
            .clone()
            .map(|thread| Matcher::new(thread, late[run.threads[thread].process]))
            .collect();

        let mut reader = chunks(&node.path)?;
        for _ in 0..node.chunks {
            let chunk = reader
                .next_chunk()
                .map_err(|cause| Error::Unreadable { path: node.path.clone(), cause })?;
            for calls in chunk.iter().flat_map(|chunk| &chunk.calls) {
                let matcher = matchers
                    .get_mut(calls.thread as usize)
                    .ok_or_else(|| Error::Inconsistent(node.path.clone()))?;
                if run.threads[node.first_thread + calls.thread as usize].is_selected {
                    for event in calls.iter() {
                        let function = functions.clone().nth(event.function.0 as usize);
                        matcher.event(&event, function, &mut paths, &mut clipped);
                    }
                }
            }
        }
        for (thread, matcher) in threads.zip(&mut matchers) {
            let end = run.threads[thread].record.end_ns.unwrap_or(node.progress.time_ns);
            matcher.end_all(Nanos(end), &mut clipped);
        }
    }
    Ok(paths)
}
