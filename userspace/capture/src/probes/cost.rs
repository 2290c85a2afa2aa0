//! What a probe costs on this machine, measured on a function of our own.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use bprof_binary::FileOffset;
use procfs::process::MemoryMaps;

use super::links::{self, Closer, Kind, Owner, Probe};
use super::sites::Trap;
use crate::bpf::Bpf;
use crate::proc;

const BATCHES: usize = 9;
const CALLS_PER_BATCH: u32 = 20;

/// Nanoseconds for each kind of trap.
#[derive(Clone, Copy, Debug)]
pub(super) struct Costs {
    emulated: u32,
    stepped: u32,
    returning: u32,
}

#[unsafe(naked)]
extern "C" fn emulated() {
    std::arch::naked_asm!("push rbp", "pop rbp", "ret")
}

#[unsafe(naked)]
extern "C" fn stepped() {
    std::arch::naked_asm!("mov eax, 1", "ret")
}

#[unsafe(naked)]
extern "C" fn returning() {
    std::arch::naked_asm!("push rbx", "pop rbx", "ret")
}

impl Costs {
    /// Where our own program cannot be probed, these are the costs in a virtual machine, which are the highest.
    pub(super) const ASSUMED: Self = Self { emulated: 1000, stepped: 12_000, returning: 600 };

    /// An error says what failed.
    pub(super) fn measure(bpf: &Bpf, closer: &mut Closer) -> Result<Self, String> {
        let functions: [extern "C" fn(); 3] = [emulated, stepped, returning];
        let probe = |function: extern "C" fn()| {
            let is_return = std::ptr::fn_addr_eq(function, functions[2]);
            let kind = if is_return { Kind::Return } else { Kind::Entry };
            Some(Probe { offset: own_offset(function as usize as u64)?, kind, cookie: 0 })
        };
        let probes = functions.into_iter().map(probe).collect::<Option<Vec<_>>>();
        let probes = probes.ok_or("the profiler's own mappings cannot be read")?;
        let (mut links, pid) = (Vec::new(), std::process::id());
        let (owner, program) = (Owner { pid, live_tid: pid }, Path::new("/proc/self/exe"));
        let attached = links::attach(bpf, owner, program, &probes, &mut links);
        let [emulated, stepped, both] = functions.map(median_ns);
        closer.close(links);
        attached.map_err(|error| format!("{error:#}"))?;
        Ok(Self { emulated, stepped, returning: both.saturating_sub(emulated) })
    }

    /// The cost of one hit, besides the work of the BPF program, which times itself.
    pub(super) fn of(self, trap: Trap) -> u32 {
        match trap {
            Trap::Emulated => self.emulated,
            Trap::Stepped => self.stepped,
            Trap::Return => self.returning,
        }
    }
}

fn own_offset(address: u64) -> Option<FileOffset> {
    let maps: MemoryMaps = proc::read(std::process::id(), "maps")?;
    let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(&address))?;
    Some(FileOffset(address - map.address.0 + map.offset))
}

fn median_ns(function: extern "C" fn()) -> u32 {
    let mut batches = [(); BATCHES].map(|()| {
        let start = Instant::now();
        (0..CALLS_PER_BATCH).for_each(|_| black_box(function)());
        start.elapsed() / CALLS_PER_BATCH
    });
    batches.sort_unstable();
    batches[BATCHES / 2].subsec_nanos()
}
