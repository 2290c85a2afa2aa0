//! A probe set: which functions of which libraries to trace. `docs/probes.md` describes the file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use bprof_binary::{Binary, Symbol, SymbolKind};
use serde::Deserialize;

use super::pattern::Patterns;
use super::value::{Items, Mistake, Reading, Values};
use crate::{Error, Invoker};

/// A name may stand for several files.
const BUILT_IN: [(&str, &str); 8] = [
    ("mpi", include_str!("../../../../probes/mpi.toml")),
    ("openmp", include_str!("../../../../probes/openmp.toml")),
    ("openmp", include_str!("../../../../probes/openmp-cray.toml")),
    ("gpu", include_str!("../../../../probes/hip.toml")),
    ("gpu", include_str!("../../../../probes/cuda.toml")),
    ("io", include_str!("../../../../probes/io.toml")),
    ("locks", include_str!("../../../../probes/locks.toml")),
    ("memory", include_str!("../../../../probes/memory.toml")),
];

/// Fifty times the largest built-in set.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The functions of one library, or family of libraries, to trace.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProbeSet {
    #[serde(default)]
    pub(super) name: String,
    /// File names, or paths. With neither these nor `exports`, it is every file but the dynamic loader.
    #[serde(default)]
    pub(super) libraries: Patterns,
    /// A file that exports any of these symbols is one of the libraries, whatever its name.
    #[serde(default)]
    pub(super) exports: Patterns,
    /// Whether the library may be linked into the executable.
    #[serde(default, rename = "static")]
    pub(super) may_be_static: bool,
    /// Taken off a symbol to give the function's name.
    #[serde(default)]
    pub(super) strip_prefix: String,
    #[serde(default)]
    pub(super) outermost_only: bool,
    /// Function names. All other names of the same code are excluded with them.
    #[serde(default)]
    pub(super) exclude: Patterns,
    /// The function that returns the name of a `named` handle.
    pub(crate) name_accessor: Option<String>,
    /// Whether a launched process waits for its probes when it loads the library. The default is yes.
    pause: Option<bool>,
    #[serde(default, rename = "define")]
    pub(super) defines: Vec<Define>,
    #[serde(rename = "function")]
    pub(super) functions: Vec<Functions>,
    /// For a user's own set, how to name it in a message. Only such a set is expected to match.
    #[serde(skip)]
    pub(super) origin: Option<String>,
}

/// Gives `$words` their meaning. For each word, the first definition that applies wins.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Define {
    /// It applies only to a library that defines or imports all these symbols, and none of the next.
    #[serde(default)]
    library_has: Patterns,
    #[serde(default)]
    library_lacks: Patterns,
    /// Whether such a library goes untraced in a process that has another library of the set.
    #[serde(default)]
    is_fallback: bool,
    /// It applies only to these functions, if any are given.
    #[serde(default)]
    functions: Patterns,
    words: BTreeMap<String, String>,
}

impl Define {
    /// The symbols that decide whether it applies to a library.
    pub(super) fn markers(&self) -> impl Iterator<Item = String> {
        self.library_has.texts().chain(self.library_lacks.texts())
    }

    fn applies_to_library(&self, has: &dyn Fn(&str) -> bool) -> bool {
        self.library_has.texts().all(|symbol| has(&symbol))
            && !self.library_lacks.texts().any(|symbol| has(&symbol))
    }
}

/// Functions that are given the address of a function to probe.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PassedTo {
    pub(super) symbols: Patterns,
    pub(super) argument: usize,
}

/// Functions that are traced alike. The first entry that matches a symbol applies.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Functions {
    #[serde(default)]
    pub(super) symbols: Patterns,
    /// In place of symbols: the functions that values of this kind point at.
    pub(super) found_as: Option<Found>,
    /// The calls in which those can be found before they run.
    #[serde(default)]
    pub(super) passed_to: Vec<PassedTo>,
    /// The libraries that call them only from the functions of `passed_to`, or from a thread's first.
    #[serde(default)]
    pub(super) called_directly_by: Patterns,
    /// What a process must show for them to get probes.
    pub(super) only_if: Option<Condition>,
    /// How their arguments lead to the asynchronous I/O that they submit or complete.
    pub(super) requests: Option<RequestSource>,
    #[serde(default)]
    pub(super) role: String,
    #[serde(default)]
    entry: Values,
    entry_items: Option<Items>,
    #[serde(default)]
    exit: Values,
    exit_items: Option<Items>,
}

/// The kinds of value that point at a function to probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Found {
    Region,
    Task,
}

/// Spares a process the probes on functions of the C library that it does not seem to call.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Condition {
    /// Another file imports the function.
    Imported,
    /// The same, unless probes attach in bulk, where one that is never hit costs next to nothing.
    ImportedOrCheap,
    /// Another file calls the function with one of these as its first argument.
    CalledWith(Vec<u64>),
}

/// The interfaces whose arguments `bpf/requests.h` knows.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RequestSource {
    Liburing,
    IoUringEnter,
    IoSubmit,
    IoGetevents,
    Syscall,
}

impl ProbeSet {
    /// The names of the built-in sets.
    pub fn built_in() -> impl Iterator<Item = &'static str> {
        BUILT_IN.chunk_by(|a, b| a.0 == b.0).map(|files| files[0].0)
    }

    /// The name of the built-in set that knows `binary` as one of its libraries by what it exports.
    pub(crate) fn runtime_of(binary: &Binary) -> Option<&'static str> {
        static SETS: LazyLock<Vec<ProbeSet>> = LazyLock::new(|| {
            let texts = BUILT_IN.iter().filter(|(_, text)| text.contains("\nexports ="));
            texts.filter_map(|(_, text)| toml::from_str(text).ok()).collect()
        });
        let symbols = binary.dynamic_symbols().ok()?;
        SETS.iter().find(|set| set.is_exported_by(&symbols)).map(ProbeSet::name)
    }

    /// The set that reads a GPU's own times, and the variable that makes the runtime ask for them.
    pub fn gpu_timing() -> Result<(Self, &'static str), Error> {
        let set = Self::parse("gpu-timing", include_str!("../../../../probes/hsa.toml"))?;
        Ok((set, "GPU_FORCE_QUEUE_PROFILING"))
    }

    /// The built-in sets of this name, or else the set in this file, which is read as the invoker.
    pub fn load(name: &str, invoker: &Invoker) -> Result<Vec<Self>, Error> {
        if Self::built_in().any(|known| known == name) {
            let files = BUILT_IN.iter().filter(|(known, _)| *known == name);
            return files.map(|(_, text)| Self::parse(name, text)).collect();
        }
        if !name.contains(['.', '/']) && !Path::new(name).is_file() {
            let known = Self::built_in().collect::<Vec<_>>().join(", ");
            return Err(Error::ProbeSet(format!(
                "there is no probe set `{name}`; choose from {known} and none, or give a TOML file"
            )));
        }
        let mut text = String::new();
        let read =
            invoker.access(|| File::open(name)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
        match read {
            Err(cause) => Err(Error::ProbeSet(format!(
                "cannot read the probe set {name}: {cause}; give a TOML file saved as UTF-8"
            ))),
            Ok(len) if len as u64 > MAX_FILE_BYTES => Err(Error::ProbeSet(format!(
                "the probe set {name} is over the limit of 1 MiB; use `*` in its names"
            ))),
            Ok(_) => Ok(vec![Self { origin: Some(name.into()), ..Self::parse(name, &text)? }]),
        }
    }

    /// The set for one `--function [LIB:]GLOB`.
    pub fn of_function(argument: &str) -> Self {
        // A colon that is one of two belongs to a C++ name.
        let colon =
            argument.replace("::", "..").find(':').filter(|&at| !argument[..at].ends_with("[abi"));
        let (library, glob) =
            colon.map_or(("", argument), |at| (&argument[..at], &argument[at + 1..]));
        let names = (!library.is_empty())
            .then(|| ["", ".so*", "-*.so*"].map(|ending| format!("{library}{ending}")));
        let symbols = Patterns::new([glob.trim().to_owned()]);
        Self {
            name: "function".into(),
            libraries: Patterns::new(names.into_iter().flatten()),
            functions: vec![Functions { symbols, ..Functions::default() }],
            origin: Some(format!("--function {argument}")),
            ..Self::default()
        }
    }

    /// Its name in a recording.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The names that it looks for, and where, for a person.
    pub fn describe(&self) -> String {
        let some = |names: Vec<String>| {
            format!(
                "{}{}",
                names[..names.len().min(3)].join(", "),
                if names.len() > 3 { ", …" } else { "" }
            )
        };
        let symbols =
            some(self.functions.iter().flat_map(|functions| functions.symbols.texts()).collect());
        format!(
            "{symbols} in {}",
            if !self.exports.is_empty() {
                format!("any library that exports {}", some(self.exports.texts().collect()))
            } else if self.libraries.is_empty() {
                "any file".into()
            } else {
                some(self.libraries.texts().collect())
            }
        )
    }

    pub(super) fn pauses(&self) -> bool {
        self.pause != Some(false)
    }

    /// Whether it is for every file.
    pub(super) fn names_no_library(&self) -> bool {
        self.libraries.is_empty() && self.exports.is_empty()
    }

    /// Whether a file with these dynamic symbols is one of its libraries by what it exports.
    pub(super) fn is_exported_by(&self, symbols: &[Symbol]) -> bool {
        let mut exports = symbols.iter().filter(|symbol| symbol.kind != SymbolKind::Import);
        !self.exports.is_empty() && exports.any(|symbol| self.exports.matches(&symbol.name))
    }

    /// Whether a library with the symbols that `has` accepts is traced only for want of another.
    pub(super) fn is_fallback(&self, has: &dyn Fn(&str) -> bool) -> bool {
        self.defines.iter().any(|define| define.is_fallback && define.applies_to_library(has))
    }

    /// Whether the set is to be looked for in the file at `path`, whatever that exports.
    pub(super) fn applies_to(&self, path: &Path, is_executable: bool) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        (is_executable && self.may_be_static)
            || (self.names_no_library() && !name.starts_with("ld-"))
            || self.libraries.matches(&name)
            || self.libraries.matches(&path.to_string_lossy())
    }

    /// What to read at the entry and at the exit of `function`, in a library with the symbols that `has` accepts.
    pub(super) fn readings(
        &self,
        functions: &Functions,
        function: &str,
        has: &dyn Fn(&str) -> bool,
    ) -> Result<[Reading; 2], Mistake> {
        let applies = |define: &&Define| {
            define.applies_to_library(has)
                && (define.functions.is_empty() || define.functions.matches(function))
        };
        let defines: Vec<_> = self.defines.iter().filter(applies).collect();
        let word = |word: &str| defines.iter().find_map(|define| define.words.get(word).cloned());
        let entry =
            Reading::compile(&functions.entry, functions.entry_items.as_ref(), false, &word)?;
        Ok([entry, Reading::compile(&functions.exit, functions.exit_items.as_ref(), true, &word)?])
    }

    fn parse(file: &str, text: &str) -> Result<Self, Error> {
        let at_line = |(start, problem): Mistake| {
            let line = 1 + text.bytes().take(start).filter(|&byte| byte == b'\n').count();
            Error::ProbeSet(format!(
                "{file}, line {line}: {problem}; docs/probes.md describes the format"
            ))
        };
        let mistake = |error: toml::de::Error| {
            (error.span().unwrap_or_default().start, error.message().trim().replace('\n', ", "))
        };
        let mut set: Self = toml::from_str(text).map_err(mistake).map_err(at_line)?;
        super::set_limits::check(text).map_err(at_line)?;
        if set
            .functions
            .iter()
            .any(|functions| functions.symbols.is_empty() && functions.found_as.is_none())
        {
            return Err(Error::ProbeSet(format!(
                "{file}: a [[function]] has no `symbols`; give the names of its functions"
            )));
        }
        for functions in &set.functions {
            for has_symbols in [false, true] {
                set.readings(functions, "", &|_| has_symbols).map_err(at_line)?;
            }
        }
        if set.name.is_empty() {
            set.name =
                Path::new(file).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        }
        Ok(set)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_single_colon_ends_the_library() {
        let parts = |argument| {
            let set = ProbeSet::of_function(argument);
            (set.libraries.texts().next(), set.functions[0].symbols.texts().next().unwrap())
        };
        assert_eq!(parts("libm:exp*"), (Some("libm".into()), "exp*".into()));
        assert_eq!(parts("ns::f"), (None, "ns::f".into()));
        assert_eq!(parts("app:ns::f"), (Some("app".into()), "ns::f".into()));
        assert_eq!(parts("f[abi:cxx11]"), (None, "f[abi:cxx11]".into()));
    }
}
