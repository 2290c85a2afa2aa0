//! The files that are derived from a recording.

mod bounded;
mod profiles;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use bprof_analysis::{Error::Interrupted, Run};
use bprof_output::metadata::{Metadata, Output};
use bprof_output::{Error, html, perfetto};
use bprof_recording::Process;

use crate::naming::Naming;
use crate::progress::Progress;
use crate::settings::{Key, Settings, listing};
use crate::terminal::say;
use crate::{anchor, private};

/// A file's format and what it holds, as `metadata.json` lists them.
type Kind = (&'static str, &'static str);

const PAGE: Kind = ("html", "report");
const TRACE: Kind = ("protobuf", "perfetto");
const METADATA: Kind = ("json", "metadata");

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

    /// `sources` are the recordings, for the command that cuts a trace which is too large.
    pub fn perfetto(&mut self, path: &Path, sources: &[PathBuf]) -> Result<()> {
        let run = self.run;
        let bytes = self.write(path, TRACE, |file| perfetto::write(run, None, file))?.total();
        let limit = self.settings.bytes(Key::PERFETTO_WARNING_MB);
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
        self.write(path, PAGE, |file| html::write(run, file))
    }

    pub fn metadata(&mut self, path: &Path) -> Result<()> {
        let metadata = self.gather_metadata();
        self.write(path, METADATA, |file| Ok(metadata.write(usize::MAX, file)?))
    }

    fn gather_metadata(&self) -> Metadata {
        let settings = listing::as_json(&Settings::recorded(&self.run.header(0).settings));
        Metadata::new(self.run, &self.written, &settings)
    }

    /// Makes a file that appears whole or not at all. `-` is standard output.
    pub fn write<T>(
        &mut self,
        path: &Path,
        (format, key): Kind,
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
            Error::Write(cause) => private::write_failure(path.display(), cause),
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
        let (draft, made) = private::draft(path, fill)?;
        draft.persist(path).map_err(io::Error::from)?;
        Ok(made)
    })
}

/// A path as one word for a shell, which no command takes for a flag.
pub fn quoted(path: &Path) -> String {
    let text = path.display().to_string();
    shell_word(&if text.starts_with('-') { format!("./{text}") } else { text })
}

fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+=,@:".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
