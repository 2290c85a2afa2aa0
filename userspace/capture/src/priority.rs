//! The scheduling priorities of the profiler's threads. If one is refused, we are only slower.

const NICENESS: i32 = -10;
/// A paused thread keeps its CPU busy, and a node may have a hundred of them.
const NICENESS_WITH_PAUSES: i32 = -20;

/// For this thread and those that it starts. A job keeps every core busy, and while we wait for one its
/// events pile up.
pub(crate) fn run_before_the_job() {
    set_niceness(NICENESS);
}

/// Runs `work` at the highest priority if threads may be paused. The tracer needs that to end pauses, and
/// it would keep the drain and the resolver from a CPU for tens of milliseconds if they had less.
pub(crate) fn urgently<T>(may_pause: bool, work: impl FnOnce() -> T) -> T {
    if !may_pause {
        return work();
    }
    set_niceness(NICENESS_WITH_PAUSES);
    let result = work();
    set_niceness(NICENESS);
    result
}

fn set_niceness(niceness: i32) {
    // SAFETY: setpriority takes no pointers. It applies to this thread alone.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, niceness) };
}
