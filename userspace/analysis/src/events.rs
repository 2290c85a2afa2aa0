//! What perf events' counts mean: scaling for multiplexing, instructions per cycle, and floating-point operations.

use std::collections::{BTreeMap, BTreeSet};

use bprof_recording::PerfEvent;

use crate::Run;

/// Intel's events, with the operations that one count stands for. A fused multiply-add counts twice by itself.
const INTEL: (&str, &[(&str, f64)]) = (
    "FP_ARITH_INST_RETIRED:",
    &[
        ("SCALAR_DOUBLE", 1.0),
        ("SCALAR_SINGLE", 1.0),
        ("128B_PACKED_DOUBLE", 2.0),
        ("128B_PACKED_SINGLE", 4.0),
        ("256B_PACKED_DOUBLE", 4.0),
        ("256B_PACKED_SINGLE", 8.0),
        ("512B_PACKED_DOUBLE", 8.0),
        ("512B_PACKED_SINGLE", 16.0),
    ],
);
const AMD: (&str, &[(&str, f64)]) = ("RETIRED_SSE_AVX_FLOPS:", &[("ANY", 1.0)]);
/// These do not tell the precision, which is taken to be double.
const AMD_BY_WIDTH: (&str, &[(&str, f64)]) = (
    "RETIRED_FP_OPS_BY_WIDTH:",
    &[
        ("SCALAR_UOPS_RETIRED", 1.0),
        ("PACK128_UOPS_RETIRED", 2.0),
        ("PACK256_UOPS_RETIRED", 4.0),
        ("PACK512_UOPS_RETIRED", 8.0),
    ],
);

/// The events of a run. Counts are passed as slices in the order of `names`.
#[derive(Debug, Default)]
pub(crate) struct Events<'a> {
    /// Each with whether every node counted it.
    pub(crate) names: Vec<(&'a str, bool)>,
    /// The indices of instructions and cycles.
    ipc: Option<(usize, usize)>,
    /// The events that add up to all floating-point operations, with their weights.
    flops: Option<Vec<(usize, f64)>>,
    pub(crate) notes: Vec<String>,
}

impl<'a> Events<'a> {
    pub(crate) fn of(run: &'a Run) -> Self {
        let has_avx512 = run
            .header(0)
            .machine
            .iter()
            .flat_map(|machine| &machine.features)
            .any(|flag| flag == "avx512f");
        Self::new(run.nodes.iter().flat_map(|node| &node.perf_events), has_avx512)
    }

    fn new(recorded: impl Iterator<Item = &'a PerfEvent>, has_avx512: bool) -> Self {
        let (mut events, mut by_name) = (Self::default(), BTreeMap::<&str, Vec<&PerfEvent>>::new());
        recorded.for_each(|event| by_name.entry(&event.name).or_default().push(event));
        let (mut problems, mut counted) = (BTreeMap::<&str, BTreeSet<&str>>::new(), Vec::new());
        for (name, nodes) in by_name {
            let sum = |field: fn(&PerfEvent) -> u64| {
                nodes.iter().map(|&event| field(event) as f64).sum::<f64>()
            };
            let (running, enabled) = (sum(|event| event.running_ns), sum(|event| event.enabled_ns));
            let problem = nodes
                .iter()
                .map(|event| event.problem.as_str())
                .find(|problem| !problem.is_empty());
            let problem = problem
                .or((running == 0.0 && enabled > 0.0)
                    .then_some("no counter of the processor was free"));
            events.names.push((name, problem.is_none()));
            match problem {
                Some(problem) => drop(problems.entry(problem).or_default().insert(name)),
                None if running < 0.995 * enabled => counted.push(format!(
                    "{name} (counted {:.0}% of the time, and scaled up)",
                    100.0 * running / enabled
                )),
                None => counted
                    .push(format!("{name} ({:.0} in all processes)", sum(|event| event.total))),
            }
        }
        events.notes.extend((!counted.is_empty()).then(|| {
            format!("Each row's events are estimated by sampling: {}.", counted.join(", "))
        }));
        events.notes.extend(problems.into_iter().map(|(problem, names)| {
            format!("No counts of {}: {problem}.", Vec::from_iter(names).join(", "))
        }));
        events.derive(has_avx512);
        events
    }

    fn derive(&mut self, has_avx512: bool) {
        let plain =
            |name: &str| name.rsplit("::").next().unwrap_or(name).to_uppercase().replace('.', ":");
        let find = |wanted: &str| {
            self.names.iter().position(|&(name, is_counted)| is_counted && plain(name) == wanted)
        };
        let ipc = ["", ":U"].into_iter().find_map(|mode| {
            find(&format!("INSTRUCTIONS{mode}"))
                .zip(find(&format!("CYCLES{mode}")).or(find(&format!("CPU-CYCLES{mode}"))))
        });
        let complete = |(prefix, masks): (&str, &[(&str, f64)])| {
            let needed = masks.iter().filter(|(mask, _)| has_avx512 || !mask.contains("512"));
            needed
                .map(|&(mask, weight)| Some((find(&format!("{prefix}{mask}"))?, weight)))
                .collect::<Option<Vec<_>>>()
        };
        let (exact, by_width) = (complete(AMD).or(complete(INTEL)), complete(AMD_BY_WIDTH));
        self.notes.extend((exact.is_none() && by_width.is_some()).then(|| {
            "GFLOPS is an estimate: these events count a multiply-add once, and are weighted as double precision.".into()
        }));
        (self.ipc, self.flops) = (ipc, exact.or(by_width));
        let missing =
            [(self.ipc.is_none(), "IPC", "-e ipc"), (self.flops.is_none(), "GFLOPS", "-e flops")];
        let (_, (columns, flags)): (Vec<_>, (Vec<_>, Vec<_>)) = missing
            .into_iter()
            .filter(|each| each.0)
            .map(|(_, column, flag)| ((), (column, flag)))
            .unzip();
        self.notes.extend((!columns.is_empty()).then(|| {
            format!(
                "No {}: that takes hardware counters, and a recording with {}.",
                columns.join(" or "),
                flags.join(" ")
            )
        }));
    }

    /// The index of a node's event, and the factor that makes up for the time in which it had no counter.
    pub(crate) fn place(&self, event: &PerfEvent) -> Option<(usize, f64)> {
        let index = self.names.iter().position(|&name| name == (&event.name, true))?;
        Some((
            index,
            if event.running_ns == 0 {
                1.0
            } else {
                event.enabled_ns as f64 / event.running_ns as f64
            },
        ))
    }

    pub(crate) fn ipc(&self, counts: &[f64]) -> Option<f64> {
        self.ipc
            .filter(|&(_, cycles)| counts[cycles] > 0.0)
            .map(|(instructions, cycles)| counts[instructions] / counts[cycles])
    }

    /// That of all threads together, which each spent `seconds` on average.
    pub(crate) fn gflops(&self, counts: &[f64], seconds: f64) -> Option<f64> {
        let operations: f64 =
            self.flops.as_ref()?.iter().map(|&(index, weight)| counts[index] * weight).sum();
        (seconds > 0.0).then(|| operations / seconds / 1e9)
    }
}

/// No hardware counter is behind these: the records are made up, and the counts are those of MAQAO's table for Kripke.
#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(names: impl IntoIterator<Item = String>) -> Vec<PerfEvent> {
        names
            .into_iter()
            .map(|name| PerfEvent { name, enabled_ns: 100, running_ns: 25, ..PerfEvent::default() })
            .collect()
    }

    #[test]
    fn operations_are_weighted_by_width() {
        let amd = recorded(
            AMD_BY_WIDTH.1.iter().map(|(mask, _)| format!("RETIRED_FP_OPS_BY_WIDTH:{mask}")),
        );
        // Loop 774 at 8x24, in the order of the names. Unweighted, it has 703 GFLOPS.
        assert_eq!(
            Events::new(amd.iter(), true)
                .gflops(&[3.75e12, 0.0, 0.0, 5.02e12], 12.47)
                .map(f64::round),
            Some(1004.0)
        );

        let intel = recorded(
            INTEL.1[..6]
                .iter()
                .map(|(mask, _)| format!("fp_arith_inst_retired.{}", mask.to_lowercase())),
        );
        assert_eq!(Events::new(intel.iter(), false).gflops(&[1e9; 6], 2.0), Some(10.0));
        assert_eq!(Events::new(intel.iter(), true).gflops(&[1e9; 6], 2.0), None);
    }

    #[test]
    fn a_multiplexed_event_is_scaled_and_says_so() {
        let recorded = recorded(["instructions", "cycles"].map(String::from));
        let events = Events::new(recorded.iter(), true);
        assert_eq!(
            (events.place(&recorded[0]), events.ipc(&[2.0, 3.0])),
            (Some((1, 4.0)), Some(1.5))
        );
        assert!(events.notes[0].contains("cycles (counted 25% of the time"), "{:?}", events.notes);
    }
}
