//! Decides which probes to shed, so that the job pays no more than `--overhead`.
//!
//! Each thread has an account. A new thread takes over the highest debt that any thread has at that
//! moment, so work that is passed from one short thread or process to the next is charged as if one
//! thread did it. One more account is for all CPUs together, in case many threads take turns on them.

use std::sync::Arc;

use bprof_recording::{FunctionId, Nanos, ThreadId};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

/// A thread may spend this long's allowance at once, so that a burst such as MPI_Init's I/O passes.
const BURST_SECONDS: f64 = 4.0;
const MAX_BURST_NS: f64 = 150e6;
/// Shedding aims below the limit, since the thread then runs faster and makes more of its other calls.
const AIM: f64 = 0.8;

/// Functions whose probes others depend on, and that are therefore never shed.
pub(crate) type Indispensable = Arc<Mutex<FxHashSet<FunctionId>>>;

/// Which processes lose a function's probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The one that made the call.
    Process,
    /// That one, and all that start from now on.
    LaterProcesses,
    AllProcesses,
}

/// Nanoseconds of cost beyond an allowance that accrues with time.
#[derive(Clone, Copy)]
pub(super) struct Debt {
    share: f64,
    limit: f64,
    ns: f64,
    last: Nanos,
}

impl Debt {
    /// `share` is the fraction of wall time that is allowed.
    pub(super) fn new(share: f64) -> Self {
        let limit = (share * BURST_SECONDS * 1e9).min(MAX_BURST_NS);
        Self { share, limit, ns: 0.0, last: Nanos(0) }
    }

    /// Gives the allowance that has accrued.
    pub(super) fn pay_until(&mut self, time: Nanos) -> f64 {
        let allowance = time.since(self.last).0 as f64 * self.share;
        (self.ns, self.last) = ((self.ns - allowance).max(0.0), self.last.max(time));
        allowance
    }

    pub(super) fn add(&mut self, cost_ns: u64) {
        self.ns += cost_ns as f64;
    }

    pub(super) fn is_too_high(&self) -> bool {
        self.ns > self.limit
    }

    /// After shedding, what is left has half a burst in which to show that it is cheap enough.
    pub(super) fn forgive_half(&mut self) {
        self.ns = self.limit / 2.0;
    }

    fn at(mut self, time: Nanos) -> f64 {
        self.pay_until(time);
        self.ns
    }
}

pub(crate) struct Budget {
    indispensable: Indispensable,
    accounts: FxHashMap<ThreadId, Account>,
    all_cpus: Account,
    /// The live thread with the highest debt, and that debt.
    highest: (Option<ThreadId>, Debt),
    /// The account with the highest debt of those whose threads have exited.
    retired: Account,
}

#[derive(Clone)]
struct Account {
    pid: u32,
    debt: Debt,
    /// The part of the debt that other processes ran up.
    inherited: f64,
    /// When it was last within its allowance, and what each function has cost since.
    since: Nanos,
    costs: FxHashMap<FunctionId, f64>,
    /// Their events keep coming until the probes are off.
    shed: FxHashSet<FunctionId>,
}

impl Budget {
    pub(crate) fn new(share: f64, cpus: usize, indispensable: Indispensable) -> Self {
        let (debt, cpus) = (Debt::new(share), cpus as f64);
        // With twice the threads' limits, a thread on each CPU runs into its own limit first.
        let all_cpus = Debt { share: share * cpus, limit: 2.0 * debt.limit * cpus, ..debt };
        Self {
            indispensable,
            accounts: FxHashMap::default(),
            all_cpus: Account::new(all_cpus),
            highest: (None, debt),
            retired: Account::new(debt),
        }
    }

    /// Accounts for one event. Gives the functions to shed, hottest first, if there are any.
    pub(crate) fn charge(
        &mut self,
        (pid, thread): (u32, ThreadId),
        function: FunctionId,
        time: Nanos,
        cost_ns: u64,
    ) -> Option<(Vec<FunctionId>, Reach)> {
        if !self.accounts.contains_key(&thread) {
            let live = self.highest.0.and_then(|highest| self.accounts.get(&highest));
            let live = live.filter(|live| live.debt.at(time) > self.retired.debt.at(time));
            self.accounts.insert(thread, live.unwrap_or(&self.retired).inherited_by(pid));
        }
        let account = self.accounts.get_mut(&thread).filter(|own| !own.shed.contains(&function))?;
        let own = account.charge(function, time, cost_ns, &self.indispensable);
        if self.highest.0 == Some(thread) || account.debt.ns > self.highest.1.at(time) {
            self.highest = (Some(thread), account.debt);
        }
        let reach = if account.inherited > 0.0 { Reach::LaterProcesses } else { Reach::Process };
        let own = own.map(|functions| (functions, reach));
        own.or_else(|| {
            let shed = self.all_cpus.charge(function, time, cost_ns, &self.indispensable)?;
            Some((shed, Reach::AllProcesses))
        })
    }

    pub(crate) fn close(&mut self, thread: ThreadId, time: Nanos) {
        let closed = self.accounts.remove(&thread);
        if let Some(closed) = closed.filter(|it| it.debt.at(time) > self.retired.debt.at(time)) {
            self.retired = closed;
        }
    }
}

impl Account {
    fn new(debt: Debt) -> Self {
        let (costs, shed) = Default::default();
        Self { pid: 0, debt, inherited: 0.0, since: Nanos(0), costs, shed }
    }

    fn inherited_by(&self, pid: u32) -> Self {
        if pid == self.pid {
            return self.clone();
        }
        Self { pid, inherited: self.debt.ns, shed: FxHashSet::default(), ..self.clone() }
    }

    fn charge(
        &mut self,
        function: FunctionId,
        time: Nanos,
        cost_ns: u64,
        indispensable: &Indispensable,
    ) -> Option<Vec<FunctionId>> {
        if self.shed.contains(&function) {
            return None;
        }
        self.inherited -= self.debt.pay_until(time);
        if self.debt.ns == 0.0 {
            self.since = time;
            self.costs.clear();
        }
        self.debt.add(cost_ns);
        *self.costs.entry(function).or_default() += cost_ns as f64;
        if !self.debt.is_too_high() {
            return None;
        }

        let mut excess = self.costs.values().sum::<f64>()
            - AIM * self.debt.share * time.since(self.since).0 as f64;
        let mut hottest: Vec<_> = self.costs.drain().collect();
        hottest.retain(|(function, _)| !indispensable.lock().contains(function));
        hottest.sort_by(|a, b| b.1.total_cmp(&a.1));
        // A function that is cheap beside the hottest stays, unless it overruns the budget by itself later.
        let least = hottest.first().map_or(0.0, |(_, cost)| cost / 10.0);
        let shed = hottest.into_iter().take_while(|&(_, cost)| {
            let is_needed = excess > 0.0 && cost >= least;
            excess -= cost;
            is_needed
        });
        let shed: Vec<_> = shed.map(|(function, _)| function).collect();
        self.shed.extend(&shed);
        self.debt.forgive_half();
        self.since = time;
        Some(shed).filter(|shed| !shed.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs for 20 s, with a call that costs 1 µs to each function at its period. Gives what was shed, and when.
    fn simulate(periods_us: &[u64], indispensable: &[u32]) -> Vec<(u32, f64)> {
        let indispensable = indispensable.iter().copied().map(FunctionId).collect();
        let mut budget = Budget::new(0.03, 2, Arc::new(Mutex::new(indispensable)));
        let mut shed = Vec::new();
        for micros in (0..20_000_000).step_by(2) {
            for (function, _) in (0..).zip(periods_us).filter(|&(_, period)| micros % period == 0) {
                let time = Nanos(micros * 1000);
                let found = budget.charge((1, ThreadId(0)), FunctionId(function), time, 1000);
                shed.extend(found.iter().flat_map(|it| &it.0).map(|id| (id.0, time.seconds())));
            }
        }
        shed
    }

    #[test]
    fn only_what_exceeds_the_budget_is_shed_and_within_a_second() {
        let shed = simulate(&[1000, 2, 100], &[]);
        assert!(matches!(shed[..], [(1, seconds)] if seconds < 1.0), "{shed:?}");
    }

    /// A call that costs `cost_us` is made every `period_us` for 20 s, by the process and thread that
    /// `caller` gives for its number. Gives the first shedding's reach, and the seconds until then.
    fn first_shedding(
        cpus: usize,
        (period_us, cost_us): (u64, u64),
        caller: impl Fn(u32) -> (u32, u32),
        threads_exit: bool,
    ) -> Option<(Reach, f64)> {
        let mut budget = Budget::new(0.03, cpus, Indispensable::default());
        (1..20_000_000 / period_us as u32).find_map(|call| {
            let (time, (pid, tid)) = (Nanos(u64::from(call) * period_us * 1000), caller(call));
            if threads_exit && caller(call - 1).1 != tid {
                budget.close(ThreadId(caller(call - 1).1), time);
            }
            let shed = budget.charge((pid, ThreadId(tid)), FunctionId(0), time, cost_us * 1000);
            shed.map(|(_, reach)| (reach, time.seconds()))
        })
    }

    #[test]
    fn short_threads_and_processes_are_charged_as_one() {
        for threads_exit in [true, false] {
            let threads = first_shedding(128, (2, 1), |call| (1, call / 2000), threads_exit);
            assert!(matches!(threads, Some((Reach::Process, ..0.3))), "{threads:?}");
        }
        let processes = first_shedding(128, (2, 1), |call| (call / 2000, call / 2000), true);
        assert!(matches!(processes, Some((Reach::LaterProcesses, ..0.3))), "{processes:?}");
    }

    #[test]
    fn threads_that_take_turns_are_charged_for_their_cpus() {
        let turns = |call| (call % 128, call % 128);
        assert!(matches!(
            first_shedding(2, (2, 1), turns, false),
            Some((Reach::AllProcesses, ..1.5))
        ));
        assert_eq!(first_shedding(128, (2, 1), turns, false), None);
    }

    #[test]
    fn a_long_event_is_charged_in_full() {
        let shed = first_shedding(2, (20_000, 10_000), |_| (1, 0), false);
        assert!(matches!(shed, Some((Reach::Process, ..0.3))), "{shed:?}");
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
