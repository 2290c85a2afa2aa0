//! Source lines, inlined calls and source names, from DWARF in any of the forms that it is shipped in.
//!
//! gimli parses it. What is built on that here has no recursion and a [budget](budget::Budget), and opens
//! no file by itself, since the files are other people's. Damage costs only the unit that has it.

mod budget;
mod entries;
mod lines;
mod links;
mod scopes;
mod sections;
mod split;
mod units;

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{AttributeValue, LittleEndian, UnitOffset};

use self::budget::Budget;
use self::entries::Entry;
use self::lines::LineTable;
pub use self::links::{DebugFiles, SupplementLink};
use self::split::SplitUnits;
use self::units::{Unit, Units};
use crate::{Address, Binary, LinkerName};

type Reader = gimli::EndianRcSlice<LittleEndian>;

const MAX_TEXT_BYTES: usize = 16 << 10;
/// Each unit that has an inline function may claim the one copy of it that the linker kept.
const MAX_CLAIMS: usize = 16;

/// Why some of a file's debug information is not used. Each completes "The debug information of FILE".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DebugProblem {
    /// It does not parse.
    #[error("is damaged")]
    Damaged,
    /// It would take too much memory.
    #[error("is over the limit of 512 MiB")]
    TooLarge,
    /// It would take too much time.
    #[error("is over the limit on its number of entries")]
    TooComplex,
    /// A file that it names cannot be used.
    #[error("needs {}, which is missing, unreadable to its user or from another build", .0.display())]
    Missing(PathBuf),
}

impl From<gimli::Error> for DebugProblem {
    fn from(_: gimli::Error) -> Self {
        Self::Damaged
    }
}

/// The debug information of one program or library.
pub struct DebugInfo {
    units: Units,
    /// The code of each unit in order of address, with the unit's index.
    claims: Vec<(Range<u64>, usize)>,
    lines: Vec<OnceCell<LineTable>>,
    split: SplitUnits,
    context: Rc<Context>,
}

/// A function that has code, as the debug information names it.
#[derive(Clone, Debug)]
pub struct DescribedFunction {
    /// Its entry point.
    pub address: Address,
    /// Its symbol, if the debug information has that.
    pub linker_name: Option<String>,
    /// Its name in the source, after the modules and classes around it, and in Fortran the procedures.
    pub source_name: String,
    /// Whether it is written in Fortran.
    pub is_fortran: bool,
}

/// A function at an address, or a call that was inlined there.
pub(crate) struct Scope<'a> {
    /// `None` for code that has lines and no function, as assembly has.
    entry: Option<Entry<'a>>,
    pub(crate) file: Option<Arc<str>>,
    /// The line being run, which in all but the innermost is the call site of the next.
    pub(crate) line: Option<u32>,
}

/// What the parts of one file's debug information share.
struct Context {
    budget: Budget,
    code: Vec<Range<u64>>,
    /// The first.
    problem: RefCell<Option<DebugProblem>>,
}

impl Context {
    /// Notes an error, so that the caller can go on without the result.
    fn check<T>(&self, result: Result<T, impl Into<DebugProblem>>) -> Option<T> {
        let note = |error: DebugProblem| {
            self.problem.borrow_mut().get_or_insert(error);
        };
        result.map_err(Into::into).map_err(note).ok()
    }

    /// A function that the linker has dropped keeps its description, with an address of 0 or -1.
    fn is_code(&self, address: u64) -> bool {
        let before = &self.code[..self.code.partition_point(|code| code.start <= address)];
        before.last().is_some_and(|code| code.contains(&address))
    }
}

impl DebugInfo {
    /// That of `binary`, if it or its separate debug file has any.
    pub fn load(
        binary: &Binary,
        files: Option<Box<dyn DebugFiles>>,
    ) -> Result<Option<Self>, DebugProblem> {
        let separate = files.as_ref().and_then(|files| files.separate());
        let file = separate.map_or(binary, AsRef::as_ref);
        if !file.has_debug_info() {
            return Ok(None);
        }
        let (budget, problem) = Default::default();
        let context = Rc::new(Context { budget, code: binary.code_ranges(), problem });
        let mut dwarf = sections::ordinary(file, &context.budget)?;
        let shared = SupplementLink::of(file).and_then(|link| {
            let shared = files.as_ref().and_then(|files| files.supplement(&link));
            let shared = context.check(shared.ok_or(DebugProblem::Missing(link.path)))?;
            context.check(sections::ordinary(&shared, &context.budget))
        });
        dwarf.sup = shared.map(Arc::from);
        let shared = dwarf.sup.clone().map(|shared| Units::parse(shared, None, &context));
        let units = Units::parse(dwarf.into(), shared, &context);
        let (count, mut claims) = (units.parsed.len(), Vec::new());
        context.check((0..count).try_for_each(|index| {
            let unit = units.get(index);
            unit.for_each_range(unit.parsed().unit_ranges(), |range| claims.push((range, index)))
        }));
        claims.sort_unstable_by_key(|(range, index)| (range.start, *index));
        let lines = std::iter::repeat_with(OnceCell::new).take(count).collect();
        Ok(Some(Self { units, claims, lines, split: SplitUnits::new(files, count), context }))
    }

    /// The first problem that has been met so far. Most of a file is read only when it is needed.
    pub fn problem(&self) -> Option<DebugProblem> {
        self.context.problem.borrow().clone()
    }

    /// Every function that has code.
    pub fn functions(&self) -> Vec<DescribedFunction> {
        let mut functions = Vec::new();
        for unit in (0..self.lines.len()).map(|index| self.with_functions(index)) {
            for &(offset, address) in &unit.scopes().entry_points {
                let Some(entry) = Entry::read(unit, offset) else { continue };
                // gfortran inlines the main program into the `main` that it makes up.
                let may_hold_program = entry.source_name(false).is_some_and(|name| name == "main");
                let inlined = unit.scopes().inlined_into(offset).take_while(|_| may_hold_program);
                let program =
                    inlined.filter_map(|call| Entry::read(unit, call)).find(Entry::is_main_program);
                for entry in program.into_iter().chain([entry]) {
                    let is_fortran = entry.is_fortran();
                    let Some(source_name) = entry.source_name(is_fortran) else { continue };
                    let linker_name = entry.linker_name();
                    let bytes = source_name.len() + linker_name.as_ref().map_or(0, String::len);
                    if self.context.check(self.context.budget.step(bytes)).is_none() {
                        return functions;
                    }
                    let address = Address(address);
                    functions.push(DescribedFunction {
                        address,
                        linker_name,
                        source_name,
                        is_fortran,
                    });
                }
            }
        }
        functions
    }

    /// The function that was compiled, and then each call that was inlined at `address`.
    pub(crate) fn scopes(&self, address: Address) -> Vec<Scope<'_>> {
        let Some((index, offsets)) = self.locate(address) else { return Vec::new() };
        // The line table of a split unit stays in the program.
        let (with_lines, unit) = (self.units.get(index), self.with_functions(index));
        let lines = self.lines[index].get_or_init(|| LineTable::read(with_lines));
        let scope = |entry, file: Option<u64>, line: Option<u32>| Scope {
            entry,
            file: file.and_then(|file| lines.file(with_lines, file)),
            line: line.filter(|&line| line != 0),
        };
        let mut entries = offsets.into_iter().map_while(|offset| Entry::read(unit, offset));
        let (mut caller, mut scopes) = (entries.next(), Vec::new());
        for call in entries {
            let file = match call.attribute(gimli::DW_AT_call_file) {
                Some(AttributeValue::FileIndex(file)) => Some(file),
                _ => None,
            };
            let line = call.attribute(gimli::DW_AT_call_line).and_then(|line| line.udata_value());
            scopes.push(scope(caller.replace(call), file, line.map(|line| line as u32)));
        }
        let (file, line) = lines.at(address.0).unzip();
        scopes.push(scope(caller, file.map(u64::from), line));
        scopes
    }

    /// The compiler and the options that built the code at `address`.
    pub(crate) fn producer(&self, address: Address) -> Option<String> {
        let unit = self.with_functions(self.locate(address)?.0);
        Some(text_of(&unit.parsed().attr_string(unit.attribute(gimli::DW_AT_producer)?).ok()?))
    }

    /// The index of the unit that has `address`, and the entries of its scopes there.
    fn locate(&self, Address(address): Address) -> Option<(usize, Vec<UnitOffset>)> {
        let after = self.claims.partition_point(|(range, _)| range.start <= address);
        let claims = self.claims[..after].iter().rev().take(MAX_CLAIMS);
        let mut found = claims
            .filter(|(range, _)| range.contains(&address))
            .map(|&(_, index)| (index, self.with_functions(index).scopes().at(address)));
        found.clone().find(|(_, scopes)| !scopes.is_empty()).or_else(|| found.next())
    }

    /// The unit with this index, or the one in another file that it stands for.
    fn with_functions(&self, index: usize) -> Unit<'_> {
        let unit = self.units.get(index);
        self.split.get(index, unit, &self.context).unwrap_or(unit)
    }
}

impl Scope<'_> {
    /// Its symbol, or its name in the source where there is none or that says nothing.
    pub(crate) fn name(&self) -> Option<String> {
        let entry = self.entry.as_ref()?;
        let is_telling = |name: &String| !LinkerName::parse(name, false).is_fortran_main();
        entry.linker_name().filter(is_telling).or_else(|| entry.source_name(false))
    }
}

fn text_of(bytes: &Reader) -> String {
    String::from_utf8_lossy(bytes.bytes().get(..MAX_TEXT_BYTES).unwrap_or(bytes.bytes()))
        .into_owned()
}
