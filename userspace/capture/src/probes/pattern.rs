//! Lists of names with `*` and `?` in them.

use serde::Deserialize;
use wildmatch::WildMatch;

/// Matches a name if any of its patterns does.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "OneOrMany")]
pub(super) struct Patterns(Vec<WildMatch>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name or a list of names, in quotes")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl From<OneOrMany> for Patterns {
    fn from(patterns: OneOrMany) -> Self {
        match patterns {
            OneOrMany::One(pattern) => Self::new([pattern]),
            OneOrMany::Many(patterns) => Self::new(patterns),
        }
    }
}

impl Patterns {
    pub(super) fn new(patterns: impl IntoIterator<Item = String>) -> Self {
        Self(patterns.into_iter().map(|pattern| WildMatch::new(&pattern)).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    /// The index of the first pattern that matches.
    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|pattern| pattern.matches(name))
    }

    /// The same patterns, blind to case, as Fortran's names need.
    pub(super) fn ignoring_case(&self) -> Self {
        Self(
            self.0
                .iter()
                .map(|pattern| WildMatch::new_case_insensitive(&pattern.pattern()))
                .collect(),
        )
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(WildMatch::pattern)
    }
}
