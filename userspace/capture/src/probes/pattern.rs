//! Lists of names with `*` and `?` in them.

use serde::Deserialize;
use wildmatch::WildMatch;

/// Matches a name if any of its patterns does.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub(super) struct Patterns(Vec<WildMatch>);

impl From<Vec<String>> for Patterns {
    fn from(patterns: Vec<String>) -> Self {
        Self(patterns.iter().map(|pattern| WildMatch::new(pattern)).collect())
    }
}

impl Patterns {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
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

    /// Each pattern up to its first wildcard.
    pub(super) fn prefixes(&self) -> impl Iterator<Item = String> {
        let literal = |character: &&char| !matches!(character, '*' | '?');
        self.0
            .iter()
            .map(move |pattern| pattern.pattern_chars().iter().take_while(literal).collect())
    }
}
