//! Numbers for people.

/// What is shown for a value that is not known.
pub(super) const UNKNOWN: &str = "n/a";

/// With separators between thousands.
pub(super) fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 rank`, `2 ranks`.
pub(super) fn counted(number: usize, one: &str, many: &str) -> String {
    format!("{} {}", count(number as u64), if number == 1 { one } else { many })
}

pub(super) fn percent(value: impl Into<Option<f64>>) -> String {
    value.into().map_or(UNKNOWN.into(), |value| format!("{value:.1}"))
}

/// Three significant digits or more, in the unit that suits.
pub(super) fn time(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")];
    let Some((scale, unit)) = units.into_iter().find(|(scale, _)| seconds >= 0.9995 * scale) else {
        return "0".into();
    };
    let value = seconds / scale;
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_counts_read_naturally() {
        assert_eq!(
            [12.345, 0.99999, 0.0123, 4.5e-7, 0.0, 4000.4].map(time),
            ["12.3 s", "1.00 s", "12.3 ms", "450 ns", "0", "4000 s"]
        );
        assert_eq!([0, 999, 1000, 1234567].map(count), ["0", "999", "1,000", "1,234,567"]);
    }
}
