//! The functions of one file, and the names by which a probe set may ask for them.

mod forms;
mod query;
mod suggestions;

use bprof_binary::{Address, Binary, DebugInfo, LinkerName, Part, Symbol, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};

use self::forms::Forms;
use self::query::{Hit, Query, hint};
pub(super) use self::suggestions::nothing_matches;
use super::set::ProbeSet;
use crate::files::Module;

/// How the symbols of the Fortran runtimes of GCC, Flang and Intel begin.
const FORTRAN_RUNTIMES: [&str; 3] = ["_gfortran_", "_FortranA", "for_set_reentrancy"];

/// What a file defines.
pub(super) struct Definitions<'a> {
    module: &'a Module,
    pub(super) symbols: Vec<Symbol>,
    /// The names in the source of the Fortran procedure at an address. Its symbol may say nothing of them.
    fortran_names: FxHashMap<Address, Vec<String>>,
    is_go: bool,
}

/// A function that a set asks for.
pub(super) struct Asked {
    /// The index of the first entry that matches, and of the pattern within it.
    pub(super) rank: (usize, usize),
    pub(super) symbol: Symbol,
    /// What its calls are listed as, once that is demangled.
    pub(super) name: String,
}

/// One name of a function.
struct Candidate<'a> {
    symbol: &'a Symbol,
    name: &'a str,
    forms: Forms,
}

impl<'a> Definitions<'a> {
    /// The built-in sets ask only for symbols of the file itself. One of the user's may use any name that a
    /// view shows.
    pub(super) fn read(module: &'a Module, binary: &Binary, is_for_user: bool) -> Self {
        let (symbols, is_go) = (binary.symbols().unwrap_or_default(), binary.is_go());
        let mut definitions = Self { module, symbols, fortran_names: FxHashMap::default(), is_go };
        if is_for_user {
            definitions.add_debug_names(binary);
        }
        definitions.symbols.retain(|symbol| symbol.kind != SymbolKind::Import);
        definitions
    }

    /// Those that `set` asks for. A function may be there under several names.
    pub(super) fn asked_by(&self, set: &ProbeSet) -> Vec<Asked> {
        let rank = |names: &[&str]| {
            set.functions.iter().enumerate().find_map(|(entry, functions)| {
                Some((
                    entry,
                    names.iter().filter_map(|name| functions.symbols.position(name)).min()?,
                ))
            })
        };
        let asked = |rank, symbol: &Symbol, name: &str| Asked {
            rank,
            symbol: symbol.clone(),
            name: name.into(),
        };
        if set.origin.is_none() {
            let whole = self.functions().filter(|(_, name)| name.part() == Part::Whole);
            return whole
                .filter_map(|(it, name)| Some(asked(rank(&[name.source])?, it, name.source)))
                .collect();
        }
        let patterns: Vec<_> = set.functions.iter().flat_map(|it| it.symbols.texts()).collect();
        let only = patterns.first().filter(|_| patterns.len() == 1);
        let candidates = self.candidates(only.and_then(|pattern| hint(pattern)));
        // A set from a file may read arguments, which would be others in a method or a Fortran binding.
        let Some(pattern) = only.filter(|_| set.name == "function") else {
            let functions = candidates.filter(|it| !it.forms.is_piece);
            return functions
                .filter_map(|it| Some(asked(rank(&it.forms.whole())?, it.symbol, it.name)))
                .collect();
        };
        let query = Query::new(pattern);
        let hits: Vec<_> = candidates
            .filter_map(|it| Some((query.test(&it.forms)?, it.symbol, it.name)))
            .collect();
        // The `*` in `operator*` or `copy(double*)` is no wildcard.
        let has_literal = hits.iter().any(|(hit, ..)| *hit == Hit::Literal);
        let hits = hits.into_iter().filter(|(hit, ..)| !has_literal || *hit == Hit::Literal);
        let named = hits.map(|(_, symbol, name)| {
            // A copy for one kind of CPU, or an OpenMP body, keeps its suffix if that was asked for.
            let linker_name = LinkerName::parse(&symbol.name, self.is_go);
            let unmarked = linker_name.unmarked();
            let suffix = &unmarked[linker_name.source.len()..];
            let keeps_suffix = linker_name.part() == Part::Outlined
                || (!suffix.is_empty() && pattern.contains(suffix));
            asked((0, 0), symbol, if keeps_suffix { &unmarked } else { name })
        });
        named.chain(self.nameless(pattern).map(|symbol| asked((0, 0), &symbol, pattern))).collect()
    }

    fn functions(&self) -> impl Iterator<Item = (&Symbol, LinkerName<'_>)> {
        let code = self.symbols.iter().filter(|symbol| symbol.kind.is_code());
        code.map(|symbol| (symbol, LinkerName::parse(&symbol.name, self.is_go)))
    }

    /// The names that have `hint` in them, which saves demangling the others.
    fn candidates(&self, hint: Option<String>) -> impl Iterator<Item = Candidate<'_>> {
        let hints = hint.map(|hint| [hint.to_lowercase(), hint]);
        let may_match = move |name: &str| {
            hints.as_ref().is_none_or(|hints| hints.iter().any(|hint| name.contains(hint)))
        };
        let whole = self.functions().filter(|(_, name)| name.part() == Part::Whole);
        let whole: FxHashSet<_> = whole.map(|(_, name)| name.source).collect();
        let called = self.functions().filter(|(_, name)| name.part() != Part::Uncalled);
        called.flat_map(move |(symbol, name)| {
            // A remainder is entered from the function, which counts the call, unless all of that was inlined.
            let is_piece = name.part() == Part::Outlined
                || (name.part() == Part::Remainder && whole.contains(name.source));
            let in_source = self.fortran_names.get(&symbol.address).filter(|_| !is_piece);
            let in_source = in_source.into_iter().flatten().filter(|it| may_match(it)).map(|it| {
                let is_program = name.is_fortran_main() || name.source == "main";
                Candidate {
                    symbol,
                    name: if is_program { it } else { name.source },
                    forms: Forms::of_fortran(it),
                }
            });
            let own = may_match(&symbol.name).then(|| {
                let forms = Forms::of_symbol(&symbol.name, self.is_go, is_piece);
                Candidate { symbol, name: name.source, forms }
            });
            own.into_iter().chain(in_source).collect::<Vec<_>>()
        })
    }

    /// Debug information is slow to read, and adds names only to Fortran and where symbols were discarded.
    fn add_debug_names(&mut self, binary: &Binary) {
        let files = self.module.debug_files();
        let separate = files.as_ref().and_then(|files| files.separate()?.symbols().ok());
        self.symbols.extend(separate.unwrap_or_default());
        let is_fortran = |Symbol { name, .. }: &Symbol| {
            name.contains("_MOD_")
                || name.starts_with("_Q")
                || FORTRAN_RUNTIMES.iter().any(|it| name.starts_with(it))
        };
        if self.functions().any(|(symbol, _)| symbol.is_local)
            && !self.symbols.iter().any(is_fortran)
        {
            return;
        }
        let Ok(Some(debug_info)) = DebugInfo::load(binary, files) else { return };
        let mut named: FxHashSet<_> = self.functions().map(|(symbol, _)| symbol.address).collect();
        for function in debug_info.functions() {
            if named.insert(function.address) {
                let name = function.linker_name.unwrap_or_else(|| function.source_name.clone());
                self.symbols.push(local_function(name, function.address));
            }
            if function.is_fortran {
                self.fortran_names.entry(function.address).or_default().push(function.source_name);
            }
        }
    }

    /// The function that a view calls `name`, if that is `module+0xstart`.
    fn nameless(&self, name: &str) -> Option<Symbol> {
        let digits = name.strip_prefix(&self.module.name())?.strip_prefix("+0x")?;
        let address = Address(u64::from_str_radix(digits, 16).ok()?);
        let (offset, table) =
            (self.module.binary.as_ref()?.offset_of(address)?, self.module.table());
        let is_entry =
            table.function_at(address)?.start == address && table.rule_at(offset).is_frameless();
        is_entry.then(|| local_function(name.into(), address))
    }
}

fn local_function(name: String, address: Address) -> Symbol {
    Symbol { name, address, size: 0, kind: SymbolKind::Function, is_local: true }
}
