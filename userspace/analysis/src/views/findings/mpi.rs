//! Findings about MPI.

use std::collections::BTreeMap;

use super::{Facts, Row};
use crate::mpi::{Ledger, TINY_BYTES};
use crate::notes;

/// POP's limit for an acceptable balance is 0.8. Ranks are told a little earlier.
const BALANCED: f64 = 0.85;
const MANY_MESSAGES: u64 = 500;
/// With more work than this between two tiny messages, their latency is not what costs.
const WORK_PER_MESSAGE_S: f64 = 200e-6;

/// For each rank, its time outside MPI and inside. Waiting for a CPU is no work.
fn ranks(facts: &Facts<'_>) -> Vec<(u32, f64, f64)> {
    let mut ranks = BTreeMap::<u32, (f64, f64)>::new();
    for (rank, team) in facts.teams.teams.iter().filter_map(|team| Some((team.rank?, team))) {
        let (work, mpi) = ranks.entry(rank).or_default();
        *work += team.members.iter().map(|member| member.useful).fold(0.0, f64::max);
        *mpi += team.members[0].mpi;
    }
    ranks.into_iter().map(|(rank, (work, mpi))| (rank, work, mpi)).collect()
}

/// The busiest rank and its work, the mean work, and the mean time in MPI.
fn balance(facts: &Facts<'_>) -> Option<(u32, f64, f64, f64)> {
    let ranks = ranks(facts);
    let &(busiest, most, _) = ranks.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let (work, mpi) =
        ranks.iter().fold((0.0, 0.0), |(work, mpi), rank| (work + rank.1, mpi + rank.2));
    Some((busiest, most, work / ranks.len() as f64, mpi / ranks.len() as f64))
}

pub(super) fn imbalance(facts: &Facts<'_>) -> Option<Row> {
    let (busiest, most, mean, mpi) =
        balance(facts).filter(|&(_, most, mean, _)| mean < BALANCED * most)?;
    Some(Row {
        kind: "mpi_imbalance",
        finding: format!("The other ranks wait for rank {busiest}, which has the most work."),
        evidence: format!(
            "It works for {most:.2} s against a mean of {mean:.2} s, a load balance of {:.2}. A \
             rank spends {mpi:.2} s in MPI on average.",
            mean / most
        ),
        next_step: format!(
            "Compare `--view functions --rank {busiest}` with another rank's, and share out that \
             work more evenly."
        ),
        potential_pct: facts.percent((most - mean).min(mpi)),
    })
}

pub(super) fn tiny_messages(facts: &Facts<'_>, ledger: &Ledger<'_>) -> Option<Row> {
    let ((_, most, mean, mpi), ranks) = (balance(facts)?, facts.teams.teams.len() as f64);
    let (all, tiny) =
        (ledger.pairs.values().map(|&(messages, _)| messages).sum::<u64>(), ledger.tiny_messages);
    // Such calls are the first to be shed, and from then on only samples show them.
    let shed = notes::shed(facts.run)
        .into_iter()
        .filter(|(call, _)| call.starts_with("MPI_") && call.to_lowercase().contains("send"));
    let traced = shed.flat_map(|(_, shed)| shed).map(|(_, time)| time).max().map_or(1.0, |time| {
        (time.since(ledger.first_message.unwrap_or(time)).seconds() / facts.teams.elapsed).min(1.0)
    });
    (tiny >= MANY_MESSAGES && mean * traced * ranks / (tiny as f64) < WORK_PER_MESSAGE_S).then(
        || Row {
            kind: "tiny_messages",
            finding: "The ranks exchange many tiny messages, and pay the latency of each.".into(),
            evidence: format!(
                "{tiny} of {all} messages{} have {TINY_BYTES} bytes or fewer, and a rank spends \
                 {:.0}% of the run in MPI.",
                if traced < 1.0 { " that were traced before the probes were shed" } else { "" },
                facts.percent(mpi)
            ),
            next_step: "Pack them into fewer, larger messages; `--view mpi-matrix` shows between \
                        which ranks."
                .into(),
            potential_pct: facts.percent((mpi - (most - mean)) * tiny as f64 / all as f64),
        },
    )
}
