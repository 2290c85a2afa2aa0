//! The time of a job that the agent's parts do not cover, and the notes that say so.

use std::collections::BTreeMap;
use std::ops::Range;

use bprof_recording::{Ending, Nanos};

use super::{Extent, Part, Source};
use crate::Run;
use crate::run::Node;

/// A shorter time would be printed as 0.00.
const NOTABLE_S: f64 = 0.005;
/// Parts that continue each other seem this far apart at most, since their times are rounded.
const ROUNDING_S: f64 = 1e-6;
/// No CPU time is lost while a job is idle, and the agent times that only to a chunk.
const NOTABLE_IDLE_S: f64 = 2.5;
const MAX_LISTED: usize = 3;

/// Why no part covers some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    JobBeganFirst,
    MissingParts,
    DamagedPart,
    PartCutShort,
    NotRecording,
    Idle,
    /// The part after it is from a release that did not record the cause.
    Unknown,
}

impl Cause {
    fn text(self) -> &'static str {
        match self {
            Self::JobBeganFirst => "the job began earlier than the agent's recording of it",
            Self::MissingParts => {
                "parts of the recording are missing, as when --max-size or --max-age has deleted them"
            }
            Self::DamagedPart => "a part of the recording is damaged",
            Self::PartCutShort => {
                "a part of the recording was cut short, as when the agent is killed or its disk is full"
            }
            Self::NotRecording => {
                "the agent was stopped, restarting its capture or unable to write"
            }
            Self::Idle => "the job was idle, and the agent begins a part only with a sample",
            Self::Unknown => "the agent recorded nothing",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Gap {
    cause: Cause,
    /// On the run's clock, so it is negative before the run's first part.
    seconds: Range<f64>,
    /// Whether it precedes all of its node's parts.
    is_first: bool,
}

impl Gap {
    fn length(&self) -> f64 {
        (self.seconds.end - self.seconds.start).max(0.0)
    }

    fn within(&self, range: &Range<f64>) -> Self {
        let seconds = self.seconds.start.max(range.start)..self.seconds.end.min(range.end);
        Self { seconds, ..*self }
    }

    fn is_notable(&self) -> bool {
        match self.cause {
            Cause::Idle => self.length() >= NOTABLE_IDLE_S,
            // A restarted agent may not know when the job began, and yet know that it had earlier parts.
            Cause::MissingParts if self.is_first => self.seconds.start <= self.seconds.end,
            _ if self.is_first => self.length() >= NOTABLE_S,
            _ => self.length() > ROUNDING_S,
        }
    }
}

/// The time between `part` and the one that was read before it, or else the start of its job.
fn gaps_before(part: &Part, previous: Option<(&Part, &Extent)>) -> [Gap; 2] {
    let (header, start) = (&part.header, Nanos(part.delay_ns).seconds());
    let from = match previous {
        Some((part, extent)) => Nanos(part.delay_ns).seconds() + extent.length.seconds(),
        None => start - Nanos(header.job_age_ns.unwrap_or(0)).seconds(),
    };
    let follows = |previous: &Part| previous.path.ends_with(&header.previous_part);
    let cause = match previous.map(|(part, extent)| (follows(part), extent.ending)) {
        None if header.previous_part.is_empty() => Cause::JobBeganFirst,
        None | Some((false, _)) => Cause::MissingParts,
        Some((_, Ending::Damaged)) => Cause::DamagedPart,
        Some((_, Ending::CutShort)) => Cause::PartCutShort,
        Some(_) if header.job_age_ns.is_none() => Cause::Unknown,
        Some(_) => Cause::NotRecording,
    };
    let idle_from = (start - Nanos(header.idle_before_ns).seconds()).max(from);
    [(cause, from..idle_from), (Cause::Idle, idle_from..start)].map(|(cause, seconds)| Gap {
        cause,
        seconds,
        is_first: previous.is_none(),
    })
}

impl Node {
    fn parts(&self) -> &[Part] {
        match &self.source {
            Source::Files(parts) if self.header.is_part => parts,
            _ => &[],
        }
    }

    fn gaps(&self) -> impl Iterator<Item = Gap> {
        let mut previous = None;
        let read = self.parts().iter().filter_map(|part| Some((part, part.extent.get()?)));
        read.flat_map(move |read| gaps_before(read.0, previous.replace(read)))
    }

    /// The times between its parts, on the run's clock, in which calls may have been made and not recorded.
    pub(crate) fn unrecorded_times(&self) -> impl Iterator<Item = Range<Nanos>> {
        let nanos = |seconds: f64| Nanos((seconds * 1e9) as u64);
        let gaps = self.gaps().filter(|gap| !gap.is_first && gap.length() > ROUNDING_S);
        gaps.map(move |gap| nanos(gap.seconds.start)..nanos(gap.seconds.end))
    }

    /// The seconds within `range` that lie between its parts, and in which the job may have been busy.
    pub(crate) fn unrecorded_within(&self, range: &Range<Nanos>) -> f64 {
        let range = range.start.seconds()..range.end.seconds();
        let gaps = self.gaps().filter(|gap| gap.cause != Cause::Idle && !gap.is_first);
        gaps.fold(0.0, |sum, gap| sum + gap.within(&range).length())
    }

    /// The seconds for which its job had run before its first part.
    pub(crate) fn unrecorded_at_start(&self) -> f64 {
        let first = self.gaps().take_while(|gap| gap.is_first).filter(Gap::is_notable);
        first.fold(0.0, |sum, gap| sum + gap.length())
    }
}

impl Run {
    /// [`Node::unrecorded_within`] on the average node.
    pub(crate) fn unrecorded_within(&self, range: &Range<Nanos>) -> f64 {
        let sum: f64 = self.nodes.iter().map(|node| node.unrecorded_within(range)).sum();
        sum / self.nodes.len() as f64
    }

    /// Notes on what the agent's parts leave out of the selected time. A run of other recordings has none.
    pub(crate) fn gap_notes(&self) -> Vec<String> {
        let window = self.filter.from.map_or(f64::MIN, Nanos::seconds)
            ..self.filter.to.map_or(f64::MAX, Nanos::seconds);
        let mut by_cause = BTreeMap::<_, BTreeMap<usize, Vec<Gap>>>::new();
        for (index, node) in self.nodes.iter().enumerate() {
            for gap in node.gaps().map(|gap| gap.within(&window)).filter(Gap::is_notable) {
                let nodes = by_cause.entry((!gap.is_first, gap.cause)).or_default();
                nodes.entry(index).or_default().push(gap);
            }
        }
        let gaps = by_cause.values().filter_map(|nodes| self.note_on_gaps(nodes));
        let others = [self.note_on_end(), self.note_on_files(), self.note_on_rates()];
        gaps.chain(others.into_iter().flatten()).collect()
    }

    /// Describes the gaps of one cause on the node that has most, and counts the other nodes.
    fn note_on_gaps(&self, nodes: &BTreeMap<usize, Vec<Gap>>) -> Option<String> {
        let total = |gaps: &[Gap]| gaps.iter().map(Gap::length).sum::<f64>();
        let (&node, gaps) = nodes.iter().max_by(|a, b| total(a.1).total_cmp(&total(b.1)))?;
        let (seconds, cause) = (total(gaps), gaps[0].cause.text());
        let place = self.on_nodes(&self.nodes[node], nodes.len());
        if gaps[0].is_first {
            let length =
                if seconds < NOTABLE_S { "time".into() } else { format!("{seconds:.2} s") };
            return Some(format!("This leaves out {length} at the job's start{place}: {cause}."));
        }
        let times = gaps
            .iter()
            .take(MAX_LISTED)
            .map(|Gap { seconds, .. }| format!("{:.2} to {:.2} s", seconds.start, seconds.end));
        let more = (gaps.len() > MAX_LISTED).then(|| format!("{} more", gaps.len() - MAX_LISTED));
        let times = times.chain(more).collect::<Vec<_>>().join(", ");
        (seconds >= NOTABLE_S)
            .then(|| format!("This leaves out {seconds:.2} s ({times}){place}: {cause}."))
    }

    fn note_on_end(&self) -> Option<String> {
        let outlived = self.nodes.iter().filter(|node| {
            let threads = &self.threads[node.threads.clone()];
            !node.parts().is_empty()
                && node.ending == Ending::Finished
                && Nanos(node.progress.time_ns) < self.filter.window().end
                && threads.iter().any(|thread| thread.record.end_ns.is_none())
        });
        let first = outlived.clone().min_by_key(|node| node.progress.time_ns)?;
        Some(format!(
            "The job was still running at {:.2} s, where its recording ends{}. This leaves out its \
             later time: the agent stopped or has not sampled it since, or later parts are missing.",
            Nanos(first.progress.time_ns).seconds(),
            self.on_nodes(first, outlived.count())
        ))
    }

    fn note_on_files(&self) -> Option<String> {
        let unreadable = &self.nodes.iter().flat_map(Node::parts).next()?.unreadable;
        Some(format!(
            "Parts of the recording that cannot be read and are left out: {}, such as {}.",
            unreadable.len(),
            unreadable.first()?
        ))
    }

    fn note_on_rates(&self) -> Option<String> {
        let thinned = self.nodes.iter().find(|node| {
            let period_ns = node.header.sample_period_ns;
            node.parts().iter().any(|part| part.header.sample_period_ns != period_ns)
        })?;
        Some(format!(
            "The agent's parts have different sampling rates, so all are thinned to {:.0} Hz.",
            1.0 / Nanos(thinned.header.sample_period_ns).seconds()
        ))
    }

    /// Where something happened that concerns `count` nodes, if the run has several.
    fn on_nodes(&self, example: &Node, count: usize) -> String {
        match count {
            _ if self.nodes.len() == 1 => String::new(),
            1 => format!(" on {}", example.header.host),
            _ => format!(" on {}, one of {count} such nodes", example.header.host),
        }
    }
}
