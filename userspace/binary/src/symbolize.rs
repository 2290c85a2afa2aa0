//! Addresses to function names, source lines and inlined frames.

use std::cell::OnceCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::dwarf::Scope;
use crate::symbols::{SymbolsByAddress, obscurity};
use crate::unwind::UnwindTable;
use crate::{
    Address, Binary, DebugFiles, DebugInfo, DebugProblem, FileOffset, LinkerName, SymbolKind,
    demangle, x86,
};

/// One function on the stack. An address yields several where the compiler inlined.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFrame {
    /// The demangled name.
    pub function: String,
    /// The name that was demangled, if it differs.
    pub linker_name: Option<String>,
    /// The source file of `line`.
    pub file: Option<Arc<str>>,
    /// The line being run, which in all but the innermost frame is the call site of the next.
    pub line: Option<u32>,
}

/// A source file and a line.
pub(crate) type Place = (Arc<str>, u32);

/// Names the code of one file.
pub struct Symbolizer {
    name: String,
    pub(crate) binary: Arc<Binary>,
    pub(crate) table: Arc<UnwindTable>,
    is_go: bool,
    symbols: SymbolsByAddress,
    debug_info: Result<Option<DebugInfo>, DebugProblem>,
    bound_slots: OnceCell<FxHashMap<u64, String>>,
    indirect: OnceCell<FxHashMap<Address, String>>,
}

impl Symbolizer {
    /// `name` labels code that has no symbol. Without `debug_files`, only the file itself is read.
    pub fn new(
        name: String,
        binary: Arc<Binary>,
        debug_files: Option<Box<dyn DebugFiles>>,
        table: Arc<UnwindTable>,
        wants_lines: bool,
    ) -> Self {
        let separate = debug_files.as_ref().and_then(|files| files.separate());
        let symbols = SymbolsByAddress::read(&binary, separate);
        let debug_info = if wants_lines { DebugInfo::load(&binary, debug_files) } else { Ok(None) };
        let (is_go, (bound_slots, indirect)) = (binary.is_go(), Default::default());
        Self { name, binary, table, is_go, symbols, debug_info, bound_slots, indirect }
    }

    /// Why some of the frames so far may lack their lines or inlined calls.
    pub fn problem(&self) -> Option<DebugProblem> {
        self.debug_info.as_ref().err().cloned().or_else(|| self.debug_info()?.problem())
    }

    /// The frames at `offset`: the function that was compiled first, then each one inlined into it.
    pub fn frames(&self, offset: FileOffset) -> Vec<SourceFrame> {
        let address = self.binary.address_of(offset).unwrap_or(Address(offset.0));
        let scopes = self.scopes(address);
        let compiled = self.frame(&self.compiled_function(address, scopes.first()), scopes.first());
        // The frame before one that has no name is at the line of that call, and so still right.
        let inlined =
            scopes.iter().skip(1).map_while(|scope| Some(self.frame(&scope.name()?, Some(scope))));
        std::iter::once(compiled).chain(inlined).collect()
    }

    /// The lines of [`Self::frames`], as far as they are known.
    pub(crate) fn places(&self, address: Address) -> Vec<Place> {
        self.scopes(address).into_iter().map_while(|scope| scope.file.zip(scope.line)).collect()
    }

    /// The compiler and the options that built the code at `address`.
    pub(crate) fn producer(&self, address: Address) -> Option<String> {
        self.debug_info()?.producer(address)
    }

    fn debug_info(&self) -> Option<&DebugInfo> {
        self.debug_info.as_ref().ok()?.as_ref()
    }

    fn scopes(&self, address: Address) -> Vec<Scope<'_>> {
        self.debug_info().map(|info| info.scopes(address)).unwrap_or_default()
    }

    /// The symbol comes first. Debug information has a library's inner name, such as `__GI___libc_free`,
    /// and for a function that is private to its file it may lack the parameters.
    fn compiled_function(&self, address: Address, scope: Option<&Scope<'_>>) -> String {
        let start = self.table.function_at(address).map_or(address, |range| range.start);
        let described = || scope?.name();
        match self.symbols.at(address, start).map(|symbol| symbol.name) {
            Some(name) if LinkerName::parse(&name, self.is_go).is_fortran_main() => {
                described().unwrap_or(name)
            }
            Some(name) => name,
            None => described()
                .or_else(|| self.stub(address))
                .or_else(|| self.implemented_at(start))
                .unwrap_or_else(|| format!("{}+{:#x}", self.name, start.0)),
        }
    }

    fn frame(&self, name: &str, scope: Option<&Scope<'_>>) -> SourceFrame {
        // A dot in a name that is no symbol is part of it.
        let is_symbol = !name.contains([':', '+', '@', '<']);
        let name =
            if is_symbol { LinkerName::parse(name, self.is_go).unmarked() } else { name.into() };
        let function = demangle(&name).into_owned();
        SourceFrame {
            linker_name: (name != function).then_some(name),
            function,
            file: scope.and_then(|scope| scope.file.clone()),
            line: scope.and_then(|scope| scope.line),
        }
    }

    /// In a stripped C library, only its resolver says that some code is one version of `memcpy`.
    fn implemented_at(&self, start: Address) -> Option<String> {
        let names = self.indirect.get_or_init(|| {
            let mut resolvers = self.binary.dynamic_symbols().unwrap_or_default();
            resolvers.retain(|symbol| symbol.kind == SymbolKind::Resolver);
            resolvers.sort_by_cached_key(obscurity);
            let mut names = FxHashMap::default();
            for resolver in &resolvers {
                // glibc's `exp` checks for errors around the code that it exports as `__exp_finite`.
                let wrapper =
                    resolver.name.strip_prefix("__").and_then(|it| it.strip_suffix("_finite"));
                for code in x86::implementations(&self.binary, resolver) {
                    names
                        .entry(code)
                        .or_insert_with(|| wrapper.unwrap_or(&resolver.name).to_owned());
                }
            }
            names
        });
        names.get(&start).cloned()
    }

    fn stub(&self, address: Address) -> Option<String> {
        let slot = x86::plt_slot(&self.binary, address)?;
        let slots = self.bound_slots.get_or_init(|| self.binary.bound_slots().unwrap_or_default());
        Some(format!("{}@plt", demangle(slots.get(&slot)?)))
    }
}
