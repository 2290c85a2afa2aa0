//! Folded stacks, as flame graph tools read them: `main;solve;dot 17`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use bprof_analysis::Run;

use crate::printable;

/// Writes a line for each stack, with its number of samples. Time that was too short to be sampled
/// counts as the samples that it would have had. Several MPI worlds each have a root of their own.
pub fn write(run: &Run, output: &mut dyn Write) -> io::Result<()> {
    let (mut by_stack, has_worlds) = (BTreeMap::<_, f64>::new(), run.worlds().len() > 1);
    for sampled in run.sampled() {
        let world = run.world_of(sampled.task.process).number().filter(|_| has_worlds);
        let period = run.header(sampled.task.node).sample_period_ns.max(1);
        *by_stack.entry((world, sampled.stack, sampled.is_complete)).or_default() +=
            (sampled.count as f64).max(sampled.ns as f64 / period as f64);
    }
    let mut lines = BTreeMap::<String, f64>::new();
    for ((world, stack, is_complete), count) in by_stack {
        let frames = run.frames_of(stack);
        // These endings make the tools colour inlined and kernel frames.
        let names = frames.iter().map(|frame| {
            let mark = if frame.inlined {
                "_[i]"
            } else if &*frame.module == "[kernel]" {
                "_[k]"
            } else {
                ""
            };
            printable(&frame.function).replace(';', ":") + mark
        });
        let cut = (!is_complete || frames.is_empty()).then(|| "[incomplete]".to_owned());
        let start = world.map(|world| format!("[world {world}]")).into_iter().chain(cut);
        *lines.entry(start.chain(names).collect::<Vec<_>>().join(";")).or_default() += count;
    }
    lines.retain(|_, count| *count > 0.5);
    lines.into_iter().try_for_each(|(line, count)| writeln!(output, "{line} {count:.0}"))
}
