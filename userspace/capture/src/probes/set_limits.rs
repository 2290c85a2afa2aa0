//! Limits on a probe file as a whole. Its tables, patterns and `$words` multiply each other's cost.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::pattern::MAX_WILDCARDS;
use super::value::Mistake;

/// Over ten times what the largest built-in set has of each.
const MAX_TABLES_IN_A_LIST: usize = 1000;
const MAX_DEFINES: usize = 100;
const MAX_MARKERS: usize = 32;
const MAX_KEYS: usize = 256;
const MAX_WORD_USES: usize = 10_000;
/// For any text but a pattern, which may be as long as a C++ name.
const MAX_TEXT_BYTES: usize = 1024;
/// The keys whose texts are patterns.
const PATTERN_KEYS: [&str; 6] =
    ["symbols", "libraries", "exports", "exclude", "functions", "called_directly_by"];

#[derive(Default)]
struct Totals {
    wildcards: usize,
    word_uses: usize,
}

/// Refuses a file that is past a limit. One that is not TOML is left for its parser to explain.
pub(super) fn check(text: &str) -> Result<(), Mistake> {
    DeTable::parse(text).map_or(Ok(()), |table| Totals::default().add_table(table.get_ref()))
}

impl Totals {
    fn add_table(&mut self, table: &DeTable<'_>) -> Result<(), Mistake> {
        for (count, (key, value)) in (1..).zip(table) {
            at_most(count, MAX_KEYS, "keys in a table", value)?;
            self.add(key.get_ref(), value)?;
        }
        Ok(())
    }

    fn add(&mut self, key: &str, value: &Spanned<DeValue<'_>>) -> Result<(), Mistake> {
        match value.get_ref() {
            DeValue::Table(table) => self.add_table(table),
            DeValue::Array(items) => {
                let most = if key == "define" { MAX_DEFINES } else { MAX_TABLES_IN_A_LIST };
                let markers = if key.starts_with("library_") { items.len() } else { 0 };
                at_most(markers, MAX_MARKERS, &format!("symbols in `{key}`"), value)?;
                let tables = items.iter().filter(|item| item.get_ref().is_table()).count();
                at_most(tables, most, &format!("[[{key}]] tables"), value)?;
                items.iter().try_for_each(|item| self.add(key, item))
            }
            DeValue::String(text) => {
                let is_pattern = PATTERN_KEYS.contains(&key);
                self.wildcards += usize::from(is_pattern && text.contains(['*', '?']));
                self.word_uses += text.matches('$').count();
                at_most(self.wildcards, MAX_WILDCARDS, "patterns with `*` or `?`", value)?;
                at_most(self.word_uses, MAX_WORD_USES, "uses of a `$word`", value)?;
                let most = if is_pattern { 16 * MAX_TEXT_BYTES } else { MAX_TEXT_BYTES };
                at_most(text.len(), most, "bytes in a text", value)
            }
            _ => Ok(()),
        }
    }
}

fn at_most<T>(count: usize, most: usize, what: &str, place: &Spanned<T>) -> Result<(), Mistake> {
    if count <= most {
        return Ok(());
    }
    Err((place.span().start, format!("the set is over the limit of {most} {what}; use fewer")))
}

#[cfg(test)]
mod tests {
    use super::check;

    #[test]
    fn each_limit_holds_across_the_tables_of_a_file() {
        let keys: String = (0..257).map(|number| format!("k{number} = '1'\n")).collect();
        let uses = format!("[[function]]\nentry = {{ a = '{}' }}\n", "$a ".repeat(101));
        for (text, expected) in [
            ("[[function]]\nsymbols = ['a*', 'b?']\n".repeat(501), "1000 patterns"),
            ("[[function]]\nsymbols = 'a'\n".repeat(1001), "1000 [[function]] tables"),
            ("[[define]]\n".repeat(101), "100 [[define]] tables"),
            (format!("[[function]]\n[function.entry]\n{keys}"), "256 keys"),
            (format!("[[define]]\nwords = {{ a = '{}' }}", "x".repeat(1025)), "1024 bytes"),
            (uses.repeat(100), "10000 uses"),
        ] {
            assert!(check(&text).unwrap_err().1.contains(expected), "{expected}");
        }
        assert_eq!(check(&"[[function]]\nsymbols = ['a*', 'b']\n".repeat(1000)), Ok(()));
        assert_eq!(check(include_str!("../../../../probes/mpi.toml")), Ok(()));
    }
}
