//! A probe set: which functions of which libraries to trace. `docs/probes.md` describes the file.

use serde::Deserialize;

use super::pattern::Patterns;
use crate::Error;

const BUILT_IN: [(&str, &str); 1] = [("mpi", include_str!("../../../../probes/mpi.toml"))];

/// The functions of one library, or family of libraries, to trace.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProbeSet {
    pub(super) name: String,
    /// File names.
    pub(super) libraries: Patterns,
    /// Whether the library may be linked into the executable.
    #[serde(default, rename = "static")]
    pub(super) may_be_static: bool,
    /// Taken off a symbol to give the function's name.
    #[serde(default)]
    pub(super) strip_prefix: String,
    #[serde(default)]
    pub(super) outermost_only: bool,
    /// Function names.
    #[serde(default)]
    pub(super) exclude: Patterns,
    pub(super) runtime: Option<Runtime>,
    #[serde(rename = "function")]
    pub(super) functions: Vec<Functions>,
}

/// Marks a library whose entry points return normally, unless its clients arrange otherwise.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Runtime {
    /// The runtime's own files, whose imports do not count.
    pub(super) files: Patterns,
    /// The imports that make a library a client. The executable always is one.
    pub(super) client_imports: Patterns,
    #[serde(default, rename = "hazard")]
    pub(super) hazards: Vec<Hazard>,
}

/// A way for a client to unwind or switch stacks across the runtime's frames.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Hazard {
    pub(super) imports: Patterns,
    /// The functions that it endangers. None means all.
    #[serde(default)]
    pub(super) functions: Patterns,
}

/// Functions that are traced alike. The first entry that matches a symbol applies.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Functions {
    pub(super) symbols: Patterns,
}

impl ProbeSet {
    /// The built-in set of this name.
    pub fn named(name: &str) -> Result<Self, Error> {
        let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == name) else {
            let known = BUILT_IN.map(|(known, _)| known).join(", ");
            return Err(Error::ProbeSet(format!(
                "there is no probe set `{name}`; choose from {known} or none"
            )));
        };
        toml::from_str(text)
            .map_err(|error| Error::ProbeSet(format!("probes/{name}.toml: {error}")))
    }
}
