//! What file formats that have tables of their own need of a run.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bprof_recording::{self as recording, Header, MemoryMap};

use super::{Location, Module, Run};
use crate::notes;

/// A selected thread.
#[derive(Clone, Copy, Debug)]
pub struct Task<'a> {
    /// Its index, which no other thread of the run has.
    pub thread: usize,
    /// Its number in its process.
    pub number: u32,
    /// What was recorded of it.
    pub record: &'a recording::Thread,
    /// The index of its process.
    pub process: usize,
    /// The index of its node.
    pub node: usize,
}

/// The samples of one thread at one stack.
#[derive(Clone, Copy, Debug)]
pub struct Sampled<'a> {
    /// The thread.
    pub task: Task<'a>,
    /// The stack, for [`Run::location_indices`].
    pub stack: Option<u32>,
    /// Whether it reaches the thread's first frame.
    pub is_complete: bool,
    /// How many there are. With none, this is an estimate for time that was too short to be sampled.
    pub count: u64,
    /// The CPU time that they stand for.
    pub ns: u64,
}

impl Run {
    /// The selected threads, by rank.
    pub fn tasks(&self) -> impl Iterator<Item = Task<'_>> {
        self.selected_processes()
            .into_iter()
            .flat_map(|process| &process.selected_threads)
            .map(|&thread| self.task(thread))
    }

    /// Their samples, in a fixed order.
    pub fn sampled(&self) -> Vec<Sampled<'_>> {
        let each = self.samples.iter().map(|samples| Sampled {
            task: self.task(samples.thread),
            stack: samples.stack,
            is_complete: notes::why_incomplete(samples.completeness).is_none(),
            count: samples.count,
            ns: samples.ns,
        });
        let mut sampled: Vec<_> = each.collect();
        sampled.sort_by_key(|sampled| (sampled.task.thread, sampled.stack, sampled.is_complete));
        sampled
    }

    /// What limits the samples.
    pub fn sampling_notes(&self) -> Vec<String> {
        [notes::general(self), notes::sampling(self)].concat()
    }

    /// The indices of a stack's locations, innermost first.
    pub fn location_indices(&self, stack: Option<u32>) -> impl Iterator<Item = u32> + Clone {
        let entry = |index: u32| self.stacks[index as usize];
        std::iter::successors(stack.map(entry), move |stack| stack.caller.map(entry))
            .map(|stack| stack.location)
    }

    /// The location with this index.
    pub fn location(&self, index: u32) -> &Location {
        &self.locations[index as usize]
    }

    /// Every module.
    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// The process with this index.
    pub fn process(&self, index: usize) -> &recording::Process {
        &self.processes[index].record
    }

    /// The header of the node with this index. There is always a node 0.
    pub fn header(&self, node: usize) -> &Header {
        &self.nodes[node].header
    }

    /// The process that stands for the run, and its mappings: the lowest rank of the selected world
    /// with the most CPU time, or else the first process.
    pub fn principal(&self) -> Option<(&recording::Process, &[MemoryMap])> {
        let mut busy: BTreeMap<_, _> = self.worlds().into_iter().map(|world| (world, 0)).collect();
        for samples in &self.samples {
            busy.entry(self.process_of(samples.thread).world).and_modify(|ns| *ns += samples.ns);
        }
        let principals = self.processes.iter().filter(|process| process.record.is_principal);
        let principal = principals.min_by_key(|process| {
            (process.record.rank.is_none(), Reverse(busy.get(&process.world)), process.order())
        });
        principal
            .or(self.processes.first())
            .map(|process| (&process.record, process.maps.as_slice()))
    }

    fn task(&self, thread: usize) -> Task<'_> {
        let super::Thread { number, record, process, .. } = &self.threads[thread];
        Task {
            thread,
            number: *number,
            record,
            process: *process,
            node: self.processes[*process].node,
        }
    }
}
