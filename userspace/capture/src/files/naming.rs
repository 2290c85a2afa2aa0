//! The thread that names each new location, so that a recording needs none of its binaries.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use bprof_binary::{Address, FileOffset, Routines, SourceFrame, Symbolizer};
use bprof_recording::{Loop, ModuleId, NoticeKind, Routine, Symbol, SymbolFrame};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Module, Modules};
use crate::Options;
use crate::bpf::Bpf;
use crate::sink::{NewLocation, Sink};

const RETRY: Duration = Duration::from_millis(200);

/// Works until the channel closes.
pub(crate) fn name_locations(
    locations: Receiver<NewLocation>,
    bpf: &Bpf,
    modules: &Modules<'_>,
    sink: &Sink,
    options: &Options,
) {
    let (files, reported, routines) = Default::default();
    let mut namer = Namer { bpf, sink, options, files, reported, routines };
    // A location can get here before another thread has opened its file.
    let mut waiting = Vec::new();
    loop {
        let received =
            locations.recv_timeout(if waiting.is_empty() { Duration::MAX } else { RETRY });
        let closed = matches!(received, Err(RecvTimeoutError::Disconnected));
        waiting.extend(received.ok().into_iter().chain(locations.try_iter()));
        waiting.retain(|location| {
            modules.get(location.module).map(|module| namer.name(&module, location)).is_none()
        });
        if closed {
            return;
        }
    }
}

struct Namer<'a> {
    bpf: &'a Bpf,
    sink: &'a Sink,
    options: &'a Options,
    files: FxHashMap<ModuleId, (Symbolizer, Routines)>,
    /// Those that a notice has been written about.
    reported: FxHashSet<ModuleId>,
    /// The id of each that was recorded.
    routines: FxHashMap<(ModuleId, Address), u32>,
}

impl Namer<'_> {
    fn name(&mut self, module: &Module, location: &NewLocation) {
        let frames = self.frames(module, location.offset);
        let (routine, innermost_loop) =
            self.position(module.id, FileOffset(location.offset)).unwrap_or_default();
        let mut builder = self.sink.lock();
        let frames = frames.iter().map(|frame| SymbolFrame {
            function: builder.string(&frame.function),
            file: frame.file.as_ref().map_or(0, |file| builder.string(file)),
            line: frame.line.unwrap_or(0),
            linker_name: frame.linker_name.as_ref().map_or(0, |name| builder.string(name)),
        });
        let symbol =
            Symbol { location: location.id.0, frames: frames.collect(), routine, innermost_loop };
        builder.records().symbols.push(symbol);
    }

    /// The id of the routine at `offset`, which is recorded if it is new, and the number of the loop.
    fn position(&mut self, module: ModuleId, offset: FileOffset) -> Option<(u32, u32)> {
        let (symbolizer, routines) = self.files.get_mut(&module).filter(|_| self.options.loops)?;
        let position = routines.locate(symbolizer, offset)?;
        let number = |index: Option<usize>| index.map_or(0, |index| index as u32 + 1);
        if let Some(new) =
            position.new.filter(|new| new.producer.is_some() || !new.loops.is_empty())
        {
            let name = symbolizer.frames(new.start).remove(0).function;
            let mut builder = self.sink.lock();
            let (name, producer) =
                (builder.string(&name), new.producer.map_or(0, |text| builder.string(&text)));
            let loops = new.loops.into_iter().map(|(each, lines)| {
                let (file, first_line, last_line) = lines.map_or((0, 0, 0), |lines| {
                    (builder.string(&lines.file), lines.first, lines.last)
                });
                Loop {
                    parent: number(each.parent),
                    address: each.header.0,
                    file,
                    first_line,
                    last_line,
                    widths: each.widths.into(),
                }
            });
            let routine = Routine { name, producer, loops: loops.collect() };
            builder.records().routines.push(routine);
            self.routines.insert((module, position.start), self.routines.len() as u32 + 1);
        }
        Some((*self.routines.get(&(module, position.start))?, number(position.innermost)))
    }

    fn frames(&mut self, module: &Module, offset: u64) -> Vec<SourceFrame> {
        if let Some(binary) = &module.binary {
            let (symbolizer, _) = self.files.entry(module.id).or_insert_with(|| {
                let wants_lines = !self.options.is_frugal;
                let debug_files = wants_lines.then(|| module.debug_files()).flatten();
                let (name, table) = (module.name(), module.table().clone());
                let symbolizer =
                    Symbolizer::new(name, binary.clone(), debug_files, table, wants_lines);
                let routines = Routines::new(&symbolizer);
                (symbolizer, routines)
            });
            let frames = symbolizer.frames(FileOffset(offset));
            if let Some(problem) = symbolizer.problem().filter(|_| self.reported.insert(module.id))
            {
                let text = format!(
                    "The debug information of {} {problem}, so it may lack lines and inlined functions.",
                    module.name()
                );
                self.sink.notice(NoticeKind::Sampling, None, text);
            }
            return frames;
        }
        if module.path.is_absolute() && self.reported.insert(module.id) {
            let text = format!(
                "{} is gone, unreadable to its user or not ELF, so its code has no names.",
                module.path.display()
            );
            self.sink.notice(NoticeKind::Sampling, None, text);
        }
        let function =
            (module.id == ModuleId::KERNEL).then(|| self.bpf.kernel_function(offset)).flatten();
        let function = function.unwrap_or_else(|| module.name());
        vec![SourceFrame { function, ..SourceFrame::default() }]
    }
}
