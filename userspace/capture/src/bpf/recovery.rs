//! What the kernel knows and no event has told, after an attach or after events were lost.

use std::io::Read;
use std::sync::atomic::{AtomicU32, Ordering};

use libbpf_rs::{MapCore, MapFlags, ProgramMut};

use super::{Bpf, from_bytes, types};
use crate::Error;
use crate::error::While;

impl Bpf {
    /// The state of each selected thread at this moment.
    pub(crate) fn selected_threads(&self) -> Result<Vec<types::thread_state>, Error> {
        list(&self.programs().list_threads)
    }

    /// Has each sleeping thread that lost entries or exits report the calls that it is in. Gives the
    /// state of each thread that has lost the start or the end of a wait since the last time.
    pub(crate) fn threads_after_loss(&self) -> Result<Vec<types::thread_state>, Error> {
        list(&self.programs().list_threads_after_loss)
    }

    /// The pid and the entry of each selected process.
    pub(crate) fn selected_processes(&self) -> Vec<(u32, types::process)> {
        let map = &self.maps().processes;
        let entries = map.keys().filter_map(|key| {
            Some((from_bytes(&key)?, from_bytes(&map.lookup(&key, MapFlags::ANY).ok()??)?))
        });
        // The walk starts over whenever its present key is deleted.
        entries.take(map.max_entries() as usize).collect()
    }

    /// While this is set, entries and exits are lost as if the ring were full.
    pub(crate) fn set_drops_calls(&self, drops_calls: bool) {
        self.drops_calls_flag().store(drops_calls.into(), Ordering::Relaxed);
    }

    pub(crate) fn drops_calls(&self) -> bool {
        self.drops_calls_flag().load(Ordering::Relaxed) != 0
    }

    fn drops_calls_flag(&self) -> &AtomicU32 {
        // SAFETY: the mapping lives as long as `self`.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.globals.0.as_ptr()).drops_calls) }
    }
}

fn list(iterator: &ProgramMut<'_>) -> Result<Vec<types::thread_state>, Error> {
    let action = "list the job's threads";
    let (link, mut bytes) = (iterator.attach().while_trying_to(action)?, Vec::new());
    libbpf_rs::Iter::new(&link)
        .while_trying_to(action)?
        .read_to_end(&mut bytes)
        .while_trying_to(action)?;
    Ok(bytes.chunks(size_of::<types::thread_state>()).filter_map(from_bytes).collect())
}
