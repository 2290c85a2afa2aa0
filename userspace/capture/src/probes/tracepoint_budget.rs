//! When the tracepoint that pauses is attached. It slows every system call on the node, so it is
//! detached while that costs more than `--overhead`. A runtime that is loaded meanwhile gets its probes late.

use bprof_recording::{FunctionId, Nanos, ThreadId};

use super::budget::{Budget, Debt, Indispensable};

/// After the job's own system calls have used up a burst, it takes this long to earn another.
const REST: Nanos = Nanos(4_000_000_000);
/// For this long after a change in the job it is likely to load a runtime, and other processes bear the cost.
const STARTING: Nanos = Nanos(2_000_000_000);

pub(crate) struct TracepointBudget {
    share: f64,
    cpus: usize,
    of_job: Budget,
    /// All other processes have one account, with the allowance of one thread.
    of_others: Debt,
    charged_to_others_ns: u64,
    last_change: Nanos,
    detached: Option<Detached>,
}

#[derive(Clone, Copy)]
struct Detached {
    since: Nanos,
    until_at_least: Nanos,
}

impl TracepointBudget {
    pub(crate) fn new(share: f64, cpus: usize) -> Self {
        Self {
            share,
            cpus,
            of_job: Budget::new(share, cpus, Indispensable::default()),
            of_others: Debt::new(share),
            charged_to_others_ns: 0,
            last_change: Nanos(0),
            detached: None,
        }
    }

    pub(crate) fn charge_job(&mut self, by: (u32, ThreadId), time: Nanos, cost_ns: u64) {
        if self.detached.is_none() && self.of_job.charge(by, FunctionId(0), time, cost_ns).is_some()
        {
            self.of_job = Budget::new(self.share, self.cpus, Indispensable::default());
            self.detached = Some(Detached { since: time, until_at_least: Nanos(time.0 + REST.0) });
        }
    }

    pub(crate) fn close(&mut self, thread: ThreadId, time: Nanos) {
        self.of_job.close(thread, time);
    }

    /// A process of the job has run a program, mapped code or exited. Only then is the tracepoint attached again.
    pub(crate) fn note_change(&mut self, time: Nanos) {
        self.last_change = self.last_change.max(time);
    }

    /// The ranks of one job may have polled by system calls, and those of the next must still be paused.
    pub(crate) fn note_launcher(&mut self, time: Nanos) {
        self.note_change(time);
        self.detached = None;
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.detached.is_some()
    }

    /// `cost_to_others_ns` is what the processes outside the job have paid since the start.
    pub(crate) fn allows_tracepoint(&mut self, now: Nanos, cost_to_others_ns: u64) -> bool {
        let charged = std::mem::replace(&mut self.charged_to_others_ns, cost_to_others_ns);
        self.detached.take_if(|it| self.last_change > it.since && now >= it.until_at_least);
        if self.detached.is_none() && now.since(self.last_change) > STARTING {
            self.of_others.pay_until(now);
            self.of_others.add(cost_to_others_ns - charged);
            if self.of_others.is_too_high() {
                self.of_others.forgive_half();
                self.detached = Some(Detached { since: now, until_at_least: now });
            }
        }
        self.detached.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Runs for 100 s. While the tracepoint is attached, the job and the others lose these shares of
    /// their time to it. Gives the milliseconds at which it was attached.
    fn attached((job, others): (f64, f64), event: impl Fn(&mut TracepointBudget, u64)) -> Vec<u64> {
        let (mut budget, mut paid_by_others) = (TracepointBudget::new(0.03, 2), 0);
        let times = (0..100_000).filter(|&ms| {
            event(&mut budget, ms);
            let is_attached = budget.allows_tracepoint(Nanos(ms * MS), paid_by_others);
            if is_attached {
                budget.charge_job((1, ThreadId(1)), Nanos(ms * MS), (job * 1e6) as u64);
                paid_by_others += (others * 1e6) as u64;
            }
            is_attached
        });
        times.collect()
    }

    #[test]
    fn it_stays_while_it_is_cheap() {
        assert_eq!(attached((0.02, 0.02), |_, _| {}).len(), 100_000);
    }

    #[test]
    fn a_job_pays_its_share_however_often_it_starts_a_program() {
        assert!(attached((0.4, 0.0), |_, _| {}).last() < Some(&400));
        let often = attached((0.4, 0.0), |budget, ms| budget.note_change(Nanos(ms * MS)));
        assert!((0.025..0.032).contains(&(0.4 * often.len() as f64 / 1e5)), "{}", often.len());
    }

    #[test]
    fn a_launcher_brings_it_back_at_once() {
        let times = attached((0.4, 0.0), |budget, ms| {
            (ms == 1000).then(|| budget.note_launcher(Nanos(ms * MS)));
        });
        assert!(!times.contains(&999) && times.contains(&1000));
    }

    #[test]
    fn other_processes_pay_only_while_the_job_is_starting_something() {
        let times = attached((0.0, 0.4), |budget, ms| {
            (ms == 50_000).then(|| budget.note_change(Nanos(ms * MS)));
        });
        let is_attached =
            [1900, 2400, 49_999, 50_000, 51_900, 52_400].map(|ms| times.contains(&ms));
        assert_eq!(is_attached, [true, false, false, true, true, false]);
    }
}
