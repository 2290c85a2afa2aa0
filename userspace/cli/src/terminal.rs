//! Standard error, which a recording shares with the command that it launched.

use std::io::{IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use bprof_capture::Status;

/// The width of text that goes to a file or a pipe.
const DEFAULT_WIDTH: usize = 120;
/// How often a status line is logged, after the first second.
const LOG_EVERY: Duration = Duration::from_secs(30);
const REDRAW_EVERY: Duration = Duration::from_millis(250);

/// The columns that text for `stream` may fill.
pub fn width(stream: impl AsFd) -> usize {
    let columns = || std::env::var("COLUMNS").ok()?.parse().ok();
    terminal_size::terminal_size_of(stream)
        .map(|(width, _)| width.0.into())
        .or_else(columns)
        .unwrap_or(DEFAULT_WIDTH)
}

/// Writes a message. Unlike `eprintln!`, it does not panic if nobody is reading.
pub fn say(message: &str) {
    let lines: Vec<_> = message.lines().map(bprof_output::printable).collect();
    writeln!(std::io::stderr(), "{}", lines.join("\n")).ok();
}

/// Writes a note that the output itself has no place for.
pub fn note(note: &str) {
    say(&format!("Note: {}", bprof_output::printable(note)));
}

/// Shows how a recording, or other long work, is going.
pub struct StatusLine {
    /// The terminal's width, if there is one and the line is redrawn in place.
    columns: Option<usize>,
    next: Duration,
    is_drawn: bool,
}

impl StatusLine {
    /// A launched command's output would tear a line that is redrawn, so then lines are only logged.
    pub fn new(is_shared: bool) -> Self {
        let columns =
            (!is_shared && std::io::stderr().is_terminal()).then(|| width(std::io::stderr()));
        Self {
            columns,
            is_drawn: false,
            next: if columns.is_some() { Duration::ZERO } else { Duration::from_secs(1) },
        }
    }

    pub fn show(&mut self, Status { elapsed, samples, calls, lost, .. }: Status) {
        if elapsed >= self.next {
            self.show_text(
                elapsed,
                &format!(
                    "bpftrace-prof: {} s, {samples} samples, {calls} calls, {lost} lost",
                    elapsed.as_secs()
                ),
            );
        }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            write!(std::io::stderr(), "\r\x1b[K").ok();
        }
    }

    pub fn show_text(&mut self, elapsed: Duration, line: &str) {
        if elapsed < self.next {
            return;
        }
        let line = bprof_output::printable(line);
        self.is_drawn = self.columns.is_some();
        self.next = elapsed + if self.columns.is_some() { REDRAW_EVERY } else { LOG_EVERY };
        match self.columns {
            None => say(&line),
            Some(columns) => drop(write!(
                std::io::stderr(),
                "\r{line:.most$}\x1b[K",
                most = columns.saturating_sub(1)
            )),
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.clear();
    }
}
