//! What is known of a function as a whole: its loops with their source lines, and how it was compiled.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::symbolize::Place;
use crate::x86::{Loop, Nests, Text};
use crate::{Address, FileOffset, Symbolizer};

/// A loop belongs to an inlined function if that has this share of its instructions.
const INLINED_SHARE: f64 = 0.9;

/// A function that was compiled.
#[derive(Debug)]
pub struct Routine {
    /// Its entry point.
    pub start: FileOffset,
    /// The compiler and its options.
    pub producer: Option<String>,
    /// Its loops in pre-order, and where each is in the source.
    pub loops: Vec<(Loop, Option<Lines>)>,
}

/// Some lines of a source file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lines {
    /// The file.
    pub file: Arc<str>,
    /// The first.
    pub first: u32,
    /// The last.
    pub last: u32,
}

/// Where an instruction is.
#[derive(Debug)]
pub struct Position {
    /// The entry point of its function.
    pub start: Address,
    /// The index of the innermost loop around it.
    pub innermost: Option<usize>,
    /// Its function, the first time that this is met.
    pub new: Option<Routine>,
}

/// Analyses the functions of one file as they are asked for, each once.
pub struct Routines {
    text: Text,
    /// For the start of each function or `.cold` part, that of its function.
    starts: FxHashMap<Address, Address>,
    nests: FxHashMap<Address, Nests>,
}

impl Routines {
    /// Those of the file that `symbolizer` names.
    pub fn new(symbolizer: &Symbolizer) -> Self {
        let (starts, nests) = Default::default();
        Self { text: Text::new(symbolizer.binary.clone(), symbolizer.table.clone()), starts, nests }
    }

    /// The position of the instruction at `offset`, if it is in a function with unwind information.
    pub fn locate(&mut self, symbolizer: &Symbolizer, offset: FileOffset) -> Option<Position> {
        let address = symbolizer.binary.address_of(offset)?;
        let (part, mut new) = (symbolizer.table.function_at(address)?.start, None);
        if !self.starts.contains_key(&part) {
            let function = self.text.whole_function(part);
            let start = function.as_ref().map_or(part, |function| function.start());
            self.starts.insert(part, start);
            if !self.nests.contains_key(&start) {
                let mut nests =
                    function.map(|function| self.text.nests(&function)).unwrap_or_default();
                new = self.describe(symbolizer, start, std::mem::take(&mut nests.loops));
                self.nests.insert(start, nests);
            }
        }
        let start = self.starts[&part];
        Some(Position { start, innermost: self.nests[&start].loop_at(address), new })
    }

    fn describe(
        &self,
        symbolizer: &Symbolizer,
        start: Address,
        loops: Vec<Loop>,
    ) -> Option<Routine> {
        let has_lines = !symbolizer.places(start).is_empty();
        let mut places = FxHashMap::default();
        let with_lines = |each: Loop| {
            for &address in each.statements.iter().chain([&each.latch]).filter(|_| has_lines) {
                places.entry(address).or_insert_with(|| symbolizer.places(address));
            }
            let lines = lines_of(&each, &places);
            (each, lines)
        };
        Some(Routine {
            start: self.text.offset_of(start)?,
            producer: symbolizer.producer(start),
            loops: loops.into_iter().map(with_lines).collect(),
        })
    }
}

/// The loop is written in the innermost function that holds its closing jump and nearly all else. Code that
/// was inlined into it counts as the line of its call.
fn lines_of(each: &Loop, places: &FxHashMap<Address, Vec<Place>>) -> Option<Lines> {
    let all: Vec<_> = each
        .statements
        .iter()
        .filter_map(|address| places.get(address))
        .filter(|stack| !stack.is_empty())
        .collect();
    let latch =
        places.get(&each.latch).filter(|stack| !stack.is_empty()).or(all.last().copied())?;
    let at_depth = |depth: usize| {
        let inside = all.iter().filter(move |stack| stack.get(..depth) == Some(&latch[..depth]));
        inside.filter_map(move |stack| stack.get(depth))
    };
    let depth = (1..latch.len())
        .rev()
        .find(|&depth| at_depth(depth).count() as f64 >= INLINED_SHARE * all.len() as f64)
        .unwrap_or(0);
    let (file, line) = latch[depth].clone();
    let lines =
        at_depth(depth).filter(|(other, _)| *other == file).map(|&(_, line)| line).chain([line]);
    Some(Lines { first: lines.clone().min()?, last: lines.max()?, file })
}
