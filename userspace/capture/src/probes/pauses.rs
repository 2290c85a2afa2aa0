//! For which files a launched process is paused, and how much of that a job may be made to bear.

use bprof_recording::Nanos;
use rustc_hash::FxHashMap;

use super::ProbeSet;
use super::budget::Debt;
use crate::bpf::types::{self, interest};

/// What a process's pauses take at most when all its libraries were read for an earlier one.
const USUAL_PAUSES: Nanos = Nanos(40_000_000);
/// The first pause for a library includes reading it. This much of that is not charged, once in a run.
const ALLOWED_FOR_READING: Nanos = Nanos(2_000_000_000);

pub(super) fn interest_of(set: &ProbeSet) -> interest {
    if set.pauses() { interest::INTEREST_PAUSE } else { interest::INTEREST_IF_PAUSED }
}

impl ProbeSet {
    /// The GNU hashes of the exports for which `sets` pause, or `None` if the kernel cannot look those up.
    pub(crate) fn wanted_exports(sets: &[Self]) -> Option<Vec<u32>> {
        let names = sets.iter().filter(|set| set.pauses()).flat_map(|set| set.exports.texts());
        let hash = |name: String| {
            let add = |hash: u32, byte: u8| hash.wrapping_mul(33).wrapping_add(byte.into());
            (!name.contains(['*', '?'])).then(|| name.bytes().fold(5381, add))
        };
        let hashes: Vec<_> = names.map(hash).collect::<Option<_>>()?;
        (hashes.len() <= types::limits::MAX_WANTED_EXPORTS.0 as usize).then_some(hashes)
    }
}

/// How the names of the sets' libraries begin, or `None` if a file of any name may have a match.
pub(crate) fn name_interests(sets: &[ProbeSet]) -> Option<Vec<(u64, interest)>> {
    const LEN: usize = types::limits::LIBRARY_PREFIX_BYTES.0 as usize;
    let prefix = |pattern: String| {
        let start = pattern.as_bytes().get(..LEN).filter(|start| {
            !pattern.contains('/') && !start.iter().any(|byte| b"*?".contains(byte))
        })?;
        Some(start.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    };
    ProbeSet::wanted_exports(sets)?;
    let mut interests = Vec::new();
    for set in sets {
        for pattern in set.libraries.texts().chain(set.names_no_library().then(String::new)) {
            match prefix(pattern) {
                Some(prefix) => interests.push((prefix, interest_of(set))),
                None if set.pauses() => return None,
                None => {}
            }
        }
    }
    // Of two sets with one library, the one that pauses comes last and so counts.
    interests.sort_by_key(|(_, level)| level.0);
    Some(interests)
}

/// Stops the pauses while short processes, run one after another, pay more for them than `--overhead`.
///
/// A process is charged when it exits. Processes that ran at the same time are charged as one, since
/// that is what they have added to the job's wall time.
pub(crate) struct PauseBudget {
    debt: Debt,
    /// For each live process that has paused: when it first did, and for how long in all.
    paused: FxHashMap<u32, (Nanos, Nanos)>,
    last_charged: Nanos,
    left_for_reading: Nanos,
}

impl PauseBudget {
    pub(crate) fn new(share: f64) -> Self {
        Self {
            debt: Debt::new(share),
            paused: FxHashMap::default(),
            last_charged: Nanos(0),
            left_for_reading: ALLOWED_FOR_READING,
        }
    }

    pub(crate) fn paused(&mut self, pid: u32, start: Nanos, length: Nanos) {
        self.paused.entry(pid).or_insert((start, Nanos(0))).1.0 += length.0;
    }

    pub(crate) fn exited(&mut self, pid: u32, time: Nanos) {
        if let Some((start, length)) = self.paused.remove(&pid)
            && start >= self.last_charged
        {
            self.debt.pay_until(start);
            let reading = length.since(USUAL_PAUSES).min(self.left_for_reading);
            self.left_for_reading = self.left_for_reading.since(reading);
            self.debt.add(length.since(reading).0);
            self.last_charged = time;
        }
    }

    pub(crate) fn allows_pauses(&self, now: Nanos) -> bool {
        let mut debt = self.debt;
        debt.pay_until(now);
        !debt.is_too_high()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn short_processes_in_a_row_pay_their_share_however_long_each_pause_is() {
        for pause in [10 * MS, 100 * MS, 1500 * MS, 5000 * MS] {
            let (mut budget, mut time, mut paid) = (PauseBudget::new(0.03), 0, 0);
            for pid in 0..1_000_000 {
                if budget.allows_pauses(Nanos(time)) {
                    budget.paused(pid, Nanos(time), Nanos(pause));
                    (time, paid) = (time + pause, paid + pause);
                }
                time += 10 * MS;
                budget.exited(pid, Nanos(time));
            }
            assert!((0.029..0.032).contains(&(paid as f64 / time as f64)), "{paid} of {time}");
        }
    }

    #[test]
    fn the_ranks_of_one_short_job_do_not_use_up_the_next_ones_pauses() {
        let mut budget = PauseBudget::new(0.03);
        (0..128).for_each(|rank| budget.paused(rank, Nanos(u64::from(rank) * MS), Nanos(500 * MS)));
        (0..128).for_each(|rank| budget.exited(rank, Nanos(1000 * MS)));
        assert!(budget.allows_pauses(Nanos(1000 * MS)));
    }
}
