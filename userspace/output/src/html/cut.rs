//! Cuts the tables and the flame graph of a page to a size.

use std::collections::BTreeMap;
use std::io;

use bprof_analysis::views::Table;
use bprof_analysis::views::flame::{Flame, Group};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

/// A browser reads all the data as one string, and the longest that it takes is 512 MB.
const MAX_TABLE_BYTES: usize = 64 << 20;

/// Some of the rows of a view, as JSON.
pub(super) type Rows<'a> = Table<&'a RawValue>;

/// The views of a page, each with the number of rows that it had before any were cut.
#[derive(Default)]
pub(super) struct Views(BTreeMap<&'static str, (Table<Box<RawValue>>, usize)>);

impl Views {
    /// Keeps at most the first `most` rows.
    pub(super) fn add<R: Serialize>(
        &mut self,
        name: &'static str,
        Table { view, notes, rows }: Table<R>,
        most: usize,
    ) -> io::Result<()> {
        let (mut kept, mut bytes) = (Vec::new(), 0);
        for row in rows.iter().take(most) {
            let row = to_raw_value(row)?;
            bytes += row.get().len();
            kept.push(row);
            if bytes > MAX_TABLE_BYTES {
                break;
            }
        }
        self.0.insert(name, (Table { view, notes, rows: kept }, rows.len()));
        Ok(())
    }

    /// The bytes of the largest.
    pub(super) fn largest(&self) -> usize {
        let sizes = self.0.values().map(|(table, _)| row_sizes(table).sum());
        sizes.max().unwrap_or(0)
    }

    /// Of each view, the rows that fit in `most` bytes.
    pub(super) fn within(&self, most: usize) -> BTreeMap<&'static str, Rows<'_>> {
        let each = self.0.iter().map(|(&name, (table, all))| {
            let fitting = count_within(row_sizes(table), most);
            // The page is built around the first row of these.
            let least = usize::from(["summary", "categories"].contains(&name));
            let (view, shown) = (table.view, fitting.max(least).min(table.rows.len()));
            let notes = table.notes.iter().cloned().chain(note(view, shown, *all)).collect();
            let rows = table.rows[..shown].iter().map(|row| &**row).collect();
            (name, Table { view, notes, rows })
        });
        each.collect()
    }
}

fn row_sizes(table: &Table<Box<RawValue>>) -> impl Iterator<Item = usize> {
    table.rows.iter().map(|row| row.get().len())
}

pub(super) fn limited<R>(mut table: Table<R>, most: usize) -> Table<R> {
    table.notes.extend(note(table.view, most, table.rows.len()));
    table.rows.truncate(most);
    table
}

pub(super) fn note(view: &str, shown: usize, all: usize) -> Option<String> {
    (all > shown).then(|| {
        format!("This page has the first {shown} of {all} rows; `--view {view}` gives them all.")
    })
}

/// How many of the first items fit in `most` bytes.
pub(super) fn count_within(sizes: impl Iterator<Item = usize>, most: usize) -> usize {
    let mut sum = 0;
    let fitting = sizes.take_while(|size| {
        sum += size;
        sum <= most
    });
    fitting.count()
}

/// About what each node of the graph takes: its numbers, its frame if it is the first to have it, and its times.
pub(super) fn node_sizes(flame: &Flame) -> Vec<usize> {
    const PAIR_BYTES: usize = 12;
    const FRAME_BYTES: usize = 60;
    let mut frames = (0..).zip(&flame.frames).peekable();
    let each = flame.frame_of.iter().map(|&own| {
        let new = frames.next_if(|&(index, _)| index == own);
        PAIR_BYTES + new.map_or(0, |(_, new)| FRAME_BYTES + new.function.len() + new.module.len())
    });
    let mut sizes: Vec<_> = each.collect();
    let timed = flame.groups.iter().flat_map(|group| &group.nodes);
    timed.for_each(|&node| sizes[node as usize] += PAIR_BYTES);
    sizes
}

/// The nodes of the most frequent stacks come first. The time of a later node goes to its nearest caller among them.
pub(super) fn flame_within(flame: &Flame, most: usize) -> Flame {
    let shown = count_within(node_sizes(flame).into_iter(), most).max(1);
    if shown == flame.parents.len() {
        return flame.clone();
    }
    let mut stand_ins: Vec<_> = (0..shown as u32).collect();
    for &parent in &flame.parents[shown..] {
        stand_ins.push(stand_ins[parent as usize]);
    }
    let groups = flame.groups.iter().map(|group| {
        let mut sums = BTreeMap::<u32, u64>::new();
        for (&node, micros) in group.nodes.iter().zip(&group.micros) {
            *sums.entry(stand_ins[node as usize]).or_default() += micros;
        }
        let (nodes, micros) = sums.into_iter().unzip();
        Group { world: group.world, ranks: group.ranks.clone(), nodes, micros }
    });
    let frame_of = flame.frame_of[..shown].to_vec();
    let frames = frame_of.iter().max().map_or(0, |&last| last as usize + 1);
    let note =
        format!("This page has {shown} frames of the graph, so the rarest stacks end at a caller.");
    Flame {
        notes: flame.notes.iter().cloned().chain([note]).collect(),
        frames: flame.frames[..frames].to_vec(),
        parents: flame.parents[..shown].to_vec(),
        frame_of,
        groups: groups.collect(),
    }
}
