//! What this machine can do, and why not.

use std::fs;
use std::path::Path;

use libbpf_rs::ProgramType;
use libbpf_rs::libbpf_sys as sys;

use crate::bpf::{self, Bpf};
use crate::target::perf;
use crate::{Error, proc};

/// One thing that profiling needs or can use.
#[derive(Debug)]
pub struct Capability {
    /// What it is.
    pub name: &'static str,
    /// Whether profiling is impossible without it.
    pub required: bool,
    /// Why it is missing and what follows from that, or `None` if it is there.
    pub problem: Option<String>,
}

type Requirement = (&'static str, fn() -> Result<(), Error>);

const REQUIREMENTS: [Requirement; 4] = [
    ("privilege", privilege),
    ("BTF type information", btf),
    ("no kernel lockdown", no_lockdown),
    ("BPF helpers of Linux 5.17", helpers),
];

/// Fails on the first thing that would make loading fail with a less helpful message.
pub(crate) fn requirements() -> Result<(), Error> {
    REQUIREMENTS.iter().try_for_each(|(_, test)| test())
}

/// Tries each capability.
pub fn capabilities() -> Vec<Capability> {
    let is_root = privilege().is_ok();
    let entry = |name, required, problem| Capability { name, required, problem };
    let untried = || Some("not tried, for lack of privilege".to_owned());
    let required = |name, test: &dyn Fn() -> Result<(), Error>| {
        entry(
            name,
            true,
            if is_root { test().err().map(|error| error.to_string()) } else { untried() },
        )
    };
    let optional = |name, test: &dyn Fn() -> bool, without: &str| {
        entry(name, false, if is_root { (!test()).then(|| without.to_owned()) } else { untried() })
    };
    let [privilege, btf, lockdown, helpers] = REQUIREMENTS;
    let unprivileged = [privilege, btf, lockdown]
        .map(|(name, test)| entry(name, true, test().err().map(|error| error.to_string())));
    let settings = bpf::Settings {
        waits: true,
        traces: true,
        may_pause: true,
        moves: true,
        ..Default::default()
    };
    let privileged = [
        required(helpers.0, &helpers.1),
        required("in-kernel unwinder", &|| Bpf::load(&settings).map(drop)),
        required("sampling on cpu-clock", &|| {
            perf::open_cpu_clock(std::process::id(), 1_000_000_000, true).map(drop)
        }),
        optional(
            "uprobes",
            &|| Path::new("/sys/bus/event_source/devices/uprobe").exists(),
            "the kernel lacks CONFIG_UPROBE_EVENTS, so calls cannot be traced; sampling works",
        ),
        optional(
            "uprobes in bulk",
            &bpf::has_uprobe_multi,
            "before Linux 6.10 probes are attached one by one, so starting and finishing take longer",
        ),
        optional(
            "first calls of a launched command",
            &|| Bpf::load(&settings).is_ok_and(|bpf| bpf.pauses),
            "a process cannot be paused as it loads a runtime, so its first calls may be missed; add bpf to the lsm= list on the kernel's command line",
        ),
        optional(
            "return probes",
            &bpf::has_safe_return_probes,
            "they would kill a process with a seccomp filter on this kernel, or our own filter hides whether they would, so some functions that you name cost more to trace",
        ),
    ];
    unprivileged.into_iter().chain(privileged).collect()
}

fn privilege() -> Result<(), Error> {
    // CAP_SYS_ADMIN covers BPF, perf events and /proc/PID/map_files, and so do these three together.
    const PARTS_OF_ADMIN: u64 = 0b111 << 38;
    const NEEDED: [(u32, &str); 2] = [(21, "CAP_SYS_ADMIN"), (19, "CAP_SYS_PTRACE")];
    let held = proc::status(std::process::id()).map_or(0, |status| status.capeff);
    let held = held | u64::from(held & PARTS_OF_ADMIN == PARTS_OF_ADMIN) << 21;
    let missing: Vec<_> =
        NEEDED.iter().filter(|(bit, _)| held >> bit & 1 == 0).map(|(_, name)| *name).collect();
    if missing.is_empty() { Ok(()) } else { Err(Error::NoPrivilege(missing.join(" and "))) }
}

fn btf() -> Result<(), Error> {
    let present = fs::metadata("/sys/kernel/btf/vmlinux").is_ok_and(|file| file.len() > 0);
    present.then_some(()).ok_or(Error::NoBtf)
}

fn no_lockdown() -> Result<(), Error> {
    let mode = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    if mode.contains("[confidentiality]") { Err(Error::Lockdown) } else { Ok(()) }
}

fn helpers() -> Result<(), Error> {
    let has = |helper| ProgramType::Kprobe.is_helper_supported(helper).unwrap_or(false);
    if !has(sys::BPF_FUNC_ktime_get_ns) {
        return Err(Error::Load(
            "it accepts no tracing program at all, as in a container without the host's privileges"
                .into(),
        ));
    }
    let needed = [
        (sys::BPF_FUNC_ringbuf_reserve, "BPF ring buffers"),
        (sys::BPF_FUNC_task_storage_get, "BPF task storage"),
        (sys::BPF_FUNC_get_attach_cookie, "BPF attach cookies"),
        (sys::BPF_FUNC_loop, "bpf_loop"),
    ];
    if let Some((_, name)) = needed.iter().find(|(helper, _)| !has(*helper)) {
        return Err(Error::KernelTooOld(name));
    }
    // Lockdown shows only as this helper's absence when securityfs is not mounted.
    has(sys::BPF_FUNC_probe_read_kernel).then_some(()).ok_or(Error::Lockdown)
}
