//! Folded stacks, as flame graph tools read them: `main;solve;dot 17`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use bprof_analysis::Run;

use crate::printable;

/// Writes a line for each stack, with its number of samples.
pub fn write(run: &Run, output: &mut dyn Write) -> io::Result<()> {
    let mut by_stack = BTreeMap::<_, u64>::new();
    run.sampled().iter().for_each(|sampled| {
        *by_stack.entry((sampled.stack, sampled.is_complete)).or_default() += sampled.count
    });
    let mut lines = BTreeMap::<String, u64>::new();
    for ((stack, is_complete), count) in by_stack {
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
        let start = (!is_complete || frames.is_empty()).then(|| "[incomplete]".to_owned());
        *lines.entry(start.into_iter().chain(names).collect::<Vec<_>>().join(";")).or_default() +=
            count;
    }
    lines.into_iter().try_for_each(|(line, count)| writeln!(output, "{line} {count}"))
}
