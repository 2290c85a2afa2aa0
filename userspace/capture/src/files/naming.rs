//! The thread that names each new location, so that a recording needs none of its binaries.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use bprof_binary::{FileOffset, KernelSymbolizer, SourceFrame, Symbolizer};
use bprof_recording::{ModuleId, NoticeKind, Symbol, SymbolFrame};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Module, Modules};
use crate::sink::{NewLocation, Sink};

const RETRY: Duration = Duration::from_millis(200);

/// Works until the channel closes.
pub(crate) fn name_locations(locations: Receiver<NewLocation>, modules: &Modules<'_>, sink: &Sink) {
    let mut namer = Namer {
        sink,
        kernel: KernelSymbolizer::default(),
        files: FxHashMap::default(),
        unreadable: FxHashSet::default(),
    };
    // A location can get here before another thread has opened its file.
    let mut waiting = Vec::new();
    loop {
        let received = locations.recv_timeout(RETRY);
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
    sink: &'a Sink,
    kernel: KernelSymbolizer,
    files: FxHashMap<ModuleId, Symbolizer>,
    unreadable: FxHashSet<ModuleId>,
}

impl Namer<'_> {
    fn name(&mut self, module: &Module, location: &NewLocation) {
        let frames = self.frames(module, location.offset);
        let mut builder = self.sink.lock();
        let frames = frames.iter().map(|frame| SymbolFrame {
            function: builder.string(&frame.function),
            file: frame.file.as_ref().map_or(0, |file| builder.string(file)),
            line: frame.line.unwrap_or(0),
        });
        let symbol = Symbol { location: location.id.0, frames: frames.collect() };
        builder.records().symbols.push(symbol);
    }

    fn frames(&mut self, module: &Module, offset: u64) -> Vec<SourceFrame> {
        if let Some(binary) = &module.binary {
            let symbolizer = self.files.entry(module.id).or_insert_with(|| {
                Symbolizer::new(
                    module.name(),
                    binary.clone(),
                    module.debug_file(),
                    module.table().clone(),
                )
            });
            return symbolizer.frames(FileOffset(offset));
        }
        if module.path.is_absolute() && self.unreadable.insert(module.id) {
            let text = format!(
                "{} is gone, unreadable to its user or not ELF, so its code has no names.",
                module.path.display()
            );
            self.sink.notice(NoticeKind::Sampling, None, text);
        }
        let function =
            (module.id == ModuleId::KERNEL).then(|| self.kernel.function(offset)).flatten();
        vec![SourceFrame {
            function: function.unwrap_or_else(|| module.name()),
            file: None,
            line: None,
        }]
    }
}
