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

pub(super) fn ratio(value: Option<f64>) -> String {
    value.map_or(UNKNOWN.into(), |value| format!("{value:.2}"))
}

/// A count that may be huge: `950`, `12.3 k`, `4.9 T`.
pub(super) fn scaled(count: Option<f64>) -> String {
    let Some(count) = count else { return UNKNOWN.into() };
    let unit = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(scale, _)| count >= *scale);
    unit.map_or(format!("{count:.0}"), |(scale, prefix)| format!("{:.1} {prefix}", count / scale))
}

/// Three significant digits or more, in the unit that suits.
pub(super) fn time(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")];
    let Some((scale, unit)) = units.into_iter().find(|(scale, _)| seconds >= 0.9995 * scale) else {
        return "0 s".into();
    };
    let value = seconds / scale;
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$} {unit}")
}

/// In the binary unit that suits.
pub(super) fn bytes(size: Option<u64>) -> String {
    let Some(size) = size else { return UNKNOWN.into() };
    match size.checked_ilog(1024).unwrap_or(0).min(4) {
        0 => format!("{size} B"),
        power => format!(
            "{:.1} {}",
            size as f64 / 1024f64.powi(power as i32),
            ["KiB", "MiB", "GiB", "TiB"][power as usize - 1]
        ),
    }
}

/// Sorted numbers, with runs as ranges: `0-3,7`.
pub(super) fn ranges(numbers: &[u32]) -> String {
    let runs = numbers.chunk_by(|a, b| b.checked_sub(*a) == Some(1)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_counts_read_naturally() {
        assert_eq!(
            [12.345, 0.99999, 0.0123, 4.5e-7, 0.0, 4000.4].map(time),
            ["12.3 s", "1.00 s", "12.3 ms", "450 ns", "0 s", "4000 s"]
        );
        assert_eq!([0, 999, 1000, 1234567].map(count), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([Some(0), Some(1536), None].map(bytes), ["0 B", "1.5 KiB", "n/a"]);
        assert_eq!(ranges(&[0, 1, 2, 3, 7, 9, 10]), "0-3,7,9-10");
    }
}
