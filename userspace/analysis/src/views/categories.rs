//! Sampled time by category, from the whole run down to each thread.

use bprof_recording::Nanos;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::Table;
use crate::category::Classifier;
use crate::statistics::percent;
use crate::{Category, Run, World};

/// What a row covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Everything.
    #[default]
    Run,
    /// One host.
    Node,
    /// One process.
    Process,
    /// One thread.
    Thread,
}

/// A name, or a pid or tid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Id {
    /// The run's label, or a host's name.
    Name(String),
    /// A pid or a tid.
    Number(u32),
}

impl Default for Id {
    fn default() -> Self {
        Self::Name(String::new())
    }
}

/// The sampled time of some threads in each category.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shares([u64; Category::ALL.len()]);

impl Shares {
    /// The category's percentage, unless there are no samples.
    pub fn percent(&self, category: Category) -> Option<f64> {
        percent(self.0[category as usize], self.total_ns())
    }

    pub(super) fn add(&mut self, category: Category, ns: u64) {
        self.0[category as usize] += ns;
    }

    /// Adds the time of other threads.
    pub fn merge(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(ns, more)| *ns += more);
    }

    /// The category's time in seconds.
    pub fn seconds(&self, category: Category) -> f64 {
        Nanos(self.0[category as usize]).seconds()
    }

    pub(super) fn total_ns(&self) -> u64 {
        self.0.iter().sum()
    }
}

impl Serialize for Shares {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for category in Category::ALL {
            map.serialize_entry(
                &format!("{}_pct", category.title().to_lowercase()),
                &self.percent(category),
            )?;
        }
        map.end()
    }
}

/// The run, or a node, process or thread of it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// Which of those it is.
    pub level: Level,
    /// Its label, host name, pid or tid.
    pub id: Id,
    /// The program's or the thread's name.
    pub name: Option<String>,
    /// The MPI world of its process.
    #[serde(skip_serializing_if = "World::is_only")]
    pub world: World,
    /// The rank of its process.
    pub rank: Option<u32>,
    /// The thread's number in its process.
    pub thread: Option<u32>,
    /// The Slurm job of its process.
    pub job: Option<String>,
    /// The step of that.
    pub step: Option<String>,
    /// The user of its process.
    pub user: Option<String>,
    /// The job's account.
    pub account: Option<String>,
    /// The sampled CPU time of its busiest thread.
    pub time_s: f64,
    /// The part of all its threads' CPU time that was too short to be sampled, and is an estimate.
    pub unsampled_s: f64,
    /// An estimate of what probes cost its threads, over the whole recording.
    pub probe_cost_s: f64,
    /// The shares of all its threads' time.
    #[serde(flatten)]
    pub shares: Shares,
}

impl Row {
    fn add(&mut self, part: &Self) {
        self.time_s = self.time_s.max(part.time_s);
        self.unsampled_s += part.unsampled_s;
        self.probe_cost_s += part.probe_cost_s;
        self.shares.merge(part.shares);
    }
}

/// The run, then each node followed by its processes, each followed by its threads.
pub fn compute(run: &Run) -> Table<Row> {
    let classifier = Classifier::new(run);
    let mut by_thread = vec![Shares::default(); run.threads.len()];
    let mut unsampled = vec![0; run.threads.len()];
    for samples in &run.samples {
        unsampled[samples.thread] += samples.unsampled_ns();
        by_thread[samples.thread].add(classifier.of_stack(samples.stack), samples.ns);
    }
    let total = Row { world: run.no_world(), ..Row::default() };
    let mut rows = vec![Row { id: Id::Name(super::summary::label(run)), ..total.clone() }];
    let mut processes = run.selected_processes();
    processes.sort_by_key(|process| process.node);
    for processes in processes.chunk_by(|a, b| a.node == b.node) {
        let node_row = rows.len();
        rows.push(Row {
            level: Level::Node,
            id: Id::Name(run.nodes[processes[0].node].header.host.clone()),
            ..total.clone()
        });
        for process in processes {
            let (process_row, record) = (rows.len(), &process.record);
            let known = |text: Option<&String>| text.filter(|text| !text.is_empty()).cloned();
            let job = record.job.as_ref();
            let owner = Row {
                level: Level::Process,
                id: Id::Number(record.pid),
                name: Some(record.name.clone()),
                world: process.world,
                rank: record.rank,
                job: known(job.map(|job| &job.id)),
                step: known(job.map(|job| &job.step)),
                user: known(Some(&record.user)),
                account: known(job.map(|job| &job.account)),
                ..Row::default()
            };
            rows.push(owner.clone());
            for &index in &process.selected_threads {
                let (thread, shares) = (&run.threads[index], by_thread[index]);
                let row = Row {
                    level: Level::Thread,
                    id: Id::Number(thread.record.tid),
                    name: Some(thread.record.name.clone()),
                    thread: Some(thread.number),
                    time_s: Nanos(shares.total_ns()).seconds(),
                    unsampled_s: Nanos(unsampled[index]).seconds(),
                    probe_cost_s: Nanos(thread.probe_cost_ns).seconds(),
                    shares,
                    ..owner.clone()
                };
                [0, node_row, process_row].into_iter().for_each(|whole| rows[whole].add(&row));
                rows.push(row);
            }
        }
    }
    Table::of_samples("categories", run, rows)
}
