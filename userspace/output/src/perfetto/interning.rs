//! Gives each text and stack a number. What is new goes out in a packet with no time, before its first use.

use bprof_analysis::Run;
use rustc_hash::FxHashMap;

use super::proto::{self, Interned};

/// The tables of texts.
#[derive(Clone, Copy)]
pub(super) enum Table {
    Category,
    Name,
    AnnotationName,
    AnnotationText,
    Function,
    Path,
}

#[derive(Default)]
pub(super) struct Interner {
    /// What has been numbered since this was last taken.
    pub(super) new: Option<Box<Interned>>,
    texts: [FxHashMap<Box<str>, u64>; 6],
    mappings: FxHashMap<usize, u64>,
    /// By location and depth of inlining.
    frames: FxHashMap<(u32, usize), u64>,
    stacks: FxHashMap<u32, u64>,
}

impl Interner {
    pub(super) fn text(&mut self, table: Table, text: &str) -> u64 {
        let known = &mut self.texts[table as usize];
        if let Some(&id) = known.get(text) {
            return id;
        }
        let (id, new) = (known.len() as u64 + 1, self.new.get_or_insert_default());
        known.insert(text.into(), id);
        let entries = match table {
            Table::Category => &mut new.categories,
            Table::Name => &mut new.names,
            Table::AnnotationName => &mut new.annotation_names,
            Table::AnnotationText => &mut new.annotation_texts,
            Table::Function => &mut new.functions,
            Table::Path => &mut new.paths,
        };
        entries.push(proto::Text { id, text: text.into() });
        id
    }

    pub(super) fn stack(&mut self, run: &Run, stack: u32) -> u64 {
        if let Some(&id) = self.stacks.get(&stack) {
            return id;
        }
        let places = run.location_indices(Some(stack));
        let places = places.flat_map(|index| {
            (0..run.location(index).frames.len()).rev().map(move |depth| (index, depth))
        });
        let mut frames: Vec<_> = places.map(|place| self.frame(run, place)).collect();
        frames.reverse();
        let id = self.stacks.len() as u64 + 1;
        self.new.get_or_insert_default().callstacks.push(proto::Callstack { id, frames });
        *self.stacks.entry(stack).or_insert(id)
    }

    fn frame(&mut self, run: &Run, (index, depth): (u32, usize)) -> u64 {
        if let Some(&id) = self.frames.get(&(index, depth)) {
            return id;
        }
        let (id, location) = (self.frames.len() as u64 + 1, run.location(index));
        let function = self.text(Table::Function, &location.frames[depth].function);
        let frame = proto::Frame {
            id,
            function,
            mapping: self.mapping(run, location.module),
            offset: location.offset,
        };
        self.new.get_or_insert_default().frames.push(frame);
        *self.frames.entry((index, depth)).or_insert(id)
    }

    fn mapping(&mut self, run: &Run, module: usize) -> u64 {
        if let Some(&id) = self.mappings.get(&module) {
            return id;
        }
        let components =
            run.modules()[module].path.split('/').filter(|component| !component.is_empty());
        let (id, path) = (
            self.mappings.len() as u64 + 1,
            components.map(|component| self.text(Table::Path, component)).collect(),
        );
        self.new.get_or_insert_default().mappings.push(proto::Mapping { id, path });
        *self.mappings.entry(module).or_insert(id)
    }
}
