//! Describes the node's processors and clock.

use std::collections::BTreeSet;
use std::fs;

use bprof_recording::{Clock, Machine};
use procfs::{CpuInfo, Current};

pub(crate) fn describe() -> Machine {
    let Ok(info) = CpuInfo::current() else { return Machine::default() };
    let field = |name| info.get_field(0, name).unwrap_or_default();
    let core = |cpu| (info.get_field(cpu, "physical id"), info.get_field(cpu, "core id"));
    Machine {
        vendor: field("vendor_id").into(),
        model: field("model name").into(),
        megahertz: field("cpu MHz").parse::<f64>().unwrap_or_default().round() as u32,
        features: field("flags").split_whitespace().map(String::from).collect(),
        cores: (0..info.num_cores()).map(core).collect::<BTreeSet<_>>().len() as u32,
        cpus: info.num_cores() as u32,
        cache_bytes: data_caches(),
    }
}

fn data_caches() -> Vec<u64> {
    let read = |index, name| {
        fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}")).ok()
    };
    let caches = (0..).map_while(|index| read(index, "type").zip(read(index, "size")));
    let data = caches.filter(|(kind, _)| kind.trim() != "Instruction");
    data.map(|(_, size)| size.trim().trim_end_matches('K').parse::<u64>().unwrap_or_default() << 10)
        .collect()
}

/// The kernel's bound on the wall clock's error, if a time service keeps one.
pub(crate) fn clock() -> Option<Clock> {
    // SAFETY: a timex of zeros is valid and asks for no change, and adjtimex writes only to it.
    let (state, time) = unsafe {
        let mut time: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&mut time), time)
    };
    (libc::TIME_OK..libc::TIME_ERROR).contains(&state).then(|| Clock {
        reference: "NTP".into(),
        ahead_ns: 0,
        error_ns: time.maxerror as u64 * 1000,
    })
}
