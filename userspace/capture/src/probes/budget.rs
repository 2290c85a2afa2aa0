//! Decides which probes to shed, so that none of a process's threads pays more than `--overhead`.

use std::sync::Arc;

use bprof_recording::{FunctionId, Nanos, ThreadId};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

/// A thread may spend this long's allowance at once, so that a burst such as MPI_Init's I/O passes.
const BURST_SECONDS: f64 = 4.0;
const MAX_BURST_NS: f64 = 150e6;
/// Shedding aims below the limit, since the thread then runs faster and makes more of its other calls.
const AIM: f64 = 0.8;
/// What one event costs beyond this is a wait that happens only once.
const MAX_EVENT_NS: u64 = 300_000;

/// Functions whose probes others depend on, and that are therefore never shed.
pub(crate) type Indispensable = Arc<Mutex<FxHashSet<FunctionId>>>;

/// A leaky bucket for each thread.
pub(crate) struct Budget {
    /// The fraction of a thread's wall time that probes may cost.
    share: f64,
    indispensable: Indispensable,
    accounts: FxHashMap<ThreadId, Account>,
}

#[derive(Default)]
struct Account {
    /// The cost beyond the allowance.
    debt: f64,
    last: Nanos,
    /// When the thread was last within its allowance, and what each function has cost since.
    since: Nanos,
    costs: FxHashMap<FunctionId, f64>,
    /// Their events keep coming until the probes are off.
    shed: FxHashSet<FunctionId>,
}

impl Budget {
    pub(crate) fn new(share: f64, indispensable: Indispensable) -> Self {
        Self { share, indispensable, accounts: FxHashMap::default() }
    }

    /// Accounts for one event. Gives the functions to shed, hottest first, which is mostly none.
    pub(crate) fn charge(
        &mut self,
        thread: ThreadId,
        function: FunctionId,
        time: Nanos,
        cost_ns: u64,
    ) -> Vec<FunctionId> {
        let account = self.accounts.entry(thread).or_default();
        if account.shed.contains(&function) {
            return Vec::new();
        }
        account.debt -=
            time.since(std::mem::replace(&mut account.last, time)).0 as f64 * self.share;
        if account.debt <= 0.0 {
            (account.debt, account.since) = (0.0, time);
            account.costs.clear();
        }
        let cost = cost_ns.min(MAX_EVENT_NS) as f64;
        account.debt += cost;
        *account.costs.entry(function).or_default() += cost;
        let burst = (self.share * BURST_SECONDS * 1e9).min(MAX_BURST_NS);
        if account.debt <= burst {
            return Vec::new();
        }

        let mut excess = account.costs.values().sum::<f64>()
            - AIM * self.share * time.since(account.since).0 as f64;
        let mut hottest: Vec<_> = account.costs.drain().collect();
        hottest.retain(|(function, _)| !self.indispensable.lock().contains(function));
        hottest.sort_by(|a, b| b.1.total_cmp(&a.1));
        // A function that is cheap beside the hottest stays, unless it overruns the budget by itself later.
        let least = hottest.first().map_or(0.0, |(_, cost)| cost / 10.0);
        let shed = hottest.into_iter().take_while(|&(_, cost)| {
            let is_needed = excess > 0.0 && cost >= least;
            excess -= cost;
            is_needed
        });
        let shed: Vec<_> = shed.map(|(function, _)| function).collect();
        account.shed.extend(&shed);
        (account.debt, account.since) = (burst / 2.0, time);
        shed
    }

    pub(crate) fn close(&mut self, thread: ThreadId) {
        self.accounts.remove(&thread);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs for 20 s, with a call that costs 1 µs to each function at its period. Gives what was shed, and when.
    fn simulate(periods_us: &[u64], indispensable: &[u32]) -> Vec<(u32, f64)> {
        let indispensable = indispensable.iter().copied().map(FunctionId).collect();
        let mut budget = Budget::new(0.03, Arc::new(Mutex::new(indispensable)));
        let mut shed = Vec::new();
        for micros in (0..20_000_000).step_by(2) {
            for (function, _) in (0..).zip(periods_us).filter(|&(_, period)| micros % period == 0) {
                let time = Nanos(micros * 1000);
                shed.extend(
                    budget
                        .charge(ThreadId(0), FunctionId(function), time, 1000)
                        .iter()
                        .map(|id| (id.0, time.seconds())),
                );
            }
        }
        shed
    }

    #[test]
    fn only_what_exceeds_the_budget_is_shed_and_within_a_second() {
        let shed = simulate(&[1000, 2, 100], &[]);
        assert!(matches!(shed[..], [(1, seconds)] if seconds < 1.0), "{shed:?}");
    }

    #[test]
    fn a_load_within_the_budget_is_left_alone() {
        assert_eq!(simulate(&[100, 100], &[]), []);
    }

    #[test]
    fn an_indispensable_function_stays() {
        assert_eq!(simulate(&[2], &[0]), []);
    }
}
