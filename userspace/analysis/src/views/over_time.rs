//! Sampled time by category, in equal parts of the run.

use bprof_recording::Nanos;
use serde::Serialize;

use super::Table;
use super::categories::Shares;
use crate::category::Classifier;
use crate::{Error, Run};

const MOST_PARTS: u64 = 200;
/// With fewer samples from a thread, a part would show mostly chance.
const LEAST_PERIODS: u64 = 20;

/// One part.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// When it begins.
    pub start_s: f64,
    /// When it ends.
    pub end_s: f64,
    /// Its CPU time over its length.
    pub cores: f64,
    /// The shares of that.
    #[serde(flatten)]
    pub shares: Shares,
}

/// In order of time.
pub fn compute(run: &Run) -> Result<Table<Row>, Error> {
    let (classifier, start, length) = (Classifier::new(run), run.start(), run.duration().0);
    let count =
        (length / (LEAST_PERIODS * run.header(0).sample_period_ns).max(1)).clamp(1, MOST_PARTS);
    let (step, mut parts) =
        (length.div_ceil(count).max(1), vec![Shares::default(); count as usize]);
    let part_at = |time: Nanos| (time.since(start).0 / step).min(count - 1) as usize;
    for estimate in run.samples.iter().filter(|samples| samples.unsampled_ns() > 0) {
        let life = run.life_of(estimate.thread);
        let during = &mut parts[part_at(life.start)..=part_at(life.end.max(life.start))];
        let (category, ns) =
            (classifier.of_stack(estimate.stack), estimate.ns / during.len() as u64);
        during.iter_mut().for_each(|part| part.add(category, ns));
    }
    for node in &run.nodes {
        node.each_chunk(|chunk| {
            let is_selected =
                |id| node.thread(id).is_some_and(|thread| run.threads[thread].is_selected);
            let samples = chunk
                .samples
                .iter()
                .filter(|samples| is_selected(samples.thread))
                .flat_map(|samples| samples.iter());
            for sample in samples.filter(|sample| run.filter.window().contains(&sample.time)) {
                parts[part_at(sample.time)].add(
                    classifier.of_stack(node.stack(sample.stack.0)),
                    node.header.sample_period_ns,
                );
            }
        })?;
    }
    let at = |index: u64| start.seconds() + index as f64 * Nanos(step).seconds();
    let rows = (0..).zip(parts).map(|(index, shares)| Row {
        start_s: at(index),
        end_s: at(index + 1),
        cores: shares.total_ns() as f64 / step as f64,
        shares,
    });
    Ok(Table { view: "over-time", notes: Vec::new(), rows: rows.collect() })
}
