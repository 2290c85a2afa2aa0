//! One Perfetto trace for all ranks.

mod interning;
mod lanes;
mod proto;
mod sizes;
mod tracks;

use std::io::Write;

use bprof_analysis::Run;
use bprof_analysis::timeline::{self, Argument, Item, Owner, Slice};
use bprof_recording::Nanos;
use rustc_hash::FxHashMap;

use crate::Error;
use interning::{Interner, Table};
use lanes::{Lanes, Nest};
use proto::{Annotation, Event, Packet};
pub use sizes::Sizes;
use tracks::Tracks;

const WRITE_BYTES: usize = 1 << 20;

struct Writer<'a> {
    run: &'a Run,
    output: Vec<u8>,
    tracks: Tracks,
    interner: Interner,
    nests: FxHashMap<usize, Nest>,
    /// By the track above them, and a stream.
    lanes: FxHashMap<(u64, usize), Lanes>,
    /// The packets of the slice at hand.
    begin: Vec<u8>,
    end: Vec<u8>,
}

/// Writes the selected part of `run`, with a `note` at its start. Its times count from the run's start.
pub fn write(run: &Run, note: Option<&str>, file: &mut dyn Write) -> Result<Sizes, Error> {
    let (mut output, mut sizes) = (Vec::new(), Sizes::new(run));
    Packet { flags: proto::STATE_CLEARED, ..Packet::default() }.append_to(&mut output);
    sizes.add(run.start(), output.len());
    let tracks = Tracks::new(run, &mut output, &mut sizes);
    let (interner, nests, lanes, begin, end) = Default::default();
    let mut writer = Writer { run, output, tracks, interner, nests, lanes, begin, end };
    let mut result = Ok(());
    let mut add = |item: Item<'_>| {
        if result.is_err() {
            return;
        }
        let (time, before) = (item.start(), writer.output.len());
        writer.add(item);
        sizes.add(time, writer.output.len() - before);
        if writer.output.len() >= WRITE_BYTES {
            result = file.write_all(&writer.output);
            writer.output.clear();
        }
    };
    if let Some(text) = note {
        add(Item::Mark { owner: Owner::Node(0), time: run.start(), text });
    }
    timeline::each_item(run, add)?;
    result?;
    let before = writer.output.len();
    writer.nests.into_values().for_each(|nest| nest.finish(&mut writer.output));
    sizes.add(run.start(), writer.output.len() - before);
    file.write_all(&writer.output)?;
    Ok(sizes)
}

impl Writer<'_> {
    fn add(&mut self, item: Item<'_>) {
        match item {
            Item::Call { thread, depth, slice } => {
                let (track, times) = (self.track(Owner::Thread(thread)), slice.start..slice.end);
                let Some(depth) = depth
                    .filter(|&depth| self.nests.entry(thread).or_default().accepts(depth, &times))
                else {
                    return self.add_to_lane((track, 0), "overlapping", &slice);
                };
                self.encode(track, &slice);
                self.nests.entry(thread).or_default().add(
                    depth,
                    times,
                    (&self.begin, &self.end),
                    &mut self.output,
                );
            }
            Item::Work { process, device, stream: (stream, title), slice } => {
                let (process, device) = (
                    self.track(Owner::Process(process)),
                    device.map_or("n/a".into(), |device| device.to_string()),
                );
                self.add_to_lane((process, stream), &format!("GPU {device}, {title}"), &slice);
            }
            Item::Sample { thread, time, stack } => {
                let Some((stack, &(pid, tid))) = stack.zip(self.tracks.ids.get(&thread)) else {
                    return;
                };
                let leaf = self
                    .run
                    .location_indices(Some(stack))
                    .next()
                    .map(|leaf| self.run.location(leaf).module);
                let mode =
                    if leaf.is_some_and(|module| &*self.run.modules()[module].path == "[kernel]") {
                        1
                    } else {
                        2
                    };
                let sample = Some(proto::Sample {
                    pid,
                    tid,
                    callstack: self.interner.stack(self.run, stack),
                    mode,
                });
                self.send(Packet { sample, ..at(time) });
            }
            Item::Counter { owner, name, unit, time, value } => {
                let parent = self.track(owner);
                let track = self.tracks.under(parent, (name, 0), Some(unit), &mut self.output);
                let event = Some(Event {
                    kind: proto::COUNTER,
                    track,
                    value: Some(value),
                    ..Event::default()
                });
                self.send(Packet { event, ..at(time) });
            }
            Item::Mark { owner, time, text } => {
                let parent = self.track(owner);
                let track = self.tracks.under(parent, ("Notes", 0), None, &mut self.output);
                let (category, name) = (
                    self.interner.text(Table::Category, "note"),
                    self.interner.text(Table::Name, text),
                );
                let event = Some(Event {
                    kind: proto::INSTANT,
                    track,
                    category: Some(category),
                    name: Some(name),
                    ..Event::default()
                });
                self.send(Packet { event, ..at(time) });
            }
        }
    }

    fn track(&mut self, owner: Owner) -> u64 {
        self.tracks.of(self.run, owner, &mut self.output)
    }

    fn add_to_lane(&mut self, key: (u64, usize), title: &str, slice: &Slice<'_>) {
        let lane = self.lanes.entry(key).or_default().place(&(slice.start..slice.end));
        // Two streams may have one title, when a handle is used again.
        let track = self.tracks.under(key.0, (title, key.1 << 32 | lane), None, &mut self.output);
        self.encode(track, slice);
        self.output.extend(&self.begin);
        self.output.extend(&self.end);
    }

    fn encode(&mut self, track: u64, slice: &Slice<'_>) {
        let interner = &mut self.interner;
        let annotations = slice.arguments.iter().map(|(name, value)| {
            let name = interner.text(Table::AnnotationName, name);
            match value {
                Argument::Number(number) => Annotation { name, number: Some(*number), text: None },
                Argument::Text(text) => Annotation {
                    name,
                    number: None,
                    text: Some(interner.text(Table::AnnotationText, text)),
                },
            }
        });
        let begin = Event {
            kind: proto::SLICE_BEGIN,
            track,
            annotations: annotations.collect(),
            category: Some(interner.text(Table::Category, slice.category)),
            name: Some(interner.text(Table::Name, slice.name)),
            flows: slice.flows_from.into(),
            terminating_flows: slice.flows_to_start.into(),
            value: None,
        };
        // The viewer draws a flow from the slice that began first, so one to a waiting call needs a mark at its end.
        let arrival = (!slice.flows_to_end.is_empty()).then(|| Event {
            kind: proto::INSTANT,
            track,
            category: Some(interner.text(Table::Category, "arrival")),
            name: Some(interner.text(Table::Name, &format!("{}: arrived", slice.name))),
            terminating_flows: slice.flows_to_end.into(),
            ..Event::default()
        });
        self.send_interned();
        self.begin.clear();
        self.end.clear();
        Packet { event: Some(begin), ..at(slice.start) }.append_to(&mut self.begin);
        for event in
            arrival.into_iter().chain([Event { kind: proto::SLICE_END, track, ..Event::default() }])
        {
            Packet { event: Some(event), ..at(slice.end) }.append_to(&mut self.end);
        }
    }

    fn send(&mut self, packet: Packet) {
        self.send_interned();
        packet.append_to(&mut self.output);
    }

    fn send_interned(&mut self) {
        if let interned @ Some(_) = self.interner.new.take() {
            Packet { interned, flags: proto::NEEDS_STATE, ..Packet::default() }
                .append_to(&mut self.output);
        }
    }
}

fn at(time: Nanos) -> Packet {
    Packet { timestamp: Some(time.0), flags: proto::NEEDS_STATE, ..Packet::default() }
}
