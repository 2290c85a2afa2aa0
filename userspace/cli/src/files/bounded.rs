//! The files that nobody asked for. Each is measured before it is written, and past its limit only a part is written.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use bprof_analysis::Run;
use bprof_capture::Invoker;
use bprof_output::html::Page;
use bprof_output::metadata::Output;
use bprof_output::{Error, Measure, perfetto};
use bytesize::ByteSize;
use nix::sys::statvfs::statvfs;

use super::{Files, Kind, METADATA, PAGE, TRACE, quoted, shell_word};
use crate::settings::Key;
use crate::terminal::say;

/// The most bytes that a file may take, and why.
pub(super) struct Limit {
    pub(super) bytes: u64,
    reason: &'static str,
}

impl std::fmt::Display for Limit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} ({})", ByteSize(self.bytes).display().si(), self.reason)
    }
}

/// How much of a file was written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Written {
    Whole,
    Part,
    /// Even the smallest part is over the limit.
    Nothing,
}

/// The output folder of a run, and what to give `export` to read that run.
#[derive(Clone, Copy)]
struct Place<'a> {
    folder: &'a Path,
    recording: &'a Path,
}

impl Files<'_> {
    /// Writes all that the settings ask for, beside the `recording`.
    pub fn write_all(&mut self, folder: &Path, recording: &Path, invoker: &Invoker) -> Result<()> {
        let place = Place { folder, recording };
        self.written.push(Output {
            format: "bprof",
            key: "recording",
            path: recording.display().to_string(),
        });
        if self.settings.is_on(Key::USE_HTML) {
            self.bounded_page(&folder.join(self.naming().file("report", ".html")), place)?;
        }
        if self.settings.is_on(Key::USE_TIMEMORY) {
            self.bounded_timemory(place)?;
        }
        if self.settings.is_on(Key::USE_PERFETTO) {
            self.bounded_trace(&folder.join(self.naming().trace(invoker)), place)?;
        }
        self.bounded_metadata(&folder.join(self.naming().file("metadata", ".json")), place)
    }

    fn bounded_page(&mut self, path: &Path, place: Place<'_>) -> Result<()> {
        self.progress.begin("making the page".into());
        let (page, limit) = (Page::of(self.run)?, self.limit(Key::MAX_FILE_MB, path));
        let written = self.write_halving((path, PAGE), &limit, page.largest(), |most, file| {
            Ok(page.write(most, file)?)
        })?;
        let command = self.export_command(place, "html", "whole-report.html");
        self.explain(written, &quoted(path), &limit, &command);
        Ok(())
    }

    fn bounded_metadata(&mut self, path: &Path, place: Place<'_>) -> Result<()> {
        let (metadata, limit) = (self.gather_metadata(), self.limit(Key::MAX_FILE_MB, path));
        let written =
            self.write_halving((path, METADATA), &limit, metadata.longest(), |most, file| {
                Ok(metadata.write(most, file)?)
            })?;
        let command = self.export_command(place, "metadata", "whole-metadata.json");
        self.explain(written, &quoted(path), &limit, &command);
        Ok(())
    }

    fn bounded_timemory(&mut self, place: Place<'_>) -> Result<()> {
        let settings = self.settings.assignments_for_timemory();
        let flags: String = settings.map(|each| format!(" --set {}", shell_word(&each))).collect();
        let command = self.export_command(place, &format!("timemory{flags}"), "whole-timemory");
        for metric in self.metrics() {
            let limit = self.limit(Key::MAX_FILE_MB, place.folder);
            let written = self.bounded_profile(metric, place.folder, &limit)?;
            let what = format!("the output for {}", bprof_output::timemory::name(metric));
            self.explain(written, &what, &limit, &command);
        }
        Ok(())
    }

    /// A part of a trace has all ranks, from the start of the run until the limit is reached.
    fn bounded_trace(&mut self, path: &Path, place: Place<'_>) -> Result<()> {
        let (whole, limit) = (self.run, self.limit(Key::PERFETTO_WARNING_MB, path));
        let mut part = None::<Run>;
        loop {
            self.progress.begin("measuring the trace".into());
            let (run, mut measure) = (part.as_ref().unwrap_or(whole), Measure::default());
            let end = format!("{:.9}", run.duration().seconds());
            let end = end.trim_end_matches('0').trim_end_matches('.');
            let rest = format!("perfetto --from {end}s");
            let note = part.is_some().then(|| {
                format!(
                    "This trace is a part: the first {end} s of {:.3} s. `bpftrace-prof export DIR --format {rest} -o FILE` writes the rest.",
                    whole.duration().seconds()
                )
            });
            let sizes = perfetto::write(run, note.as_deref(), &mut measure)?;
            if measure.bytes() <= limit.bytes {
                self.write_measured((path, TRACE), &measure, |file| {
                    perfetto::write(run, note.as_deref(), file).map(drop)
                })?;
                if part.is_some() {
                    self.progress.clear();
                    say(&format!(
                        "bpftrace-prof: {} is a part, the first {end} s, to stay within {limit}. This writes the rest:\n  {}",
                        quoted(path),
                        self.export_command(place, &rest, "rest-of-trace.proto")
                    ));
                }
                return Ok(());
            }
            let Some(earlier) = sizes.end_within(limit.bytes) else {
                let command = self.export_command(place, "perfetto", "whole-trace.proto");
                self.explain(Written::Nothing, &quoted(path), &limit, &command);
                return Ok(());
            };
            drop(measure);
            part = Some(whole.until(earlier)?);
        }
    }

    /// Writes what `fill` makes of `whole`, or else of its half, its quarter and so on: the first that is within the limit.
    fn write_halving(
        &mut self,
        target: (&Path, Kind),
        limit: &Limit,
        whole: usize,
        fill: impl Fn(usize, &mut dyn Write) -> Result<(), Error>,
    ) -> Result<Written> {
        for amount in std::iter::successors(Some(whole), |&last| (last > 0).then_some(last / 2)) {
            let mut measure = Measure::default();
            fill(amount, &mut measure)?;
            if measure.bytes() <= limit.bytes {
                self.write_measured(target, &measure, |file| fill(amount, file))?;
                return Ok(if amount == whole { Written::Whole } else { Written::Part });
            }
        }
        Ok(Written::Nothing)
    }

    /// Writes what was measured. `again` makes it anew if it was too large to keep.
    pub(super) fn write_measured(
        &mut self,
        (path, kind): (&Path, Kind),
        measure: &Measure,
        again: impl FnOnce(&mut dyn Write) -> Result<(), Error>,
    ) -> Result<()> {
        self.write(path, kind, |file| match measure.content() {
            Some(content) => Ok(file.write_all(content)?),
            None => again(file),
        })
    }

    /// What the setting allows, or half of the space that is free at `path` if that is less.
    fn limit(&self, key: Key, path: &Path) -> Limit {
        let folders = path.ancestors().chain([Path::new(".")]);
        let disk = folders.filter(|folder| folder.is_dir()).find_map(|folder| statvfs(folder).ok());
        // Some file systems give no size at all.
        let free = disk
            .filter(|disk| disk.blocks() > 0)
            .map_or(u64::MAX, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()));
        match self.settings.bytes(key) {
            bytes if bytes <= free / 2 => Limit { bytes, reason: key.definition().name },
            _ => Limit { bytes: free / 2, reason: "half of the free space" },
        }
    }

    /// `format` may have further flags after it. The output gets `name`, in the run's folder.
    fn export_command(&self, place: Place<'_>, format: &str, name: &str) -> String {
        let output = quoted(&place.folder.join(self.naming().unnumbered(name)));
        format!("bpftrace-prof export {} --format {format} -o {output}", quoted(place.recording))
    }

    fn explain(&self, written: Written, what: &str, limit: &Limit, command: &str) {
        let outcome = match written {
            Written::Whole => return,
            Written::Part => "is a part",
            Written::Nothing => "is left out",
        };
        self.progress.clear();
        say(&format!(
            "bpftrace-prof: {what} {outcome}, to stay within {limit}. This writes all of it:\n  {command}"
        ));
    }
}
