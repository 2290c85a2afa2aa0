//! Values as people type them, in flags and in settings alike.

use std::time::Duration;

/// Takes spaces as well as commas, so that `-p "$(pgrep app)"` works.
pub fn pids(text: &str) -> Result<Vec<u32>, String> {
    let pids: Result<Vec<u32>, _> =
        text.replace(',', " ").split_whitespace().map(str::parse).collect();
    pids.ok()
        .filter(|pids| !pids.is_empty())
        .ok_or_else(|| "give process ids, such as 4711,4712".into())
}

/// A fraction, unless there is no limit.
pub fn overhead(text: &str) -> Result<Option<f64>, String> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(None);
    }
    let percent = text
        .trim_end_matches('%')
        .trim()
        .parse()
        .ok()
        .filter(|percent| *percent > 0.0 && *percent <= 100.0);
    percent
        .map(|percent: f64| Some(percent / 100.0))
        .ok_or_else(|| "give a percentage above 0, such as 3%, or off".into())
}

/// A bare number is seconds.
pub fn time(text: &str) -> Result<Duration, String> {
    let parsed = match text.strip_suffix('s').unwrap_or(text).parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.ok_or_else(|| "give a time, such as 500ms, 30s or 5m".into())
}

pub fn positive_time(text: &str) -> Result<Duration, String> {
    Some(time(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "give a time above zero".into())
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "on" | "true" | "yes" | "y" | "t" => Ok(true),
        "off" | "false" | "no" | "n" | "f" => Ok(false),
        digits => {
            digits.parse::<u64>().map(|number| number != 0).map_err(|_| "give on or off".into())
        }
    }
}

/// Omnitrace writes some whole numbers as `300.0`.
pub fn number(text: &str, least: u32, most: u32) -> Result<u32, String> {
    let is_valid = |number: &f64| {
        number.fract() == 0.0 && (f64::from(least)..=f64::from(most)).contains(number)
    };
    // `1.000` may mean a thousand.
    let is_ambiguous = text.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3);
    let number = text.parse().ok().filter(is_valid).filter(|_| !is_ambiguous);
    number
        .map(|number: f64| number as u32)
        .ok_or_else(|| format!("give a whole number from {least} to {most}, with no separators"))
}
