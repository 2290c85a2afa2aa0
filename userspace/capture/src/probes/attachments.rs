//! The probes that are in place in each process.

use bprof_recording::NoticeKind;
use libbpf_rs::Link;
use rustc_hash::FxHashSet;

use super::links::{self, Closer, Owner, Probe};
use crate::bpf::{Bpf, types};
use crate::files::Module;
use crate::proc;
use crate::sink::Sink;

/// The probes of one file in one process.
pub(super) struct Attachment {
    pub(super) owner: Owner,
    slot: u16,
    tag: u32,
    probes: Vec<Probe>,
    /// Where they are attached one by one, there is one for each probe.
    links: Vec<Link>,
}

impl Attachment {
    pub(super) fn has(&self, probe: &Probe) -> bool {
        self.probes.contains(probe)
    }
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
        Self { bpf, sink, closer: Closer::new(bpf.closing.clone()), free_slots, tags: 0 }
    }

    /// Makes `probes` the ones of `module` in a process. The `old` count until the new are all in place.
    pub(super) fn replace(
        &mut self,
        old: Option<Attachment>,
        owner: Owner,
        module: &Module,
        probes: Vec<Probe>,
    ) -> Option<Attachment> {
        let probes = links::in_attach_order(probes);
        let wants = cookies(&probes);
        let old = match old {
            Some(old) if old.owner != owner => Some(old),
            Some(old) if old.probes.iter().all(|probe| wants.contains(&probe.cookie)) => {
                return Some(self.add(old, module, &probes));
            }
            Some(old) if !self.bpf.uprobe_multi && old.links.len() == old.probes.len() => {
                let kept = self.remove_singly(old, &wants);
                return Some(self.add(kept, module, &probes));
            }
            old => old,
        };
        let Some(slot) = old.as_ref().map(|old| old.slot).or_else(|| self.free_slots.pop()) else {
            self.complain(owner.pid, module, "the limit of 16,383 traced files is reached");
            return None;
        };
        self.tags += 1;
        let mut links = Vec::new();
        if self.attach(owner, module, (slot, self.tags), &probes, &mut links) {
            self.bpf.set_link_slot(slot, self.tags, owner.pid);
        } else {
            self.closer.close(std::mem::take(&mut links));
        }
        self.closer.close(old.map(|old| old.links).unwrap_or_default());
        Some(Attachment { owner, slot, tag: self.tags, probes, links })
    }

    pub(super) fn detach(&mut self, attachment: Attachment) {
        self.bpf.set_link_slot(attachment.slot, 0, 0);
        self.free_slots.push(attachment.slot);
        self.closer.close(attachment.links);
    }

    /// Attaches those of `wanted` that are new, and leaves the others in place.
    fn add(&self, mut old: Attachment, module: &Module, wanted: &[Probe]) -> Attachment {
        let had = cookies(&old.probes);
        let added: Vec<_> =
            wanted.iter().filter(|probe| !had.contains(&probe.cookie)).copied().collect();
        if !added.is_empty() {
            self.attach(old.owner, module, (old.slot, old.tag), &added, &mut old.links);
        }
        old.probes.extend(added);
        old
    }

    /// Where probes are attached one by one, it is far quicker to detach only those that must go.
    fn remove_singly(&mut self, old: Attachment, wanted: &FxHashSet<u64>) -> Attachment {
        let (kept, dropped): (Vec<_>, Vec<_>) = old
            .probes
            .into_iter()
            .zip(old.links)
            .partition(|(probe, _)| wanted.contains(&probe.cookie));
        let (probes, links) = kept.into_iter().unzip();
        // Entries go first: they are what costs, and each detach takes its turn.
        self.closer.close(dropped.into_iter().rev().map(|(_, link)| link).collect());
        Attachment { probes, links, ..old }
    }

    /// Returns whether all were attached.
    fn attach(
        &self,
        owner: Owner,
        module: &Module,
        (slot, tag): (u16, u32),
        probes: &[Probe],
        links: &mut Vec<Link>,
    ) -> bool {
        let Some(binary) = &module.binary else { return false };
        let tagged: Vec<_> = probes
            .iter()
            .map(|probe| Probe {
                cookie: u64::from(tag) << 32 | u64::from(slot) << 16 | probe.cookie,
                ..*probe
            })
            .collect();
        let attached = links::attach(self.bpf, owner, &binary.proc_path(), &tagged, links);
        attached
            .inspect_err(|error| self.complain(owner.pid, module, &format!("{error:#}")))
            .is_ok()
    }

    fn complain(&self, pid: u32, module: &Module, problem: &str) {
        if !proc::live_threads(pid).is_empty() {
            self.sink.notice(
                NoticeKind::Tracing,
                None,
                format!("{} is not fully traced in process {pid}: {problem}.", module.name()),
            );
        }
    }
}

fn cookies(probes: &[Probe]) -> FxHashSet<u64> {
    probes.iter().map(|probe| probe.cookie).collect()
}
