//! One run of the profiler, and its reports.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Finished, Running, run};

/// Flags that leave out the files that are written once the job has ended. They save time, and the job cannot tell.
pub const NO_FILES: &str = "--set USE_HTML=off --set USE_PERFETTO=off --set USE_TIMEMORY=off";

/// A scratch folder to record into.
pub struct Profile {
    profiler: PathBuf,
    scratch: TempDir,
}

/// A view, from its JSON.
#[derive(Debug)]
pub struct View {
    /// The notes, joined.
    pub notes: String,
    /// The rows.
    pub rows: Vec<Value>,
}

impl Profile {
    /// `profiler` is the binary to run.
    pub fn new(profiler: impl Into<PathBuf>) -> Self {
        Self::under(profiler, std::env::temp_dir())
    }

    /// The same, with the scratch folder in `parent`.
    pub fn under(profiler: impl Into<PathBuf>, parent: impl AsRef<Path>) -> Self {
        Self { profiler: profiler.into(), scratch: tempfile::tempdir_in(parent).unwrap() }
    }

    /// The folder that commands run in.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// A copy of `program` in the scratch folder, which every user may then run.
    pub fn share(&self, program: &str) -> String {
        // A file that this process has open for writing cannot be run by another thread's child.
        run(Command::new("cp").args([program, "."]).current_dir(self.scratch())).succeeded();
        std::fs::set_permissions(self.scratch(), std::fs::Permissions::from_mode(0o755)).unwrap();
        self.scratch().join(Path::new(program).file_name().unwrap()).to_str().unwrap().into()
    }

    /// The output folder.
    pub fn folder(&self) -> PathBuf {
        self.scratch().join("out")
    }

    /// The recording.
    pub fn recording(&self) -> PathBuf {
        self.folder().join("recording.bprof")
    }

    /// The profiler, with no arguments yet.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.profiler);
        // The tests may themselves run under sudo.
        command.current_dir(self.scratch()).env_remove("SUDO_UID").env_remove("COLUMNS");
        // Whoever runs them may have a config file.
        command.env("HOME", self.scratch());
        command
    }

    /// The command that records `program` with `flags`.
    pub fn launcher(&self, flags: &str, program: &[impl AsRef<OsStr>]) -> Command {
        let mut command = self.recorder(flags);
        command.arg("--").args(program);
        command
    }

    /// Records `program`, which must succeed.
    #[track_caller]
    pub fn launch(&self, flags: &str, program: &[impl AsRef<OsStr>]) -> Finished {
        run(&mut self.launcher(flags, program)).succeeded()
    }

    /// Starts recording process `pid`, and waits until samples and probes are in place, unless there is a `-d`.
    #[track_caller]
    pub fn attach(&self, flags: &str, pid: u32) -> Running {
        let mut profiler = Running::start(self.recorder(flags).args(["-p", &pid.to_string()]));
        if flags.contains("-d ") {
            profiler.wait_for("bpftrace-prof")
        } else {
            profiler.wait_for("Ctrl-C finishes")
        }
        profiler
    }

    /// Runs `report` with `flags`, whether or not it succeeds.
    pub fn report(&self, flags: &str) -> Finished {
        run(self.command().arg("report").arg(self.folder()).args(flags.split_whitespace()))
    }

    /// The same for `export`.
    pub fn export(&self, flags: &str) -> Finished {
        run(self.command().arg("export").arg(self.folder()).args(flags.split_whitespace()))
    }

    /// A view's name, and any further flags.
    #[track_caller]
    pub fn view(&self, name: &str) -> View {
        self.view_of("", name)
    }

    /// The same for a folder within the output folder.
    #[track_caller]
    pub fn view_of(&self, folder: &str, name: &str) -> View {
        let mut command = self.command();
        command.arg("report").arg(self.folder().join(folder)).args(["--format", "json", "--view"]);
        View::parse(name, &run(command.args(name.split_whitespace())).succeeded().stdout)
    }

    /// A view of `compare`, and any further flags, with this run as the reference.
    #[track_caller]
    pub fn compare(&self, others: &[&Self], name: &str) -> View {
        let mut command = self.command();
        command.arg("compare").arg(self.folder()).args(others.iter().map(|other| other.folder()));
        View::parse(
            name,
            &run(command.args(["--format", "json", "--view"]).args(name.split(' ')))
                .succeeded()
                .stdout,
        )
    }

    /// The summary's one row.
    #[track_caller]
    pub fn summary(&self) -> Value {
        self.view("summary").rows.remove(0)
    }

    /// The command that records with `flags`, which say whom.
    pub fn recorder(&self, flags: &str) -> Command {
        let mut command = self.command();
        command.arg("-o").arg(self.folder()).args(flags.split_whitespace());
        command
    }
}

impl View {
    /// Reads the JSON of the view `name`.
    #[track_caller]
    pub fn parse(name: &str, json: &str) -> Self {
        let json: Value = serde_json::from_str(json).unwrap();
        assert_eq!(json["view"].as_str(), name.split(' ').next());
        let notes: Vec<_> =
            json["notes"].as_array().unwrap().iter().map(|note| note.as_str().unwrap()).collect();
        Self { notes: notes.join("\n"), rows: json["rows"].as_array().unwrap().clone() }
    }

    /// The sum of `key` over the rows that `select` accepts.
    pub fn sum(&self, key: &str, select: impl Fn(&Value) -> bool) -> f64 {
        self.rows.iter().filter(|row| select(row)).map(|row| number(row, key)).sum()
    }

    /// The sum of `key` over the rows whose name contains `name`.
    pub fn sum_named(&self, key: &str, name: &str) -> f64 {
        self.sum(key, |row| text(row, "name").contains(name))
    }

    /// The one row in which `key` is `value`.
    #[track_caller]
    pub fn row(&self, key: &str, value: impl Into<Value>) -> &Value {
        let value = value.into();
        let rows: Vec<_> = self.rows.iter().filter(|row| row[key] == value).collect();
        assert_eq!(
            rows.len(),
            1,
            "rows with {key} = {value} among {}\n{}",
            Value::from(&self.rows[..self.rows.len().min(12)]),
            self.notes
        );
        rows[0]
    }
}

/// A number of a row.
#[track_caller]
pub fn number(row: &Value, key: &str) -> f64 {
    row[key].as_f64().unwrap_or_else(|| panic!("no number {key} in {row}"))
}

/// A string of a row.
#[track_caller]
pub fn text<'a>(row: &'a Value, key: &str) -> &'a str {
    row[key].as_str().unwrap_or_else(|| panic!("no string {key} in {row}"))
}

/// The functions of a row's frames, outermost first.
pub fn frame_names(row: &Value) -> Vec<&str> {
    row["frames"].as_array().unwrap().iter().map(|frame| text(frame, "function")).collect()
}
