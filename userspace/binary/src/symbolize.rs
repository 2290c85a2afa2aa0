//! Addresses to function names, source lines and inlined frames.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{self as blaze, CodeInfo, Input, Sym};
use rustc_hash::FxHashMap;

use crate::sanitized::Sanitized;
use crate::unwind::UnwindTable;
use crate::{Address, Binary, FileOffset, SymbolKind, demangle, x86};

/// One function on the stack. An address yields several where the compiler inlined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFrame {
    /// The demangled name.
    pub function: String,
    /// The source file of `line`.
    pub file: Option<String>,
    /// The line being run, which in all but the innermost frame is the call site of the next.
    pub line: Option<u32>,
}

impl SourceFrame {
    fn new(function: String, code: Option<&CodeInfo<'_>>) -> Self {
        let file = code.map(|code| code.to_path().to_string_lossy().into_owned());
        Self { function, file, line: code.and_then(|code| code.line).filter(|&line| line != 0) }
    }
}

/// A source file and a line.
pub(crate) type Place = (Arc<str>, u32);

/// Names the code of one file.
pub struct Symbolizer {
    name: String,
    pub(crate) binary: Arc<Binary>,
    pub(crate) debug: Option<Binary>,
    pub(crate) table: Arc<UnwindTable>,
    /// That of the debug file first.
    files: Vec<Sanitized>,
    blaze: blaze::Symbolizer,
    bound_slots: OnceCell<FxHashMap<u64, String>>,
    indirect: OnceCell<FxHashMap<Address, String>>,
}

impl Symbolizer {
    /// `name` labels code that has no symbol. `debug` is the separate debug file: the caller finds
    /// it, since only the caller knows whose permissions and which mount namespace apply.
    pub fn new(
        name: String,
        binary: Arc<Binary>,
        debug: Option<Binary>,
        table: Arc<UnwindTable>,
        wants_lines: bool,
    ) -> Self {
        let files = debug
            .iter()
            .chain([&*binary])
            .filter_map(|file| Sanitized::of(file, wants_lines).ok())
            .collect();
        let (bound_slots, indirect) = Default::default();
        Self { name, binary, debug, table, files, blaze: blaze_symbolizer(), bound_slots, indirect }
    }

    /// Whether it has debug information that was not wanted, is damaged, or is too large.
    pub fn skips_lines(&self) -> bool {
        self.debug.as_ref().unwrap_or(&self.binary).has_section(".debug_info")
            && !self.files.iter().any(|file| file.has_lines)
    }

    /// The frames at `offset`: the function that was compiled first, then each one inlined into it.
    pub fn frames(&self, offset: FileOffset) -> Vec<SourceFrame> {
        let address = self.binary.address_of(offset).unwrap_or(Address(offset.0));
        let start = self.table.function_at(address).map_or(address, |range| range.start);
        let symbol = self
            .files
            .iter()
            .filter_map(|file| self.lookup(file, address))
            // A symbol with no size would otherwise claim all the nameless code that follows it.
            .find(|symbol| symbol.size.is_some() || symbol.addr == 0 || symbol.addr >= start.0);
        let Some(symbol) = symbol else {
            let name = self.stub(address).or_else(|| self.implemented_at(start));
            let name = name.unwrap_or_else(|| format!("{}+{:#x}", self.name, start.0));
            return vec![SourceFrame::new(name, None)];
        };
        let inlined = symbol.inlined.iter().map(|frame| (&frame.name, frame.code_info.as_ref()));
        std::iter::once((&symbol.name, symbol.code_info.as_deref()))
            .chain(inlined)
            .map(|(name, code)| SourceFrame::new(demangle(whole_function(name)).into(), code))
            .collect()
    }

    /// The lines of [`Self::frames`], as far as they are known.
    pub(crate) fn places(&self, address: Address) -> Vec<Place> {
        let Some(symbol) = self.files.first().and_then(|file| self.lookup(file, address)) else {
            return Vec::new();
        };
        let lines = std::iter::once(symbol.code_info.as_deref())
            .chain(symbol.inlined.iter().map(|frame| frame.code_info.as_ref()));
        lines
            .map_while(|code| {
                Some((
                    code?.to_path().to_string_lossy().into(),
                    code?.line.filter(|&line| line != 0)?,
                ))
            })
            .collect()
    }

    fn lookup(&self, file: &Sanitized, address: Address) -> Option<Sym<'_>> {
        let source = Source::Elf(Elf { debug_syms: file.has_lines, ..Elf::new(file.path()) });
        // A file that makes it panic costs only its own names.
        let found = catch_unwind(AssertUnwindSafe(|| {
            self.blaze.symbolize_single(&source, Input::VirtOffset(address.0))
        }));
        found.ok()?.ok()?.into_sym().filter(|symbol| !symbol.name.is_empty())
    }

    /// In a stripped C library, only its resolver says that some code is one version of `memcpy`.
    fn implemented_at(&self, start: Address) -> Option<String> {
        let names = self.indirect.get_or_init(|| {
            let mut resolvers = self.binary.dynamic_symbols().unwrap_or_default();
            resolvers.retain(|symbol| symbol.kind == SymbolKind::Resolver);
            // Of several aliases the last wins, so the plainest goes there.
            let plainness = |name: &str| (!name.starts_with('_'), name.starts_with(['m', 's']));
            resolvers.sort_by(|a, b| {
                plainness(&a.name).cmp(&plainness(&b.name)).then(b.name.cmp(&a.name))
            });
            let named = resolvers.iter().flat_map(|resolver| {
                x86::implementations(&self.binary, resolver)
                    .into_iter()
                    .map(|code| (code, resolver.name.clone()))
            });
            named.collect()
        });
        names.get(&start).map(|name| demangle(name).into_owned())
    }

    fn stub(&self, address: Address) -> Option<String> {
        let slot = x86::plt_slot(&self.binary, address)?;
        let slots = self.bound_slots.get_or_init(|| self.binary.bound_slots().unwrap_or_default());
        Some(format!("{}@plt", demangle(slots.get(&slot)?)))
    }
}

/// Drops a symbol version, and the suffix of the part that the compiler moved out of the way.
pub fn whole_function(name: &str) -> &str {
    let name = name.split('@').next().unwrap_or(name);
    name.split(".cold").next().unwrap_or(name)
}

fn blaze_symbolizer() -> blaze::Symbolizer {
    blaze::Symbolizer::builder()
        .enable_auto_reload(false)
        .enable_demangling(false)
        .set_debug_dirs(Some::<[&str; 0]>([]))
        .build()
}
