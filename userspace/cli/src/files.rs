//! The files that are derived from a recording.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use bprof_analysis::profile::{self, Metric, Shape};
use bprof_analysis::{Error::Interrupted, Run};
use bprof_capture::Invoker;
use bprof_output::metadata::Output;
use bprof_output::timemory::{self, Report, Style};
use bprof_output::{Error, html, metadata, perfetto};
use bprof_recording::Process;

use crate::anchor;
use crate::naming::Naming;
use crate::progress::Progress;
use crate::settings::{Key, Settings, listing, table};
use crate::terminal::say;

/// Writes the files of one run, with the access of whichever user the thread has.
pub struct Files<'a> {
    run: &'a Run,
    settings: &'a Settings,
    progress: &'a Progress,
    launched: jiff::Zoned,
    principal: Process,
    pub written: Vec<Output>,
}

impl<'a> Files<'a> {
    pub fn new(run: &'a Run, settings: &'a Settings, progress: &'a Progress) -> Self {
        let launched = jiff::Timestamp::from_nanosecond(run.header(0).started_unix_ns.into())
            .unwrap_or_default();
        let (launched, principal) = (
            launched.to_zoned(jiff::tz::TimeZone::system()),
            run.principal().map(|(process, _)| process.clone()),
        );
        Self {
            run,
            settings,
            progress,
            launched,
            principal: principal.unwrap_or_default(),
            written: Vec::new(),
        }
    }

    /// The keys' values for the run as a whole.
    pub fn naming(&self) -> Naming<'_> {
        Naming {
            settings: self.settings,
            process: &self.principal,
            environment: &self.principal.environment,
            launched: &self.launched,
        }
    }

    /// Writes all that the settings ask for, beside the `recording`.
    pub fn write_all(&mut self, folder: &Path, recording: &Path, invoker: &Invoker) -> Result<()> {
        self.written.push(Output {
            format: "bprof",
            key: "recording",
            path: recording.display().to_string(),
        });
        if self.settings.is_on(Key::USE_HTML) {
            self.html(&folder.join(self.naming().file("report", ".html")))?;
        }
        if self.settings.is_on(Key::USE_TIMEMORY) {
            self.timemory(folder, &mut io::stderr())?;
        }
        if self.settings.is_on(Key::USE_PERFETTO) {
            self.perfetto(&folder.join(self.naming().trace(invoker)), &[recording.into()])?;
        }
        self.metadata(&folder.join(self.naming().file("metadata", ".json")))
    }

    /// Ranks whose files have one name share them. `console` gets the tables if the settings say so.
    pub fn timemory(&mut self, folder: &Path, console: &mut dyn Write) -> Result<()> {
        let (run, settings) = (self.run, self.settings);
        let shape = Shape {
            collapse_threads: settings.is_on(Key::COLLAPSE_THREADS),
            collapse_processes: settings.is_on(Key::COLLAPSE_PROCESSES),
            flat: settings.is_on(Key::FLAT_PROFILE),
            timeline: settings.is_on(Key::TIMELINE_PROFILE),
            inlines: settings.is_on(Key::SAMPLING_INCLUDE_INLINES),
            max_depth: settings.number(Key::MAX_DEPTH),
        };
        let style = Style {
            unit: table::unit(settings.text(Key::TIMING_UNITS)).unwrap_or(timemory::UNITS[0]),
            precision: settings.number(Key::TIMING_PRECISION) as usize,
            scientific: settings.is_on(Key::TIMING_SCIENTIFIC),
            max_width: settings.number(Key::MAX_WIDTH) as usize,
        };
        let sampled = [Metric::SamplingCpuClock, Metric::SamplingWallClock]
            .into_iter()
            .filter(|_| settings.is_on(Key::USE_SAMPLING));
        for metric in [Metric::WallClock, Metric::Roctracer].into_iter().chain(sampled) {
            let name = timemory::name(metric);
            self.progress.begin(format!("writing {name}"));
            let (profile, mut by_name) =
                (profile::compute(run, metric, shape)?, BTreeMap::<_, Vec<_>>::new());
            for tree in &profile.trees {
                let naming = Naming { process: run.process(tree.process), ..self.naming() };
                by_name
                    .entry(
                        [".txt", ".json", ".tree.json"]
                            .map(|ending| folder.join(naming.file(name, ending))),
                    )
                    .or_default()
                    .push(tree);
            }
            for ([text, flat, nested], trees) in by_name {
                let report = Report { run, metric, trees, notes: &profile.notes, shape, style };
                if settings.is_on(Key::TEXT_OUTPUT) {
                    self.write(&text, ("text", name), |file| Ok(report.write_text(file)?))?;
                }
                if settings.is_on(Key::JSON_OUTPUT) {
                    self.write(&flat, ("json", name), |file| Ok(report.write_flat(file)?))?;
                }
                if settings.is_on(Key::TREE_OUTPUT) {
                    self.write(&nested, ("json", name), |file| Ok(report.write_tree(file)?))?;
                }
                if settings.is_on(Key::COUT_OUTPUT) {
                    self.progress.clear();
                    report.write_text(&mut BufWriter::new(&mut *console))?;
                }
            }
        }
        Ok(())
    }

    /// `sources` are the recordings, for the command that cuts a trace which is too large.
    pub fn perfetto(&mut self, path: &Path, sources: &[PathBuf]) -> Result<()> {
        let run = self.run;
        let bytes =
            self.write(path, ("protobuf", "perfetto"), |file| perfetto::write(run, file))?;
        let limit = u64::from(self.settings.number(Key::PERFETTO_WARNING_MB)) * 1_000_000;
        if bytes > limit {
            let (start, length) = (run.start().seconds(), run.duration().seconds());
            let end = start + (length * 0.8 * limit as f64 / bytes as f64).max(0.001);
            let sources: Vec<_> = sources.iter().map(|source| quoted(source)).collect();
            self.progress.clear();
            say(&format!(
                "bpftrace-prof: warning: the trace has {} MB, which may be too much for the \
                 viewer. Cut it, by time as here or with --rank:\n  bpftrace-prof export {} \
                 --format perfetto --from {start:.3}s --to {end:.3}s -o part.proto",
                bytes.div_ceil(1_000_000),
                sources.join(" "),
            ));
        }
        Ok(())
    }

    pub fn html(&mut self, path: &Path) -> Result<()> {
        let run = self.run;
        self.write(path, ("html", "report"), |file| html::write(run, file))
    }

    pub fn metadata(&mut self, path: &Path) -> Result<()> {
        let (run, outputs) = (self.run, self.written.clone());
        let settings = listing::as_json(&Settings::recorded(&run.header(0).settings));
        self.write(path, ("json", "metadata"), |file| {
            Ok(metadata::write(run, &outputs, &settings, file)?)
        })
    }

    /// Makes a file that appears whole or not at all. `-` is standard output.
    pub fn write<T>(
        &mut self,
        path: &Path,
        (format, key): (&'static str, &'static str),
        fill: impl FnOnce(&mut dyn Write) -> Result<T, Error>,
    ) -> Result<T> {
        if self.progress.is_interrupted() {
            return Err(Interrupted.into());
        }
        if path.to_string_lossy().ends_with(bprof_recording::FILE_NAME) {
            return Err(anyhow!("{} is the name of a recording; choose another", path.display()));
        }
        self.progress.begin(format!("writing {}", path.file_name().unwrap_or_default().display()));
        let buffered = |file: &mut dyn Write| {
            let mut output = BufWriter::new(file);
            let made = fill(&mut output)?;
            Ok(output.flush().map(|()| made)?)
        };
        let result =
            if path == "-" { buffered(&mut io::stdout().lock()) } else { replace(path, buffered) };
        self.written.push(Output { format, key, path: path.display().to_string() });
        result.map_err(|error| match error {
            Error::Write(cause) if cause.kind() == io::ErrorKind::BrokenPipe => cause.into(),
            Error::Write(cause) => anyhow!(
                "cannot write {}: {cause}; free some space, or export to another place",
                path.display()
            ),
            Error::Read(cause) => cause.into(),
        })
    }
}

/// Writes beside `path` and then renames, so a link that is there is replaced and never followed.
fn replace<T>(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<T, Error>,
) -> Result<T, Error> {
    if path.starts_with("/dev") && !path.starts_with("/dev/shm") {
        return fill(&mut File::options().write(true).open(path)?);
    }
    anchor::within(path, |path| {
        let draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(path.parent().unwrap_or(path));
        let mut draft = draft.map_err(|error| io::Error::from(error.kind()))?;
        let made = fill(draft.as_file_mut())?;
        draft.persist(path).map_err(io::Error::from)?;
        Ok(made)
    })
}

/// A path as one word for a shell.
pub fn quoted(path: &Path) -> String {
    let text = path.display().to_string();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+=,@:".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
