//! What the chunks of a recording have defined so far, for making excerpts of it.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Chunk, Function, Header, Load, Module, Nanos, Notice, Process, Progress, Series, SymbolFrame,
    Thread, Ticket,
};

/// A process, and what was recorded of it.
#[derive(Default)]
pub(crate) struct Member {
    pub(crate) process: Process,
    pub(crate) threads: Vec<u32>,
    pub(crate) loads: Vec<Load>,
    pub(crate) notices: Vec<Notice>,
}

/// The tables of a recording, by its own ids.
#[derive(Default)]
pub struct Tables {
    pub(crate) header: Header,
    pub(crate) progress: Progress,
    pub(crate) strings: Vec<String>,
    pub(crate) modules: FxHashMap<u32, Module>,
    /// The module and the offset.
    pub(crate) locations: Vec<(u32, u64)>,
    pub(crate) symbols: FxHashMap<u32, Vec<SymbolFrame>>,
    /// The distance to the caller, and the location.
    pub(crate) stacks: Vec<(u32, u32)>,
    pub(crate) functions: Vec<Function>,
    pub(crate) tickets: FxHashMap<u32, Ticket>,
    pub(crate) series: FxHashMap<u32, Series>,
    series_count: u32,
    pub(crate) members: BTreeMap<u32, Member>,
    pub(crate) threads: FxHashMap<u32, Thread>,
}

impl Tables {
    /// Takes in the next chunk.
    pub fn add(&mut self, chunk: &Chunk) {
        chunk.header.iter().for_each(|header| self.header = header.clone());
        self.progress = chunk.progress.unwrap_or(self.progress);
        self.strings.extend_from_slice(&chunk.strings);
        self.modules.extend(chunk.modules.iter().map(|module| (module.id, module.clone())));
        self.locations.extend(
            chunk.location_modules.iter().copied().zip(chunk.location_offsets.iter().copied()),
        );
        self.symbols
            .extend(chunk.symbols.iter().map(|symbol| (symbol.location, symbol.frames.clone())));
        self.stacks
            .extend(chunk.stack_callers.iter().copied().zip(chunk.stack_locations.iter().copied()));
        self.functions.extend_from_slice(&chunk.functions);
        self.tickets.extend(chunk.tickets.iter().map(|ticket| (ticket.id, ticket.clone())));
        self.series.extend((self.series_count..).zip(chunk.series.iter().cloned()));
        self.series_count += chunk.series.len() as u32;
        for process in &chunk.processes {
            self.members.entry(process.id).or_default().process = process.clone();
        }
        for thread in &chunk.threads {
            if let Some(member) = self.members.get_mut(&thread.process)
                && self.threads.insert(thread.id, thread.clone()).is_none()
            {
                member.threads.push(thread.id);
            }
        }
        for load in &chunk.loads {
            self.members.entry(load.process).and_modify(|member| member.loads.push(*load));
        }
        for notice in &chunk.notices {
            let member = notice.process.and_then(|process| self.members.get_mut(&process));
            member.into_iter().for_each(|member| member.notices.push(notice.clone()));
        }
    }

    /// Drops the threads that ended before the time that `until` gives for their id, and the processes that then have none.
    pub fn forget_before(&mut self, until: impl Fn(u32) -> Nanos) {
        let ended: FxHashSet<u32> = self
            .threads
            .extract_if(|&id, thread| thread.end_ns.is_some_and(|end| end < until(id).0))
            .map(|(id, _)| id)
            .collect();
        if ended.is_empty() {
            return;
        }
        self.members.retain(|_, member| {
            let is_new = member.threads.is_empty();
            member.threads.retain(|thread| !ended.contains(thread));
            is_new || !member.threads.is_empty()
        });
        self.series.retain(|_, series| {
            series.process.is_none_or(|process| self.members.contains_key(&process))
        });
    }

    /// The recording's header.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// How far it has got.
    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// The processes that have a thread which has not ended.
    pub fn live_processes(&self) -> impl Iterator<Item = &Process> {
        let is_live = |id| self.threads.get(id).is_some_and(|thread| thread.end_ns.is_none());
        self.members
            .values()
            .filter(move |member| member.threads.iter().any(is_live))
            .map(|member| &member.process)
    }

    /// The process of the thread with this id.
    pub fn process_of(&self, thread: u32) -> Option<&Process> {
        Some(&self.members.get(&self.threads.get(&thread)?.process)?.process)
    }

    /// The number of entries that are never forgotten.
    pub fn lasting_entries(&self) -> usize {
        self.strings.len() + self.locations.len() + self.stacks.len() + self.tickets.len()
    }

    /// The number of modules.
    pub fn module_count(&self) -> usize {
        self.modules.len()
    }
}
