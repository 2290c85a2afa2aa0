//! The probes that are in place in each process.

use bprof_recording::NoticeKind;
use libbpf_rs::Link;
use rustc_hash::FxHashSet;

use super::links::{self, Closer, Probe};
use crate::bpf::{Bpf, types};
use crate::files::Module;
use crate::proc;
use crate::sink::Sink;

/// The probes of one file in one process.
pub(super) struct Attachment {
    slot: u16,
    probes: Vec<Probe>,
    /// Where they are attached one by one, in the order of [`links::in_attach_order`].
    links: Vec<Link>,
}

/// Attaches and detaches. Dropping it waits until all that was detached is gone.
pub(super) struct Attacher<'a> {
    bpf: &'a Bpf,
    sink: &'a Sink,
    pub(super) closer: Closer,
    free_slots: Vec<u16>,
    tags: u32,
}

impl<'a> Attacher<'a> {
    pub(super) fn new(bpf: &'a Bpf, sink: &'a Sink) -> Self {
        // Slot 0 stays empty, for the probes that only measure their own cost.
        let free_slots = (1..types::limits::MAX_LINK_SLOTS.0 as u16).rev().collect();
        Self { bpf, sink, closer: Closer::default(), free_slots, tags: 0 }
    }

    /// Makes `probes` the ones of `module` in process `pid`. The `old` count until the new are all in place.
    pub(super) fn replace(
        &mut self,
        old: Option<Attachment>,
        pid: u32,
        module: &Module,
        probes: Vec<Probe>,
    ) -> Option<Attachment> {
        let probes = links::in_attach_order(probes);
        let old = match old {
            Some(old) if old.probes == probes => return Some(old),
            Some(old) if !self.bpf.uprobe_multi && is_subset(&probes, &old.probes) => {
                return Some(self.keep_only(old, probes));
            }
            old => old,
        };
        let complain = |problem: String| {
            self.sink.notice(
                NoticeKind::Tracing,
                None,
                format!("{} is not traced in process {pid}: {problem}.", module.name()),
            );
        };
        let slot = old.as_ref().map(|old| old.slot).or_else(|| self.free_slots.pop());
        let (Some(slot), Some(binary)) = (slot, &module.binary) else {
            complain("16,383 files are, which is the limit".into());
            return None;
        };
        self.tags += 1;
        let tag = u64::from(self.tags) << 32 | u64::from(slot) << 16;
        let tagged: Vec<_> =
            probes.iter().map(|probe| Probe { cookie: tag | probe.cookie, ..*probe }).collect();
        let mut links = Vec::new();
        match links::attach(
            self.bpf,
            &self.bpf.programs().on_call,
            pid,
            &binary.proc_path(),
            &tagged,
            &mut links,
        ) {
            Ok(()) => self.bpf.set_link_slot(slot, self.tags, pid),
            Err(error) => {
                if !proc::live_threads(pid).is_empty() {
                    complain(format!("{error:#}"));
                }
                self.closer.close(std::mem::take(&mut links));
            }
        }
        self.closer.close(old.map(|old| old.links).unwrap_or_default());
        Some(Attachment { slot, probes, links })
    }

    pub(super) fn detach(&mut self, attachment: Attachment) {
        self.bpf.set_link_slot(attachment.slot, 0, 0);
        self.free_slots.push(attachment.slot);
        self.closer.close(attachment.links);
    }

    fn keep_only(&mut self, old: Attachment, probes: Vec<Probe>) -> Attachment {
        let wanted: FxHashSet<_> = probes.iter().map(|probe| probe.cookie).collect();
        let (kept, dropped): (Vec<_>, Vec<_>) =
            old.probes.iter().zip(old.links).partition(|(probe, _)| wanted.contains(&probe.cookie));
        // Entries go first: they are what costs, and each detach takes its turn.
        self.closer.close(dropped.into_iter().rev().map(|(_, link)| link).collect());
        Attachment {
            slot: old.slot,
            probes,
            links: kept.into_iter().map(|(_, link)| link).collect(),
        }
    }
}

fn is_subset(probes: &[Probe], of: &[Probe]) -> bool {
    let known: FxHashSet<_> = of.iter().map(|probe| probe.cookie).collect();
    probes.iter().all(|probe| known.contains(&probe.cookie))
}
