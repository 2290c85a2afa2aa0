//! Profiles as timemory writes them: a text table, flat JSON, and the tree that hatchet loads.

mod flat;
mod table;
mod tree;

use std::hash::BuildHasher;
use std::io::{self, Write};

use bprof_analysis::profile::{Metric, Node, Profile, Shape, Tree};
use bprof_analysis::{Run, Statistics};
use serde_json::{Map, Value, json};

/// A unit of time, and the nanoseconds in it.
pub type Unit = (&'static str, u64);

/// The units that timemory knows.
pub const UNITS: [Unit; 8] = [
    ("sec", 1_000_000_000),
    ("dsec", 100_000_000),
    ("csec", 10_000_000),
    ("msec", 1_000_000),
    ("usec", 1_000),
    ("nsec", 1),
    ("min", 60_000_000_000),
    ("hr", 3_600_000_000_000),
];

/// How numbers and names are written.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// The unit of all times.
    pub unit: Unit,
    /// The decimals of a time in the table.
    pub precision: usize,
    /// Whether the table has times as `1.5e-03`.
    pub scientific: bool,
    /// The length at which the table cuts a label.
    pub max_width: usize,
}

/// The trees that go into one set of files.
pub struct Report<'a> {
    /// Their run.
    pub run: &'a Run,
    /// What they measure.
    pub metric: Metric,
    /// The trees.
    pub trees: Vec<&'a Tree>,
    /// Whatever limits their figures.
    pub notes: &'a [String],
    /// How they were shaped.
    pub shape: Shape,
    /// How to write them.
    pub style: Style,
    /// For a part, the most nodes that its nested JSON may have with the zeros that hatchet needs.
    pub most_nodes: Option<usize>,
}

/// The files of one report.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// The table for people.
    Text,
    /// The JSON that has each rank's nodes in one list.
    Flat,
    /// The JSON that has them nested.
    Tree,
}

impl Form {
    /// About what a row of `profile` takes in this form.
    pub fn usual_row_bytes(self, profile: &Profile) -> u64 {
        let nodes = profile.trees.iter().flat_map(|tree| &tree.nodes);
        let labels: usize = nodes.map(|node| node.name.len() + 2 * node.depth as usize).sum();
        let label = (labels / profile.rows().max(1)) as u64;
        match self {
            Self::Text => 160 + label.min(120),
            Self::Flat => 360 + label,
            Self::Tree => 620 + label,
        }
    }
}

/// A metric's name in files and keys.
pub fn name(metric: Metric) -> &'static str {
    match metric {
        Metric::WallClock => "wall_clock",
        Metric::SamplingCpuClock => "sampling_cpu_clock",
        Metric::SamplingWallClock => "sampling_wall_clock",
        Metric::Roctracer => "roctracer",
    }
}

impl Report<'_> {
    /// Writes one of its files.
    pub fn write(&self, form: Form, output: &mut dyn Write) -> io::Result<()> {
        match form {
            Form::Text => table::write(self, output),
            Form::Flat => flat::write(self, output),
            Form::Tree => tree::write(self, output),
        }
    }

    fn description(&self) -> &'static str {
        match self.metric {
            Metric::WallClock => "Real-clock timer (i.e. wall-clock timer)",
            Metric::SamplingCpuClock => "CPU time, estimated from samples",
            Metric::SamplingWallClock => "Wall-clock time, estimated from samples and waits",
            Metric::Roctracer => "Time of kernels and copies on the GPU",
        }
    }

    fn thread_count(&self) -> u32 {
        self.trees
            .iter()
            .flat_map(|tree| &tree.nodes)
            .map(|node| node.thread + 1)
            .max()
            .unwrap_or(1)
    }

    /// Gives a function that labels a node as `|rank|thread>>>   |_name`.
    fn labeller(&self) -> impl Fn(&Tree, &Node) -> String {
        let ranks = self.trees.iter().map(|tree| u64::from(tree.rank) + 1).max().unwrap_or(1);
        let has_ranks = ranks > 1
            || self.trees.iter().any(|tree| self.run.process(tree.process).rank.is_some());
        let digits = |count: u64| count.to_string().len();
        let rank_digits = (has_ranks && !self.shape.collapse_processes).then(|| digits(ranks));
        let thread_digits =
            (!self.shape.collapse_threads).then(|| digits(self.thread_count().into()));
        move |tree, node| {
            let part = |digits: Option<usize>, number: u32| {
                digits.map(|digits| format!("|{number:0digits$}")).unwrap_or_default()
            };
            let indent = node.depth.checked_sub(1).map(|above| "  ".repeat(above as usize) + "|_");
            format!(
                "{}{}>>> {}{}",
                part(rank_digits, tree.rank),
                part(thread_digits, node.thread),
                indent.unwrap_or_default(),
                node.name
            )
        }
    }

    fn in_unit(&self, seconds: f64) -> f64 {
        seconds * (1e9 / self.style.unit.1 as f64)
    }

    /// Writes all that comes before the list of ranks, whose key is `key`.
    fn open_json(
        &self,
        key: &str,
        extra_note: Option<&str>,
        output: &mut dyn Write,
    ) -> io::Result<()> {
        let (name, ranks, threads) = (name(self.metric), self.trees.len(), self.thread_count());
        let ids = if self.metric == Metric::WallClock {
            vec!["real_clock", "virtual_clock", name]
        } else {
            vec![name]
        };
        let has_mpi = self.trees.iter().any(|tree| self.run.process(tree.process).rank.is_some());
        let header = json!({
            "properties": { "cereal_class_version": 0, "enum": name.to_uppercase(), "id": name, "ids": ids, "value": 78 + self.metric as u32 },
            "type": name,
            "description": self.description(),
            "unit_value": self.style.unit.1,
            "unit_repr": self.style.unit.0,
            "thread_scope_only": false,
            "thread_count": threads,
            "concurrency": threads,
            "process_count": ranks,
            "num_ranks": ranks,
            "mpi_size": if has_mpi { ranks } else { 0 },
            "upcxx_size": 1,
            "notes": self.notes.iter().map(String::as_str).chain(extra_note).collect::<Vec<_>>(),
        });
        write!(output, r#"{{"timemory":{{"{name}":{{"#)?;
        header
            .as_object()
            .unwrap_or(&Map::new())
            .iter()
            .try_for_each(|(key, value)| write!(output, r#""{key}":{value},"#))?;
        write!(output, r#""{key}":["#)
    }

    fn entry(&self, laps: u64, seconds: f64) -> Value {
        let (ns, shown) = ((seconds * 1e9).round() as u64, self.in_unit(seconds));
        json!({ "laps": laps, "value": ns, "accum": ns, "repr_data": shown, "repr_display": shown })
    }

    fn stats(&self, times: &Statistics) -> Value {
        json!({
            "count": times.count,
            "sum": self.in_unit(times.sum),
            "mean": self.in_unit(times.mean()),
            "min": self.in_unit(times.min),
            "max": self.in_unit(times.max),
            "sqr": self.in_unit(self.in_unit(times.sum_of_squares())),
            "stddev": self.in_unit(times.deviation()),
        })
    }
}

/// Stable, and never 0, which hatchet would skip.
fn hash(name: &str) -> u64 {
    rustc_hash::FxBuildHasher.hash_one(name).max(1)
}

const CLOSE_JSON: &str = "]}}}";

/// What goes before item number `index` of a list.
fn comma(index: usize) -> &'static str {
    if index == 0 { "\n" } else { ",\n" }
}
