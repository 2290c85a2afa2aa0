//! What a reader must know about GPU figures.

use super::{Ledger, Timing};

impl Ledger<'_> {
    pub(crate) fn notes(&self) -> Vec<String> {
        let count =
            |timing| self.selected_works().filter(|(_, work)| work.timing == timing).count();
        let (measured, open) = (count(Timing::Measured), count(Timing::Open));
        let estimated = open + count(Timing::Bounded);
        let was_timed = self.run.has_probe_set("gpu-timing");
        let lacks_device = self
            .selected_works()
            .any(|(_, work)| self.queues.streams[work.stream].device.number().is_none());
        let has_counters = self
            .run
            .nodes
            .iter()
            .flat_map(|node| &node.series)
            .any(|series| !series.device.is_empty());
        let (unnamed, without_result) = (self.unnamed, self.without_result);
        let notes = [
            (estimated > 0 && !was_timed).then(|| {
                "Device times are estimated: work ran at some time between its launch and the \
                 synchronization that proved it done. These are upper bounds, not durations. For \
                 HIP, --gpu-timing reads true times."
                    .into()
            }),
            (estimated > 0 && was_timed).then(|| {
                format!(
                    "The runtime's time records did not match {estimated} of {} kernels and \
                     copies. Those fall back to estimates, which are upper bounds, not durations.",
                    estimated + measured
                )
            }),
            (measured > 0).then(|| {
                "Measured times are matched to launches by order. That method has not been run on \
                 a real GPU."
                    .into()
            }),
            (open > 0).then(|| {
                format!(
                    "No synchronization was seen for {open} kernels and copies, so their bounds \
                     reach the end of the recording."
                )
            }),
            lacks_device.then(|| "A device that was chosen before the attach is n/a.".into()),
            (unnamed > 0).then(|| {
                format!(
                    "{unnamed} launches have no kernel name: it was given before the attach, or \
                     the file is stripped."
                )
            }),
            (without_result > 0).then(|| {
                format!(
                    "The results of {without_result} GPU calls could not be read without a return \
                     probe, so they submit and prove nothing here."
                )
            }),
            (!self.operations.is_empty() && !has_counters)
                .then(|| crate::notes::NO_GPU_COUNTERS.into()),
        ];
        notes.into_iter().flatten().collect()
    }
}
