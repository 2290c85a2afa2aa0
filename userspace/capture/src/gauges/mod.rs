//! The thread that reads each process's and each GPU's counters.

mod amdgpu;
mod process;

use std::io::Read;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use bprof_recording::{Nanos, ProcessId, Reading, Series};
use libbpf_rs::Link;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::bpf::types::task_event;
use crate::bpf::{Bpf, from_bytes};
use crate::proc::own_cpu_time;
use crate::sink::Sink;
use crate::target::Image;
use process::Usage;

/// Readings are this far apart at least.
pub(crate) const PERIOD: Duration = Duration::from_millis(100);

/// One value, and what it is of.
struct Gauge {
    name: &'static str,
    unit: &'static str,
    is_total: bool,
    value: f64,
}

/// Whose a counter is: a process's, a device's, or a process's on a device.
type Owner = (Option<ProcessId>, String);

/// What has happened to a process.
enum Change {
    /// This thread has begun it, or a new program in it.
    Started {
        thread: task_event,
        time: Nanos,
        is_launcher: bool,
    },
    ThreadEnded(task_event),
    Ended(ProcessId, Nanos),
}

/// The live processes, and what has happened to each pid since the last round.
pub(crate) struct Round {
    images: Vec<Arc<Image>>,
    changes: Vec<(u32, Change)>,
    is_last: bool,
}

/// The drain's side. It passes changes on in rounds, so that a storm of forks wakes no thread.
pub(crate) struct Gauges {
    rounds: Sender<Round>,
    changes: Vec<(u32, Change)>,
}

impl Gauges {
    pub(crate) fn new(rounds: Sender<Round>) -> Self {
        Self { rounds, changes: Vec::new() }
    }

    /// An event that stands in for a lost one has no totals, and is ignored.
    pub(crate) fn started(&mut self, image: &Image, &thread: &task_event, time: Nanos) {
        let change = Change::Started { thread, time, is_launcher: image.is_launcher };
        self.changes.extend((thread.task != 0).then_some((image.pid, change)));
    }

    pub(crate) fn thread_ended(&mut self, thread: &task_event) {
        self.changes.push((thread.header.pid, Change::ThreadEnded(*thread)));
    }

    pub(crate) fn process_ended(&mut self, pid: u32, process: ProcessId, time: Nanos) {
        self.changes.push((pid, Change::Ended(process, time)));
    }

    /// Has the counters of these processes read. The last round of a recording is never skipped.
    pub(crate) fn read(&mut self, images: Vec<Arc<Image>>, is_last: bool) {
        let changes = std::mem::take(&mut self.changes);
        self.rounds.send(Round { images, changes, is_last }).ok();
    }
}

#[derive(Default)]
struct Process {
    usage: Usage,
    /// Its totals when it started, until they are recorded along with its next reading.
    start: Option<(Nanos, Vec<Gauge>)>,
    end: Option<(ProcessId, Nanos)>,
    is_launcher: bool,
    is_recorded: bool,
}

struct Reader<'a> {
    sink: &'a Sink,
    is_frugal: bool,
    /// The iterator over the selected threads.
    threads: Option<Link>,
    /// By pid.
    processes: FxHashMap<u32, Process>,
    devices: Option<Vec<amdgpu::Device>>,
    /// The ids of the series of what still exists, and the number of all series.
    series: FxHashMap<(Owner, &'static str), u32>,
    series_count: u32,
}

/// Reads the counters in each round, unless it is resting.
///
/// With many processes the readings come less often, so that they take 0.3% of a core. If `is_frugal`
/// they take 0.02%, and a process that lives only between two readings has no counters.
pub(crate) fn read_gauges(rounds: Receiver<Round>, bpf: &Bpf, sink: &Sink, is_frugal: bool) {
    let (processes, devices, series, series_count) = Default::default();
    let threads = bpf.programs().list_totals.attach().ok();
    let mut reader = Reader { sink, is_frugal, threads, processes, devices, series, series_count };
    let (rest_factor, mut due) = (if is_frugal { 5000 } else { 300 }, Instant::now());
    for Round { images, changes, is_last } in rounds {
        reader.apply(&changes);
        if is_last || Instant::now() >= due {
            let busy_since = own_cpu_time();
            reader.read(&images);
            due = Instant::now() + own_cpu_time().saturating_sub(busy_since) * rest_factor;
        }
    }
}

impl Reader<'_> {
    fn apply(&mut self, changes: &[(u32, Change)]) {
        for &(pid, ref change) in changes {
            if matches!(change, Change::Started { .. }) {
                self.finish_if_ended(pid);
            }
            let process = self.processes.entry(pid).or_default();
            match *change {
                Change::Started { ref thread, time, is_launcher } => {
                    process.usage.update(thread);
                    process.is_launcher = is_launcher;
                    if !process.is_recorded {
                        process.start.get_or_insert_with(|| (time, process.usage.gauges()));
                    }
                }
                Change::ThreadEnded(ref thread) => process.usage.end(thread),
                Change::Ended(id, time) => process.end = Some((id, time)),
            }
        }
        // Threads that exit together may report that after the one that was the last.
        changes.iter().for_each(|&(pid, _)| self.finish_if_ended(pid));
    }

    fn finish_if_ended(&mut self, pid: u32) {
        let Some(process) = self.processes.get(&pid) else { return };
        let Some((id, time)) = process.end else { return };
        let has_start = process.is_recorded || (process.start.is_some() && !self.is_frugal);
        if has_start && !process.is_launcher {
            self.record_totals(pid, id, time);
        }
        self.processes.remove(&pid);
    }

    fn read(&mut self, images: &[Arc<Image>]) {
        let (threads, time) = (self.list_threads(), self.sink.now());
        let (pids, mut running): (FxHashSet<_>, _) =
            (images.iter().map(|image| image.pid).collect(), FxHashSet::default());
        self.processes.retain(|pid, _| pids.contains(pid));
        for thread in threads.iter().filter(|thread| pids.contains(&thread.header.pid)) {
            self.processes.entry(thread.header.pid).or_default().usage.update(thread);
            running.insert(thread.header.pid);
        }
        for image in images.iter().filter(|it| !it.is_launcher && running.contains(&it.pid)) {
            self.record_totals(image.pid, image.process, time);
            let owner = Some(image.process);
            self.record((owner, String::new()), time, process::resident_memory(image.pid));
            // Reading a GPU's counters wakes it, so that waits until the job uses one.
            if amdgpu::is_used_by(image) {
                self.devices.get_or_insert_with(amdgpu::devices);
                for (device, gauge) in amdgpu::read_process(image.pid) {
                    self.record((owner, device), time, [gauge]);
                }
            }
        }
        let devices = self.devices.iter().flatten();
        let of_devices: Vec<_> =
            devices.map(|device| (device.name.clone(), Vec::from_iter(device.read()))).collect();
        of_devices.into_iter().for_each(|(name, gauges)| self.record((None, name), time, gauges));
        let live: FxHashSet<_> = images.iter().map(|image| image.process).collect();
        self.series.retain(|((process, _), _), _| process.is_none_or(|it| live.contains(&it)));
    }

    fn list_threads(&self) -> Vec<task_event> {
        let mut bytes = Vec::new();
        let list = self.threads.as_ref().and_then(|link| libbpf_rs::Iter::new(link).ok());
        list.and_then(|mut list| list.read_to_end(&mut bytes).ok());
        bytes.chunks(size_of::<task_event>()).filter_map(from_bytes).collect()
    }

    fn record_totals(&mut self, pid: u32, id: ProcessId, time: Nanos) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.is_recorded = true;
        let now = (time, process.usage.gauges());
        for (time, gauges) in process.start.take().into_iter().chain([now]) {
            self.record((Some(id), String::new()), time, gauges);
        }
    }

    fn record(&mut self, owner: Owner, time: Nanos, gauges: impl IntoIterator<Item = Gauge>) {
        let mut builder = self.sink.lock();
        for Gauge { name, unit, is_total, value } in gauges {
            let series = *self.series.entry((owner.clone(), name)).or_insert_with(|| {
                builder.records().series.push(Series {
                    name: name.into(),
                    unit: unit.into(),
                    is_total,
                    process: owner.0.map(|process| process.0),
                    device: owner.1.clone(),
                });
                self.series_count += 1;
                self.series_count - 1
            });
            builder.records().readings.push(Reading { series, time_ns: time.0, value });
        }
    }
}
