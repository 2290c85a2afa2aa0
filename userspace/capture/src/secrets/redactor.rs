//! The last step of every chunk before it is written or shown, whichever thread made its records.

use bprof_recording::{Chunk, NoticeKind, Process};

use super::variables::Kept;
use super::{KnownSecrets, REDACTED, redact_arguments, text};
use crate::{Options, Selection, proc};

pub(crate) struct Redactor {
    is_on: bool,
    kept: Kept,
    known: KnownSecrets,
}

impl Redactor {
    /// It knows the secrets of the user and of the processes that the user named, and no others.
    /// Any process of a node could otherwise choose what is hidden in everyone's records.
    pub(crate) fn new(options: &Options, selection: &Selection<'_>) -> Self {
        let mut known = options.secrets.clone();
        if let Selection::Running(pids) = selection {
            for &pid in *pids {
                known.add(KnownSecrets::of_entries(&proc::strings(pid, "environ")));
            }
        }
        Self { is_on: options.redact, kept: Kept::new(&options.settings), known }
    }

    pub(crate) fn redact(&self, mut chunk: Chunk) -> Chunk {
        if !self.is_on {
            return chunk;
        }
        if let Some(header) = &mut chunk.header {
            header.command = redact_arguments(&header.command);
            header.command.iter_mut().for_each(|argument| self.known.hide_in(argument));
            self.text(&mut header.label);
            header.settings.iter_mut().for_each(|setting| self.text(&mut setting.value));
        }
        chunk.processes.iter_mut().for_each(|process| self.process(process));
        chunk.threads.iter_mut().for_each(|thread| self.name(&mut thread.name));
        chunk.modules.iter_mut().for_each(|module| self.path(&mut module.path));
        chunk.maps.iter_mut().for_each(|map| self.path(&mut map.path));
        for text in chunk.tickets.iter_mut().filter_map(|ticket| ticket.path.as_mut()) {
            if text.starts_with('/') { self.path(text) } else { self.name(text) }
        }
        // Among the names of functions are the paths of sources, and `MODULE+0xOFFSET`.
        for name in &mut chunk.strings {
            if name.contains('/') || name.contains("+0x") {
                self.path(name);
            }
        }
        // The text of any other kind is a name that the analysis looks up.
        for notice in &mut chunk.notices {
            if matches!(notice.kind(), NoticeKind::Sampling | NoticeKind::Tracing) {
                self.paths_in_sentence(&mut notice.text);
            }
        }
        chunk
    }

    /// Its command line and variables were searched for secrets when it was described.
    fn process(&self, process: &mut Process) {
        self.name(&mut process.name);
        let entries = process.environment.iter().filter_map(|entry| entry.split_once('='));
        let entries = entries.map(|(name, value)| {
            format!("{}={}", text::redact(name), if self.kept.has(name) { value } else { REDACTED })
        });
        process.environment = entries.collect();
        self.known.hide_in_process(process);
    }

    fn text(&self, text: &mut String) {
        self.known.hide_in(text);
        *text = text::redact(text);
    }

    fn name(&self, name: &mut String) {
        self.known.hide_in(name);
        *name = text::redact_name(name);
    }

    fn path(&self, path: &mut String) {
        self.known.hide_in(path);
        *path = text::redact_path(path);
    }

    /// Our own words are left as they are, though one may be `key` or `token`.
    fn paths_in_sentence(&self, sentence: &mut String) {
        self.known.hide_in(sentence);
        *sentence = sentence.split(' ').map(text::redact_path).collect::<Vec<_>>().join(" ");
    }
}
