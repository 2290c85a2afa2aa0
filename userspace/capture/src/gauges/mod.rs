//! The thread that reads each process's and each GPU's counters from `/proc` and `/sys`.

mod amdgpu;
mod process;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use bprof_recording::{ProcessId, Reading, Series};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::proc::own_cpu_time;
use crate::sink::Sink;
use crate::target::Image;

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

/// Reads the counters of each set of processes that it is sent, unless it is resting.
///
/// With many processes the readings come less often, so that they take one part in `rest_factor` of a core.
pub(crate) fn read_gauges(rounds: Receiver<Vec<Arc<Image>>>, sink: &Sink, rest_factor: u32) {
    let mut known = FxHashMap::<(Owner, &str), u32>::default();
    let (mut count, mut devices, mut due) = (0, None, Instant::now());
    for images in rounds {
        if Instant::now() < due {
            continue;
        }
        let busy_since = own_cpu_time();
        let mut gauges: Vec<(Owner, Gauge)> = Vec::new();
        for image in images.iter().filter(|image| !image.is_launcher) {
            let own = process::read(image.pid).into_iter().map(|gauge| (String::new(), gauge));
            let mut on_devices = Vec::new();
            // Reading a GPU's counters wakes it, so that waits until the job uses one.
            if amdgpu::is_used_by(image) {
                devices.get_or_insert_with(amdgpu::devices);
                on_devices = amdgpu::read_process(image.pid);
            }
            let all = own.chain(on_devices);
            gauges.extend(all.map(|(device, gauge)| ((Some(image.process), device), gauge)));
        }
        for device in devices.iter().flatten() {
            gauges.extend(device.read().map(|gauge| ((None, device.name.clone()), gauge)));
        }

        let (time_ns, mut builder) = (sink.now().0, sink.lock());
        for (owner, Gauge { name, unit, is_total, value }) in gauges {
            let series =
                *known.entry((owner, name)).or_insert_with_key(|((process, device), _)| {
                    builder.records().series.push(Series {
                        name: name.into(),
                        unit: unit.into(),
                        is_total,
                        process: process.map(|process| process.0),
                        device: device.clone(),
                    });
                    count += 1;
                    count - 1
                });
            builder.records().readings.push(Reading { series, time_ns, value });
        }
        drop(builder);
        let live: FxHashSet<_> = images.iter().map(|image| image.process).collect();
        known.retain(|((process, _), _), _| process.is_none_or(|process| live.contains(&process)));
        due = Instant::now() + own_cpu_time().saturating_sub(busy_since) * rest_factor;
    }
}
