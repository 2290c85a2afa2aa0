//! Functions as they were compiled, with their loops.

use std::sync::Arc;

use bprof_recording as recording;

/// Several times what the profiler records.
const MAX_LOOP_DEPTH: u32 = 128;

/// A function that has loops or a known compiler.
#[derive(Debug)]
pub(crate) struct Routine {
    pub(crate) name: Arc<str>,
    pub(crate) producer: Option<Arc<str>>,
    /// In pre-order.
    pub(crate) loops: Vec<Loop>,
}

#[derive(Debug)]
pub(crate) struct Loop {
    pub(crate) parent: Option<usize>,
    /// The outermost has 1.
    pub(crate) depth: u32,
    pub(crate) address: u64,
    /// Its file, first line and last line.
    pub(crate) lines: Option<(Arc<str>, u32, u32)>,
    pub(crate) widths: [u32; 4],
}

impl Routine {
    /// Gives `None` if the record refers to something that does not exist.
    pub(super) fn new(
        record: &recording::Routine,
        string: impl Fn(u32) -> Option<Arc<str>>,
    ) -> Option<Self> {
        let mut loops = Vec::<Loop>::new();
        for each in &record.loops {
            let parent = (each.parent as usize).checked_sub(1);
            loops.push(Loop {
                parent,
                depth: parent
                    .map_or(Some(1), |parent| Some(loops.get(parent)?.depth + 1))
                    .filter(|&depth| depth <= MAX_LOOP_DEPTH)?,
                address: each.address,
                lines: string(each.file).map(|file| (file, each.first_line, each.last_line)),
                widths: each.widths.first_chunk().copied().unwrap_or_default(),
            });
        }
        Some(Self { name: string(record.name)?, producer: string(record.producer), loops })
    }

    /// The index of a loop, and those of the loops around it.
    pub(crate) fn nest(&self, innermost: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(innermost, |&index| self.loops[index].parent)
    }
}
