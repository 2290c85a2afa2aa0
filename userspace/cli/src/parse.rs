//! Values as people type them, in flags and in settings alike.

use std::net::{Ipv4Addr, SocketAddr};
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

pub fn job(text: &str) -> Result<String, String> {
    let is_id =
        !text.trim().is_empty() && text.trim().bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_id.then(|| text.trim().into()).ok_or_else(|| "give the number that is in SLURM_JOB_ID; `squeue -j ID -o %A` shows it for a part of an array".into())
}

/// A port alone is on loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or(text.parse())
        .map_err(|_| "give an IP address and a port, such as 127.0.0.1:9477".into())
}

pub fn size(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.0);
    bytes
        .filter(|&bytes| bytes >= 10_000)
        .ok_or_else(|| "give a size of 10kB or more, such as 500MB or 2GiB".into())
}
