//! What `--function` was given, compared with the forms of a name.

use wildmatch::WildMatch;

use super::forms::Forms;

pub(super) struct Query {
    /// As it was typed, and in small letters for Fortran.
    texts: [(String, WildMatch); 2],
    /// Whether it began with `::`, so that no outer scope was left out.
    is_rooted: bool,
    is_for_openmp_bodies: bool,
}

/// How a name matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hit {
    Literal,
    Wildcard,
}

impl Query {
    pub(super) fn new(pattern: &str) -> Self {
        let text = without_spaces(pattern).replace("<…>", "");
        let (is_rooted, text) = (text.starts_with("::"), text.trim_start_matches("::"));
        let text = text.trim_end_matches("@plt");
        // A narrow view drops outer scopes before it drops the middle.
        let text = if text.contains('…') {
            format!("*{}", text.replace('…', "*"))
        } else {
            text.into()
        };
        Self {
            is_rooted,
            is_for_openmp_bodies: text.contains("omp_") || text.contains("DIR.OMP"),
            texts: [text.clone(), text.to_lowercase()]
                .map(|text| (text.clone(), WildMatch::new(&text))),
        }
    }

    /// Only a name with no wildcard may leave out outer scopes, or `exp*` would trace `std::exception`.
    pub(super) fn test(&self, forms: &Forms) -> Option<Hit> {
        let (text, wildcard) = &self.texts[usize::from(forms.is_fortran)];
        let names = forms.whole().into_iter().map(without_spaces);
        let names: Vec<_> =
            names.map(|it| if forms.is_fortran { it.to_lowercase() } else { it }).collect();
        let is_scope = |outer: &str| forms.separators().iter().any(|it| outer.ends_with(it));
        let mut left_out = names.iter().filter_map(|name| name.strip_suffix(text));
        if left_out.any(|outer| outer.is_empty() || (!self.is_rooted && is_scope(outer))) {
            return Some(Hit::Literal);
        }
        let may_match = !forms.is_piece || self.is_for_openmp_bodies;
        (may_match && names.iter().any(|name| wildcard.matches(name))).then_some(Hit::Wildcard)
    }
}

/// A word that a symbol must contain to match `pattern`, in some letter case.
pub(super) fn hint(pattern: &str) -> Option<String> {
    let name = pattern.split(['(', '<', '{', '[', '@']).next()?;
    // Mangling has codes for operators, and for the commonest names of the standard library.
    let is_coded = name.contains("operator") || name.contains("std::");
    let mut words =
        name.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    words.rfind(|word| !word.is_empty()).filter(|_| !is_coded).map(String::from)
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}
