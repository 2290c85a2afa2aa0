//! How much sooner a run would end after a change.
//!
//! A phase lasts as long as the rank with the most work in it needs, and no less than the CPUs need
//! for all the work. Waiting is no work, whether a thread spins or sleeps. So a change gains nothing
//! on a rank or a thread that others do not wait for, and on the one that they do wait for it gains
//! only until another takes its place.

use std::collections::BTreeMap;
use std::ops::Range;

use super::change::Change;
use super::cores::{self, CROWDED};
use super::slices::{Slices, Split, Usage};
use super::{Facts, phases};
use crate::{Error, World};

/// Ranks take turns if this much of their work is done while no other works,
const IN_TURNS: f64 = 0.9;
/// and none has more than this share of it.
const LONGEST_TURNS: f64 = 0.9;

/// The working threads of one rank, or of one process that has none.
struct Rank {
    world: World,
    number: Option<u32>,
    node: usize,
    /// The CPUs that any of them may use.
    mask: Vec<u8>,
    lanes: Range<usize>,
    /// Where phases of its threads begin.
    starts: Vec<usize>,
}

/// What a rank needs for a phase, in seconds.
#[derive(Clone, Copy, Default)]
struct Need {
    elapsed: f64,
    cpu: f64,
}

/// A run, ready to have changes tried on it.
pub(super) struct Model<'a> {
    facts: &'a Facts<'a>,
    changes: &'a [&'a Change<'a>],
    slices: Slices,
    /// In order of world.
    ranks: Vec<Rank>,
    /// By lane.
    uses_openmp: Vec<bool>,
    /// The ranks that share CPUs, and how many CPUs those are.
    pools: Vec<(Vec<usize>, f64)>,
    phases: Vec<Range<usize>>,
}

impl<'a> Model<'a> {
    pub(super) fn new(facts: &'a Facts<'a>, changes: &'a [&'a Change<'a>]) -> Result<Self, Error> {
        let (run, mut grouped) = (facts.run, BTreeMap::<_, Vec<usize>>::new());
        for (index, team) in facts.teams().enumerate() {
            let key = (run.process_of(team.threads[0]).world, team.rank.ok_or(index));
            let threads = grouped.entry(key).or_default();
            for own in
                team.threads.chunk_by(|&a, &b| run.threads[a].process == run.threads[b].process)
            {
                // The main thread may need no CPU, and still be what the process waits for.
                let main = run.process_of(own[0]).selected_threads[0];
                threads.extend((main != own[0]).then_some(main).iter().chain(own));
            }
        }
        let slices = Slices::read(facts, grouped.values().flatten().copied().collect(), changes)?;
        let (mut ranks, mut pools) = (Vec::<Rank>::new(), BTreeMap::<_, Vec<usize>>::new());
        for ((world, number), threads) in grouped {
            let first = ranks.last().map_or(0, |rank| rank.lanes.end);
            let (lanes, node) = (first..first + threads.len(), run.process_of(threads[0]).node);
            let each: Vec<_> = lanes.clone().map(|lane| lane..lane + 1).collect();
            let (mask, starts) =
                (cores::allowed(run, threads), phases::starts(run, &slices, &each));
            pools.entry((node, mask.clone())).or_default().push(ranks.len());
            ranks.push(Rank { world, number: number.ok(), node, mask, lanes, starts });
        }
        let parties: Vec<_> = ranks.iter().map(|rank| rank.lanes.clone()).collect();
        let starts = phases::starts(run, &slices, &parties);
        let whole = (0..slices.threads.len()).map(|lane| slices.usage(lane, 0..slices.count));
        Ok(Self {
            facts,
            changes,
            ranks,
            uses_openmp: whole.map(|usage| usage.openmp + usage.work.parallel > 0.0).collect(),
            pools: pools.into_iter().map(|((_, mask), ranks)| (ranks, cpus(&mask))).collect(),
            phases: phases::within(0..slices.count, &starts).collect(),
            slices,
        })
    }

    /// The seconds that the change with this index would save.
    pub(super) fn gain(&self, change: usize) -> f64 {
        let mut balanced = match self.changes[change] {
            Change::Balance(ranks) => ranks.clone(),
            _ => Vec::new(),
        };
        // Evening out the work of ranks that take turns only moves the waiting to another.
        balanced.retain(|&(world, _)| !self.take_turns(world));
        let each = self.phases.iter().map(|phase| {
            let mut before = self.needs(&self.ranks, phase, None);
            let mut after = before.clone();
            match *self.changes[change] {
                Change::Remove(_) | Change::Parallelize(_) => {
                    after = self.needs(&self.ranks, phase, Some(change))
                }
                Change::CutLatency(_) => self.add_latency(&mut before, phase, change),
                Change::Balance(_) => balanced.iter().for_each(|&it| self.balance(&mut after, it)),
                Change::AddCpus { is_within_node } => {
                    return self.gain_from_cpus(phase, change, is_within_node);
                }
            }
            let [before, after] = [before, after].map(|needs| self.duration(&needs));
            // Whatever else kept the threads from their CPUs would slow the changed program as much.
            let slowdown = (self.busiest(phase) / before).max(1.0);
            if after < before {
                ((before - after) * slowdown).min(self.seconds(phase))
            } else {
                0.0
            }
        });
        each.sum()
    }

    fn seconds(&self, phase: &Range<usize>) -> f64 {
        phase.len() as f64 * self.slices.seconds()
    }

    /// The longest that any thread had work.
    fn busiest(&self, phase: &Range<usize>) -> f64 {
        most(
            (0..self.slices.threads.len())
                .map(|lane| self.slices.usage(lane, phase.clone()).busy()),
        )
    }

    fn duration(&self, needs: &[Need]) -> f64 {
        let on_cpus = self
            .pools
            .iter()
            .map(|(ranks, cpus)| ranks.iter().map(|&rank| needs[rank].cpu).sum::<f64>() / cpus);
        most(needs.iter().map(|need| need.elapsed).chain(on_cpus))
    }

    /// Those of `ranks`, as they were or after a change.
    fn needs(&self, ranks: &[Rank], phase: &Range<usize>, change: Option<usize>) -> Vec<Need> {
        let of_rank = |rank: &Rank| {
            let parts = phases::within(phase.clone(), &rank.starts);
            parts.map(|part| self.need(rank, part, change)).fold(Need::default(), |sum, need| {
                Need { elapsed: sum.elapsed + need.elapsed, cpu: sum.cpu + need.cpu }
            })
        };
        ranks.iter().map(of_rank).collect()
    }

    /// OpenMP's serial code and its regions follow each other, and all other threads run beside them.
    fn need(&self, rank: &Rank, part: Range<usize>, change: Option<usize>) -> Need {
        let mut threads: Vec<_> =
            rank.lanes.clone().map(|lane| self.slices.usage(lane, part.clone())).collect();
        let uses_openmp = &self.uses_openmp[rank.lanes.clone()];
        let longest = |threads: &[Usage]| most(threads.iter().map(|usage| usage.work.parallel));
        // A region also lasts while the runtime works, and while threads wait for each other in turn.
        let is_master = |(usage, &uses): (&Usage, &bool)| uses && usage.openmp + usage.busy() > 0.0;
        let mut overhead =
            threads.iter().zip(uses_openmp).position(is_master).map_or(0.0, |master| {
                let in_regions = threads[master].work.parallel + threads[master].openmp;
                let without_cpu = most(threads.iter().map(|usage| usage.runnable));
                (in_regions - longest(&threads) - without_cpu).max(0.0)
            });
        let mut cpus = cpus(&rank.mask);
        if let Some(change) = change {
            for (lane, usage) in rank.lanes.clone().zip(&mut threads) {
                let saved = self.slices.portion(change, lane, part.clone());
                match self.changes[change] {
                    Change::Remove(_) => {
                        (usage.work, usage.cpu) = (less(usage.work, saved), less(usage.cpu, saved))
                    }
                    Change::Parallelize(_) => {
                        usage.work.serial -= saved.serial;
                        overhead -= saved.parallel;
                    }
                    _ => cpus = f64::INFINITY,
                }
            }
        }
        let on_cpus = threads.iter().map(|usage| usage.cpu.parallel).sum::<f64>() / cpus;
        let regions = (longest(&threads) + overhead).max(on_cpus);
        let each = threads.iter().zip(uses_openmp);
        Need {
            elapsed: most(
                each.map(|(usage, &uses)| usage.work.serial + if uses { regions } else { 0.0 }),
            ),
            cpu: threads.iter().map(|usage| usage.cpu.total()).sum(),
        }
    }

    /// The indices of a world's ranks.
    fn ranks_of(&self, world: World) -> Range<usize> {
        self.ranks.partition_point(|rank| rank.world < world)
            ..self.ranks.partition_point(|rank| rank.world <= world)
    }

    fn balance(&self, needs: &mut [Need], (world, number): (World, u32)) {
        let (ranks, needs) = (&self.ranks[self.ranks_of(world)], &mut needs[self.ranks_of(world)]);
        let mean =
            |field: fn(&Need) -> f64| needs.iter().map(field).sum::<f64>() / needs.len() as f64;
        let mean = Need { elapsed: mean(|need| need.elapsed), cpu: mean(|need| need.cpu) };
        let named = ranks.iter().position(|rank| rank.number == Some(number));
        if named.is_some_and(|named| needs[named].elapsed > mean.elapsed) {
            needs.fill(mean);
        }
    }

    fn take_turns(&self, world: World) -> bool {
        let (mut totals, mut on_path) = (vec![0.0; self.ranks_of(world).len()], 0.0);
        for phase in &self.phases {
            let needs = &self.needs(&self.ranks[self.ranks_of(world)], phase, None);
            on_path += most(needs.iter().map(|need| need.elapsed));
            totals.iter_mut().zip(needs).for_each(|(total, need)| *total += need.elapsed);
        }
        let all: f64 = totals.iter().sum();
        on_path > IN_TURNS * all && most(totals) < LONGEST_TURNS * all
    }

    /// In each world only the busiest rank's time in MPI is latency. The others' is also waiting for it.
    fn add_latency(&self, needs: &mut [Need], phase: &Range<usize>, change: usize) {
        for world in &self.facts.worlds {
            let ranks = self.ranks_of(world.world);
            let busiest =
                ranks.clone().max_by(|&a, &b| needs[a].elapsed.total_cmp(&needs[b].elapsed));
            let lanes = busiest.into_iter().flat_map(|busiest| self.ranks[busiest].lanes.clone());
            let latency = most(lanes.map(|lane| {
                // The portion has no time without a CPU, of which messages take their share.
                let Usage { running, runnable, .. } = self.slices.usage(lane, phase.clone());
                let slowdown = if running > 0.0 { 1.0 + runnable / running } else { 1.0 };
                self.slices.portion(change, lane, phase.clone()).total() * slowdown
            }));
            needs[ranks].iter_mut().for_each(|need| need.elapsed += latency);
        }
    }

    /// Threads that only spin take CPUs from those that work, and gain nothing from CPUs of their own.
    fn gain_from_cpus(&self, phase: &Range<usize>, change: usize, is_within_node: bool) -> f64 {
        let (run, seconds) = (self.facts.run, self.seconds(phase));
        let mut wanted = BTreeMap::<_, f64>::new();
        for (lane, &thread) in self.slices.threads.iter().enumerate() {
            let usage = self.slices.usage(lane, phase.clone());
            *wanted.entry(cores::pool_of(run, thread)).or_default() +=
                usage.running + usage.runnable;
        }
        let demand =
            most(wanted.into_iter().map(|((_, mask), wanted)| wanted / cpus(mask))) / seconds;
        if demand < CROWDED {
            return 0.0;
        }
        let (needs, mut on_nodes) =
            (self.needs(&self.ranks, phase, Some(change)), BTreeMap::<_, f64>::new());
        for (rank, need) in self.ranks.iter().zip(&needs).filter(|_| is_within_node) {
            *on_nodes.entry(rank.node).or_default() +=
                need.cpu / cores::of_node(run, rank.node) as f64;
        }
        let after = most(needs.iter().map(|need| need.elapsed).chain(on_nodes.into_values()));
        // Time in which no thread has work is lost to waiting for a peer that has no CPU. Some of it
        // is communication, which would remain, and with ranks missing it may be their work.
        let shared = if self.facts.is_whole { seconds * (1.0 - 1.0 / demand) } else { 0.0 };
        (self.busiest(phase) - after).max(shared).min(seconds - after).max(0.0)
    }
}

fn most(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, f64::max)
}

fn less(time: Split, saved: Split) -> Split {
    Split {
        serial: (time.serial - saved.serial).max(0.0),
        parallel: (time.parallel - saved.parallel).max(0.0),
    }
}

/// A thread that was never sampled has no mask, and sets no limit.
fn cpus(mask: &[u8]) -> f64 {
    Some(cores::count(mask)).filter(|&count| count > 0).map_or(f64::INFINITY, |count| count as f64)
}
