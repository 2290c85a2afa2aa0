//! Lists of names with `*` and `?` in them.

use rustc_hash::FxHashMap;
use serde::Deserialize;
use wildmatch::WildMatch;

/// Each pattern with `*` or `?` is tried on every symbol of every file. Plain names cost one lookup together.
pub(super) const MAX_WILDCARDS: usize = 1000;

/// Matches a name if any of its patterns does.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "OneOrMany")]
pub(super) struct Patterns {
    texts: Vec<String>,
    /// The plain names and the others, each with its index in `texts`.
    plain: FxHashMap<String, usize>,
    wildcards: Vec<(WildMatch, usize)>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name or a list of names, in quotes")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl TryFrom<OneOrMany> for Patterns {
    type Error = String;

    fn try_from(patterns: OneOrMany) -> Result<Self, String> {
        let patterns = match patterns {
            OneOrMany::One(pattern) => Self::new([pattern]),
            OneOrMany::Many(patterns) => Self::new(patterns),
        };
        if patterns.wildcard_count() > MAX_WILDCARDS {
            return Err(format!(
                "the list is over the limit of {MAX_WILDCARDS} patterns with `*` or `?`; give whole names, or fewer and wider patterns"
            ));
        }
        Ok(patterns)
    }
}

impl Patterns {
    pub(super) fn new(patterns: impl IntoIterator<Item = String>) -> Self {
        let texts: Vec<_> = patterns.into_iter().collect();
        let (mut plain, mut wildcards) = (FxHashMap::default(), Vec::new());
        for (index, text) in texts.iter().enumerate() {
            if text.contains(['*', '?']) {
                wildcards.push((WildMatch::new(text), index));
            } else {
                plain.entry(text.clone()).or_insert(index);
            }
        }
        Self { texts, plain, wildcards }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    /// The number of its patterns that have `*` or `?`.
    pub(super) fn wildcard_count(&self) -> usize {
        self.wildcards.len()
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    /// The index of the first pattern that matches.
    pub(super) fn position(&self, name: &str) -> Option<usize> {
        let plain = self.plain.get(name).copied();
        let mut earlier =
            self.wildcards.iter().take_while(|(_, index)| plain.is_none_or(|plain| *index < plain));
        earlier.find(|(pattern, _)| pattern.matches(name)).map(|&(_, index)| index).or(plain)
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = String> {
        self.texts.iter().cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::Patterns;

    #[test]
    fn the_first_pattern_that_matches_wins_whether_or_not_it_is_plain() {
        let patterns = Patterns::new(["send", "s*", "sum", "recv", "*v", "recv"].map(String::from));
        assert_eq!(
            ["send", "sum", "recv", "readv", "wait"].map(|name| patterns.position(name)),
            [Some(0), Some(1), Some(3), Some(4), None]
        );
    }
}
