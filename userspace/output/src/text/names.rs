//! Fits names into a width, giving up the least telling parts first.

use bprof_recording::fold_brackets;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Shortens a function's name: its template arguments go, then its parameters, then outer scopes.
pub fn function(name: &str, width: usize) -> String {
    let fits = |name: &str| name.width() <= width;
    if fits(name) {
        return name.into();
    }
    let name = name.replace("(anonymous namespace)::", "");
    let without_templates = fold_brackets(&name, '<', '>', "<…>");
    if fits(&without_templates) {
        return without_templates;
    }
    let mut bare = fold_brackets(&without_templates, '(', ')', "").replace(" const", "");
    // The class and the method are kept.
    while !fits(&bare) && bare.matches("::").count() > 1 {
        bare = bare.split_once("::").map_or(bare.clone(), |(_, inner)| inner.into());
    }
    middle(&bare, width)
}

/// `file.c:12`, if both are known.
pub(super) fn source_line(path: Option<&str>, line: Option<u32>) -> Option<String> {
    Some(format!("{}:{}", path?.rsplit('/').next()?, line?))
}

/// Shortens a path from its start, since its end says most.
pub(super) fn path(path: &str, width: usize) -> String {
    if path.width() <= width {
        path.into()
    } else {
        format!("…{}", tail(path, width.saturating_sub(1)))
    }
}

/// Shortens any text by leaving out its middle.
pub(super) fn middle(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let room = width.saturating_sub(1);
    let end = tail(text, room / 2);
    format!("{}…{end}", within(text.chars(), room - end.width()).collect::<String>())
}

fn tail(text: &str, width: usize) -> String {
    within(text.chars().rev(), width).collect::<Vec<_>>().into_iter().rev().collect()
}

fn within(characters: impl Iterator<Item = char>, width: usize) -> impl Iterator<Item = char> {
    characters.scan(0, move |used, character| {
        *used += character.width().unwrap_or(0);
        (*used <= width).then_some(character)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KOKKOS: &str = "Kokkos::Impl::ParallelFor<main::{lambda(int const&)#2}, Kokkos::RangePolicy<>>::execute(int, double) const";

    #[test]
    fn a_cpp_name_keeps_its_class_and_method() {
        assert_eq!(function(KOKKOS, 200), KOKKOS);
        assert_eq!(
            function(KOKKOS, 60),
            "Kokkos::Impl::ParallelFor<…>::execute(int, double) const"
        );
        assert_eq!(function(KOKKOS, 40), "Kokkos::Impl::ParallelFor<…>::execute");
        assert_eq!(function(KOKKOS, 25), "ParallelFor<…>::execute");
        assert_eq!(function(KOKKOS, 15), "Paralle…execute");
    }

    #[test]
    fn operators_keep_their_brackets() {
        assert_eq!(
            function("Vector<double>::operator()(int, int, int)", 25),
            "Vector<…>::operator()"
        );
        assert_eq!(function("Stream<char>::operator<<(long double)", 25), "Stream<…>::operator<<");
    }

    #[test]
    fn wide_characters_count_double() {
        assert_eq!(middle("計算計算計算", 8), "計算…算");
        assert_eq!(path("/opt/計算/lib.so", 10), "…算/lib.so");
    }
}
