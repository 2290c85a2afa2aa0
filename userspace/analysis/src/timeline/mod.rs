//! A run as a stream of things that happen at a time, for trace viewers.

mod arguments;
mod links;
mod messages;

use std::collections::BTreeMap;

use bprof_recording::{CallKind, Chunk, Nanos, NoticeKind};
use rustc_hash::FxHashMap;

use crate::calls::{self, Completed};
use crate::gpu::{Ledger, Timing};
use crate::run::Node;
use crate::{Error, Run, counters, notes};
pub use arguments::Argument;
use links::{Links, Side};

/// Context switches are counted over this long.
const SWITCH_BUCKET_NS: u64 = 100_000_000;

/// A call, a construct, a range, or work on a GPU.
#[derive(Debug, Default)]
pub struct Slice<'a> {
    /// What it is called.
    pub name: &'a str,
    /// Its probe set.
    pub category: &'a str,
    /// When it began.
    pub start: Nanos,
    /// When it ended.
    pub end: Nanos,
    /// What is known of it.
    pub arguments: &'a [(&'a str, Argument<'a>)],
    /// The flows that leave it.
    pub flows_from: &'a [u64],
    /// The flows that it begins with.
    pub flows_to_start: &'a [u64],
    /// The flows that it waits for.
    pub flows_to_end: &'a [u64],
}

/// Where on the timeline something belongs. Processes and threads are those of [`Run::tasks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    /// A node as a whole.
    Node(usize),
    /// A process.
    Process(usize),
    /// A thread.
    Thread(usize),
}

/// One thing on the timeline.
#[derive(Debug)]
#[allow(missing_docs, reason = "each variant says it")]
pub enum Item<'a> {
    /// A thread's slice. It comes after those within it. With no `depth` it may overlap any other.
    Call { thread: usize, depth: Option<u32>, slice: Slice<'a> },
    /// Work in a GPU's stream, in order of launch. Estimates overlap.
    Work { process: usize, device: Option<i64>, stream: (usize, &'a str), slice: Slice<'a> },
    /// A sample, with an index for [`Run::location_indices`].
    Sample { thread: usize, time: Nanos, stack: Option<u32> },
    /// A counter's value from this time on.
    Counter { owner: Owner, name: &'a str, unit: &'a str, time: Nanos, value: f64 },
    /// A loss, a shed probe, or anything else that limits the data.
    Mark { owner: Owner, time: Nanos, text: &'a str },
}

impl Item<'_> {
    /// When it begins.
    pub fn start(&self) -> Nanos {
        match self {
            Self::Call { slice, .. } | Self::Work { slice, .. } => slice.start,
            Self::Sample { time, .. } | Self::Counter { time, .. } | Self::Mark { time, .. } => {
                *time
            }
        }
    }
}

/// Visits all of the selected part of a run. Times are in no overall order.
pub fn each_item(run: &Run, mut visit: impl FnMut(Item<'_>)) -> Result<(), Error> {
    let mut links = Links::of(run)?;
    let mut all_notes =
        [notes::general(run), notes::sampling(run), notes::tracing(run), links.gpu.notes()]
            .concat();
    all_notes.append(&mut links.notes);
    for text in &all_notes {
        visit(Item::Mark { owner: Owner::Node(0), time: run.filter.window().start, text });
    }
    each_call(run, &links, &mut visit)?;
    each_work(run, &links.gpu, &mut visit);
    for (index, node) in run.nodes.iter().enumerate() {
        each_event(run, (index, node), &mut visit)?;
        each_notice(run, node, &mut visit);
        let names: Vec<_> = node
            .series
            .iter()
            .map(|series| {
                let (name, unit, _) = counters::presented(series);
                (format!("{name} {}", series.device).trim_end().to_owned(), unit)
            })
            .collect();
        counters::each_point(run, node, |point| {
            let process = node.series[point.series].process;
            let owner =
                process.map_or(Owner::Node(index), |process| Owner::Process(process as usize));
            let (name, unit) = &names[point.series];
            visit(Item::Counter { owner, name, unit, time: point.start, value: point.value });
        })?;
    }
    Ok(())
}

fn each_call(run: &Run, links: &Links<'_>, visit: &mut impl FnMut(Item<'_>)) -> Result<(), Error> {
    let (mut ends, mut number) = (links.ends.as_slice(), 0);
    // For each team, the flows to the workers that have finished.
    let mut teams = FxHashMap::<u64, Vec<u64>>::default();
    let mut next_flow = links.flows;
    calls::replay_unfiltered(run, |whole, paths| {
        let own = ends
            .split_off(..ends.iter().take_while(|end| end.call == number).count())
            .unwrap_or_default();
        number += 1;
        let Some(call) = whole.selected(run) else { return };
        let flows = |side| {
            own.iter()
                .filter(|end| end.side == side)
                .map(|end| end.flow.into())
                .collect::<Vec<u64>>()
        };
        let [mut flows_from, mut flows_to_start, flows_to_end] =
            [Side::From, Side::ToStart, Side::ToEnd].map(flows);
        let path = paths.paths[call.path];
        if let Some(team) = call.team {
            match path
                .caller
                .map(|caller| paths.paths[caller].thread)
                .filter(|&master| master != call.thread)
            {
                Some(master) if run.threads[master].is_selected => {
                    next_flow += 1;
                    flows_to_start.push(next_flow);
                    teams.entry(team).or_default().push(next_flow);
                }
                _ if &**paths.label(call.path) == "ompt_implicit_task" => {}
                _ => flows_from.extend(teams.remove(&team).unwrap_or_default()),
            }
        }
        let function = &run.functions[call.function];
        let slice = Slice {
            name: paths.label(call.path),
            category: &function.set,
            start: call.start,
            end: call.end,
            arguments: &arguments::of(run, &call),
            flows_from: &flows_from,
            flows_to_start: &flows_to_start,
            flows_to_end: &flows_to_end,
        };
        visit(Item::Call {
            thread: call.thread,
            depth: (function.role != "start_range").then_some(path.depth),
            slice,
        });
        // A viewer drops a flow that ends before it begins.
        for end in own.iter().filter(|end| end.side == Side::ToLater) {
            let time = Nanos(links.skewed[&end.flow].0.saturating_add(1));
            let slice = Slice {
                name: &format!("{}: arrived (clock skew)", function.name),
                category: "skew",
                start: time,
                end: time,
                flows_to_start: &[end.flow.into()],
                ..Slice::default()
            };
            visit(Item::Call { thread: call.thread, depth: None, slice });
        }
    })?;
    Ok(())
}

fn each_work(run: &Run, gpu: &Ledger<'_>, visit: &mut impl FnMut(Item<'_>)) {
    let titles: Vec<_> =
        (0..gpu.queues.streams.len()).map(|stream| gpu.stream_title(stream)).collect();
    let window = run.filter.window();
    for (index, work) in gpu.selected_works() {
        let (operation, stream) =
            (&gpu.operations[work.operation].0, &gpu.queues.streams[work.stream]);
        let shape = |sizes: Option<[u64; 3]>| {
            sizes.map(|[x, y, z]| Argument::Text(format!("{x}, {y}, {z}").into()))
        };
        let number = |value: Option<u64>| value.map(|value| Argument::Number(value as i64));
        let arguments = [
            ("timing", Some(Argument::Text(work.timing_name().into()))),
            ("grid", shape(operation.grid)),
            ("block", shape(operation.block)),
            ("shared_bytes", number(operation.shared_bytes)),
            ("bytes", number(work.bytes)),
            ("direction", operation.direction.map(|direction| Argument::Text(direction.into()))),
        ];
        let arguments: Vec<_> =
            arguments.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        let mark = if work.timing == Timing::Measured { "" } else { " [estimated]" };
        let flow = window.contains(&work.launched).then_some(links::work_flow(index).into());
        let slice = Slice {
            name: &format!("{}{mark}", operation.name()),
            category: "gpu-work",
            start: work.start,
            end: work.end,
            arguments: &arguments,
            flows_to_start: flow.as_slice(),
            ..Slice::default()
        };
        visit(Item::Work {
            process: stream.process,
            device: stream.device.number(),
            stream: (work.stream, &titles[work.stream]),
            slice,
        });
    }
}

/// Samples, losses and context switches.
fn each_event(
    run: &Run,
    (index, node): (usize, &Node),
    visit: &mut impl FnMut(Item<'_>),
) -> Result<(), Error> {
    let window = run.filter.window();
    let selected = |id| node.thread(id).filter(|&thread| run.threads[thread].is_selected);
    let (mut lost, mut switches) = (0, BTreeMap::<(usize, u64), u32>::new());
    node.each_chunk(|chunk: &Chunk| {
        for (thread, samples) in
            chunk.samples.iter().filter_map(|samples| Some((selected(samples.thread)?, samples)))
        {
            for sample in samples.iter().filter(|sample| window.contains(&sample.time)) {
                visit(Item::Sample {
                    thread,
                    time: sample.time,
                    stack: node.stack(sample.stack.0),
                });
            }
        }
        for (thread, waits) in
            chunk.waits.iter().filter_map(|waits| Some((selected(waits.thread())?, waits)))
        {
            for wait in waits.iter().filter(|wait| window.contains(&wait.sample.time)) {
                let bucket = (run.threads[thread].process, wait.sample.time.0 / SWITCH_BUCKET_NS);
                *switches.entry(bucket).or_default() += u32::from(!wait.is_continued);
            }
        }
        let Some(progress) = chunk.progress.filter(|progress| progress.lost() > lost) else {
            return;
        };
        let (text, time) =
            (&format!("{} events lost", progress.lost() - lost), Nanos(progress.time_ns));
        lost = progress.lost();
        if window.contains(&time) {
            visit(Item::Mark { owner: Owner::Node(index), time, text });
        }
        for (thread, calls) in
            chunk.calls.iter().filter_map(|calls| Some((selected(calls.thread)?, calls)))
        {
            for gap in calls
                .iter()
                .filter(|call| call.kind == CallKind::Gap && window.contains(&call.time))
            {
                visit(Item::Mark {
                    owner: Owner::Thread(thread),
                    time: gap.time,
                    text: "calls lost before this",
                });
            }
        }
    })?;
    for (&(process, bucket), &count) in &switches {
        let is_last = !switches.contains_key(&(process, bucket + 1));
        for (bucket, count) in
            [(bucket, count)].into_iter().chain(is_last.then_some((bucket + 1, 0)))
        {
            let (time, value) = (
                Nanos(bucket.saturating_mul(SWITCH_BUCKET_NS)),
                f64::from(count) * 1e9 / SWITCH_BUCKET_NS as f64,
            );
            let time = time.clamp(
                window.start,
                window.end.min(Nanos(node.progress.time_ns)).max(window.start),
            );
            visit(Item::Counter {
                owner: Owner::Process(process),
                name: "context_switches",
                unit: "/s",
                time,
                value,
            });
        }
    }
    Ok(())
}

fn each_notice(run: &Run, node: &Node, visit: &mut impl FnMut(Item<'_>)) {
    for notice in
        node.notices.iter().filter(|notice| run.filter.window().contains(&Nanos(notice.time_ns)))
    {
        let text = match notice.kind() {
            NoticeKind::Shed => &format!("{} shed: no longer traced", notice.text),
            NoticeKind::AttachedLate => &format!("{} probes attached", notice.text),
            NoticeKind::BodyFoundLate => &format!("probes attached to {}", notice.text),
            NoticeKind::Sampling | NoticeKind::Tracing => continue,
        };
        let process = notice.process.map(|process| process as usize);
        if let Some(process) =
            process.filter(|&process| !run.processes[process].selected_threads.is_empty())
        {
            visit(Item::Mark { owner: Owner::Process(process), time: Nanos(notice.time_ns), text });
        }
    }
}

impl Completed<'_> {
    /// Whether the filter selects its start, which is where a flow leaves it.
    fn starts_selected(&self, run: &Run) -> bool {
        run.threads[self.thread].is_selected && run.filter.window().contains(&self.start)
    }
}
