//! The strings that probes read. Each distinct one is recorded once.

use bprof_binary::demangle;
use bprof_recording::{Call, Ticket};
use rustc_hash::FxHashMap;

use crate::sink::Sink;

/// Past this much text the table starts afresh, and a string that comes again is stored again.
const MAX_REMEMBERED_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct Texts {
    /// The ticket under which each was recorded.
    tickets: FxHashMap<Box<[u8]>, u32>,
    bytes: usize,
    /// For each thread, the tickets in its next event that repeat an earlier one, with that one.
    repeats: FxHashMap<u32, Vec<(u32, u32)>>,
}

impl Texts {
    pub(crate) fn read(&mut self, tid: u32, ticket: u32, text: &[u8], sink: &Sink) {
        if let Some(&earlier) = self.tickets.get(text) {
            return self.repeats.entry(tid).or_default().push((ticket, earlier));
        }
        if self.bytes > MAX_REMEMBERED_BYTES {
            (self.tickets, self.bytes) = Default::default();
        }
        self.bytes += text.len() + size_of::<(Box<[u8]>, u32)>();
        self.tickets.insert(text.into(), ticket);
        sink.lock().records().tickets.push(text_ticket(ticket, text));
    }

    /// Makes the values of a thread's event refer to the tickets that were recorded.
    pub(crate) fn settle(&mut self, tid: u32, values: &mut [i64]) {
        for (ticket, earlier) in self.repeats.remove(&tid).into_iter().flatten() {
            let repeats = values.iter_mut().filter(|value| Call::ticket(**value) == Some(ticket));
            repeats.for_each(|value| *value = Call::UNKNOWN + i64::from(earlier));
        }
    }
}

/// A linker's name becomes the source's.
pub(crate) fn text_ticket(id: u32, text: &[u8]) -> Ticket {
    let text = String::from_utf8_lossy(text);
    Ticket { id, path: Some(demangle(&text).into_owned()), ..Ticket::default() }
}
