//! Findings about MPI. Each world's ranks are compared only with each other.

use std::collections::BTreeMap;

use bprof_recording::Nanos;

use super::change::{Change, Portion};
use super::{Candidate, Facts, MOST_OF_A_KIND};
use crate::mpi::{Ledger, TINY_BYTES};
use crate::teams::Teams;
use crate::{Category, Run, World, notes};

/// POP's limit for an acceptable balance is 0.8. Ranks are told a little earlier.
const BALANCED: f64 = 0.85;
const MANY_MESSAGES: u64 = 500;
/// With more work than this between two tiny messages, their latency is not what costs.
const WORK_PER_MESSAGE_S: f64 = 200e-6;
/// The most that a tiny message is taken to cost, within a node and between nodes. Any more is waiting for the sender.
const LATENCY_S: [f64; 2] = [5e-6, 30e-6];
/// Moving this many bytes is taken to cost as much as one message's latency.
const LATENCY_BYTES: f64 = 8192.0;
/// Parts of the names of functions whose time packing leaves as it is: other calls, and copying.
const NO_LATENCY: [&str; 13] = [
    "mpi_init",
    "mpi_finalize",
    "mpi_file_",
    "barrier",
    "bcast",
    "reduce",
    "gather",
    "scatter",
    "alltoall",
    "scan",
    "memcpy",
    "memmove",
    "process_vm_",
];

/// The work of one world's ranks, in seconds. Waiting for a CPU is no work.
struct Balance {
    world: World,
    /// Each rank, from the one with the least work to the one with the most.
    ranks: Vec<(u32, f64)>,
    mean_work: f64,
    mean_in_mpi: f64,
}

impl Balance {
    fn of(teams: &Teams) -> Option<Self> {
        let (mut works, mut in_mpi) = (BTreeMap::<u32, f64>::new(), 0.0);
        for (rank, team) in teams.teams.iter().filter_map(|team| Some((team.rank?, team))) {
            let work = team.members.iter().map(|member| member.useful).fold(0.0, f64::max);
            *works.entry(rank).or_default() += work;
            in_mpi += team.members[0].mpi;
        }
        let mut ranks = Vec::from_iter(works);
        ranks.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (count, all) = (ranks.len() as f64, ranks.iter().map(|(_, work)| work).sum::<f64>());
        let (mean_work, mean_in_mpi) = (all / count, in_mpi / count);
        (count > 1.0).then_some(Self { world: teams.world, ranks, mean_work, mean_in_mpi })
    }

    fn busiest(&self) -> (u32, f64) {
        self.ranks[self.ranks.len() - 1]
    }

    /// How long the ranks wait for the busiest, on average.
    fn excess(&self) -> f64 {
        (self.busiest().1 - self.mean_work).min(self.mean_in_mpi)
    }
}

/// Launches of one program that wait for the same rank have one fault, and one finding.
pub(super) fn imbalance<'a>(facts: &Facts<'a>) -> Vec<Candidate<'a>> {
    let mut faults = BTreeMap::<_, Vec<Balance>>::new();
    for teams in &facts.worlds {
        let balance = Balance::of(teams).filter(|it| it.mean_work < BALANCED * it.busiest().1);
        if let Some(balance) = balance {
            let program = &facts.run.process_of(teams.teams[0].members[0].thread).record.name;
            faults.entry((program, balance.busiest().0)).or_default().push(balance);
        }
    }
    let excess = |worlds: &[Balance]| worlds.iter().map(Balance::excess).sum::<f64>();
    let mut faults = Vec::from_iter(faults.into_values().filter(|it| facts.is_notable(excess(it))));
    faults.sort_by(|a, b| excess(b).total_cmp(&excess(a)));
    faults.iter().take(MOST_OF_A_KIND).filter_map(|worlds| describe(worlds)).collect()
}

fn describe<'a>(worlds: &[Balance]) -> Option<Candidate<'a>> {
    let worst = worlds.iter().max_by(|a, b| a.excess().total_cmp(&b.excess()))?;
    let Balance { world, ref ranks, mean_work, mean_in_mpi } = *worst;
    let ((busiest, most), (idlest, least)) = (worst.busiest(), ranks[0]);
    let (of_world, flag) = (world.suffix(), world.flag());
    let finding = if ranks[(ranks.len() - 1) / 2].1 < BALANCED * most {
        format!("The other ranks wait for rank {busiest}{of_world}, which has the most work.")
    } else {
        format!("Most ranks have more work than rank {idlest}{of_world}, which waits for them.")
    };
    let in_others = match worlds.len() {
        1 => String::new(),
        count => {
            format!(" The gain is for all {count} launches of the program that have this fault.")
        }
    };
    Some(Candidate {
        kind: "mpi_imbalance",
        world,
        finding,
        evidence: format!(
            "Rank {busiest} works for {most:.2} s and rank {idlest} for {least:.2} s. The mean is \
             {mean_work:.2} s, a load balance of {:.2}. A rank spends {mean_in_mpi:.2} s in MPI on \
             average.{in_others}",
            mean_work / most
        ),
        next_step: format!(
            "Compare `--view functions{flag} --rank {busiest}` with rank {idlest}'s, and share out \
             the work of each step evenly."
        ),
        change: Change::Balance(worlds.iter().map(|it| (it.world, busiest)).collect()),
    })
}

pub(super) fn tiny_messages<'a>(
    facts: &'a Facts<'a>,
    ledger: &Ledger<'_>,
) -> Option<Candidate<'a>> {
    let run = facts.run;
    let each = facts
        .worlds
        .iter()
        .filter_map(|teams| Some((teams.world, Traffic::of(facts, teams, ledger)?)));
    let worlds: BTreeMap<_, _> = each.collect();
    let first = *worlds.keys().next()?;
    let world = if worlds.len() == 1 { first } else { run.no_world() };

    let portion = Portion::of(move |stack, _| {
        let mut names =
            facts.activities.library_frames(stack).map(|it| it.function().to_lowercase());
        facts.activities.classifier.of_stack(stack) == Category::Mpi
            && !names.any(|name| NO_LATENCY.iter().any(|part| name.contains(part)))
    });
    let mut totals = portion.totals(run);
    // MPI's own threads are in it all the time.
    let leaders = Vec::from_iter(
        facts.teams().flat_map(|team| facts.leaders(team)).map(|thread| (thread, 0)),
    );
    totals = leaders.iter().filter_map(|key| totals.remove_entry(key)).collect();
    let portion = portion.with_shares(&totals, |thread, group| {
        let traffic = worlds.get(&run.process_of(thread).world);
        traffic.map_or(0.0, |it| it.share.min(it.most_s / totals[&(thread, group)]))
    });
    let sum = |field: fn(&Traffic) -> u64| worlds.values().map(field).sum::<u64>();
    let were_shed = worlds.values().any(|traffic| traffic.were_shed);
    Some(Candidate {
        kind: "tiny_messages",
        world,
        finding: format!(
            "The ranks{} exchange many tiny messages, and pay the latency of each.",
            world.suffix()
        ),
        evidence: format!(
            "{} of {} messages{} have {TINY_BYTES} bytes or fewer.",
            sum(|traffic| traffic.tiny),
            sum(|traffic| traffic.all),
            if were_shed { " that were traced before the probes were shed" } else { "" },
        ),
        next_step: format!(
            "Pack them into fewer, larger messages; `--view mpi-matrix{}` shows between which ranks.",
            world.flag()
        ),
        change: Change::CutLatency(portion),
    })
}

/// The messages of a world that sends many tiny ones.
struct Traffic {
    tiny: u64,
    all: u64,
    were_shed: bool,
    /// The share of the cost of all messages that is the tiny ones' latency.
    share: f64,
    /// The most that this latency can cost a rank in the whole run.
    most_s: f64,
}

impl Traffic {
    fn of(facts: &Facts<'_>, teams: &Teams, ledger: &Ledger<'_>) -> Option<Self> {
        let messages = ledger.messages_in(teams.world);
        let (tiny, all, bytes) = (messages.tiny, messages.all, messages.bytes);
        if tiny < MANY_MESSAGES {
            return None;
        }
        let (run, balance) = (facts.run, Balance::of(teams));
        let traced = traced_share(run, teams, messages.first);
        let per_rank = tiny as f64 / teams.teams.len() as f64 / traced.unwrap_or(1.0);
        let work = balance.map_or(teams.teams[0].members[0].useful, |balance| balance.mean_work);
        let mut nodes = teams.members().map(|member| run.process_of(member.thread).node);
        let first = nodes.next();
        let is_on_one_node = facts.is_whole && nodes.all(|node| Some(node) == first);
        (work / per_rank < WORK_PER_MESSAGE_S).then(|| Self {
            tiny,
            all,
            were_shed: traced.is_some(),
            share: tiny as f64 / (all as f64 + bytes as f64 / LATENCY_BYTES),
            most_s: per_rank * LATENCY_S[usize::from(!is_on_one_node)],
        })
    }
}

/// If sends were shed, the share of a world's time from its first message until then, without the probes' cost.
fn traced_share(run: &Run, teams: &Teams, first_message: Option<Nanos>) -> Option<f64> {
    /// The cost is an estimate, and may be too high.
    const MOST_COST_SHARE: f64 = 0.8;
    let sends = notes::shed(run)
        .into_iter()
        .filter(|(call, _)| call.starts_with("MPI_") && call.to_lowercase().contains("send"));
    let own = sends.flat_map(|(_, shed)| shed).filter(|(process, _)| process.world == teams.world);
    let traced = own.map(|(_, time)| time).max()?.since(first_message?).seconds();
    let threads = teams.members().map(|member| &run.threads[member.thread]);
    let costs = threads.map(|thread| thread.probe_cost_ns.saturating_sub(thread.paused_ns));
    let cost = Nanos(costs.max()?).seconds().min(MOST_COST_SHARE * traced);
    Some(((traced - cost) / teams.elapsed).min(1.0))
}
