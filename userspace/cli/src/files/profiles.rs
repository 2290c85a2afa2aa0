//! The timemory files: a text table and two JSON files for each metric.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use bprof_analysis::Error::Interrupted;
use bprof_analysis::profile::{self, Metric, Profile, Shape};
use bprof_output::Measure;
use bprof_output::timemory::{self, Form, Report, Style};

use super::bounded::{Limit, Written};
use super::{Files, Kind};
use crate::naming::Naming;
use crate::settings::{Key, table};

/// Each form with the setting that turns it on, the ending of its file, and its format.
const FORMS: [(Form, Key, &str, &str); 3] = [
    (Form::Text, Key::TEXT_OUTPUT, ".txt", "text"),
    (Form::Flat, Key::JSON_OUTPUT, ".json", "json"),
    (Form::Tree, Key::TREE_OUTPUT, ".tree.json", "json"),
];
/// A file takes whole blocks of the disk, which matters when each of many processes has its own.
const BLOCK_BYTES: u64 = 4096;

/// The trees that share a set of files, and those files.
struct FileSet<'a> {
    report: Report<'a>,
    files: Vec<(Form, PathBuf, Kind)>,
}

impl<'a> Files<'a> {
    /// Writes every row of every metric. `console` gets the tables if the settings say so.
    pub fn timemory(&mut self, folder: &Path, console: &mut dyn Write) -> Result<()> {
        for metric in self.metrics() {
            let profile = self.profile(metric)?;
            for FileSet { report, files } in self.file_sets(&profile, None, folder) {
                for (form, path, kind) in files {
                    self.write(&path, kind, |file| Ok(report.write(form, file)?))?;
                }
                self.print_table(&report, console)?;
            }
        }
        Ok(())
    }

    /// Writes as many rows of one metric as its files together have room for.
    pub(super) fn bounded_profile(
        &mut self,
        metric: Metric,
        folder: &Path,
        limit: &Limit,
    ) -> Result<Written> {
        let whole = self.profile(metric)?;
        let forms = FORMS.iter().filter(|(_, key, ..)| self.settings.is_on(*key));
        let row_bytes: u64 = forms.map(|(form, ..)| form.usual_row_bytes(&whole)).sum();
        let room = limit.bytes.checked_div(row_bytes).map_or(usize::MAX, |rows| rows as usize);
        // The estimate only saves attempts. What is written has always been measured.
        if whole.rows() / 2 <= room && self.write_within(&whole, None, folder, limit)? {
            return Ok(Written::Whole);
        }
        let sizes = std::iter::successors(Some(room), |rows| Some(rows / 2));
        for rows in sizes.take_while(|&rows| rows > 0) {
            let mut part = whole.heaviest(self.run, rows);
            part.notes.push(format!(
                "This file is a part: it has {} of {} rows, those of the call paths with the most time. `bpftrace-prof export DIR --format timemory -o FOLDER` writes all.",
                part.rows(),
                whole.rows()
            ));
            if self.write_within(&part, Some(rows), folder, limit)? {
                return Ok(Written::Part);
            }
        }
        Ok(Written::Nothing)
    }

    pub(super) fn metrics(&self) -> Vec<Metric> {
        let sampled = [Metric::SamplingCpuClock, Metric::SamplingWallClock]
            .into_iter()
            .filter(|_| self.settings.is_on(Key::USE_SAMPLING));
        [Metric::WallClock, Metric::Roctracer].into_iter().chain(sampled).collect()
    }

    /// Writes the files of `profile` if together they are within the limit, and says whether they were.
    fn write_within(
        &mut self,
        profile: &Profile,
        most_nodes: Option<usize>,
        folder: &Path,
        limit: &Limit,
    ) -> Result<bool> {
        let (sets, mut left) = (self.file_sets(profile, most_nodes, folder), limit.bytes);
        let mut measured = Vec::new();
        for FileSet { report, files } in &sets {
            for file @ (form, ..) in files {
                if self.progress.is_interrupted() {
                    return Err(Interrupted.into());
                }
                let mut measure = Measure::up_to(left);
                let is_complete = report.write(*form, &mut measure).is_ok();
                match left.checked_sub(measure.bytes().next_multiple_of(BLOCK_BYTES)) {
                    Some(rest) if is_complete => left = rest,
                    _ => return Ok(false),
                }
                measured.push((report, file, measure));
            }
        }
        for (report, (form, path, kind), measure) in measured {
            self.write_measured((path, *kind), &measure, |file| Ok(report.write(*form, file)?))?;
        }
        sets.iter().try_for_each(|set| self.print_table(&set.report, &mut io::stderr()))?;
        Ok(true)
    }

    fn profile(&self, metric: Metric) -> Result<Profile> {
        self.progress.begin(format!("writing {}", timemory::name(metric)));
        Ok(profile::compute(self.run, metric, self.shape())?)
    }

    /// Ranks whose files have one name share them. `most_nodes` is for the `.tree.json` files of all sets together.
    fn file_sets<'p>(
        &self,
        profile: &'p Profile,
        most_nodes: Option<usize>,
        folder: &Path,
    ) -> Vec<FileSet<'p>>
    where
        'a: 'p,
    {
        let (run, metric, name) = (self.run, profile.metric, timemory::name(profile.metric));
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for tree in &profile.trees {
            let naming = Naming { process: run.process(tree.process), ..self.naming() };
            let paths = FORMS.map(|(_, _, ending, _)| folder.join(naming.file(name, ending)));
            by_name.entry(paths).or_default().push(tree);
        }
        let sets = by_name.into_iter().map(|(paths, trees)| {
            let files = FORMS.into_iter().zip(paths);
            let files = files
                .filter(|((_, key, ..), _)| self.settings.is_on(*key))
                .map(|((form, _, _, format), path)| (form, path, (format, name)));
            let most_nodes = most_nodes.map(|most| most / profile.trees.len() * trees.len());
            let (notes, shape, style) = (&profile.notes, self.shape(), self.style());
            let report = Report { run, metric, trees, notes, shape, style, most_nodes };
            FileSet { report, files: files.collect() }
        });
        sets.collect()
    }

    fn print_table(&self, report: &Report<'_>, console: &mut dyn Write) -> io::Result<()> {
        if !self.settings.is_on(Key::COUT_OUTPUT) {
            return Ok(());
        }
        self.progress.clear();
        report.write(Form::Text, &mut BufWriter::new(console))
    }

    fn shape(&self) -> Shape {
        let settings = self.settings;
        Shape {
            collapse_threads: settings.is_on(Key::COLLAPSE_THREADS),
            collapse_processes: settings.is_on(Key::COLLAPSE_PROCESSES),
            flat: settings.is_on(Key::FLAT_PROFILE),
            timeline: settings.is_on(Key::TIMELINE_PROFILE),
            inlines: settings.is_on(Key::SAMPLING_INCLUDE_INLINES),
            max_depth: settings.number(Key::MAX_DEPTH),
        }
    }

    fn style(&self) -> Style {
        let settings = self.settings;
        Style {
            unit: table::unit(settings.text(Key::TIMING_UNITS)).unwrap_or(timemory::UNITS[0]),
            precision: settings.number(Key::TIMING_PRECISION) as usize,
            scientific: settings.is_on(Key::TIMING_SCIENTIFIC),
            max_width: settings.number(Key::MAX_WIDTH) as usize,
        }
    }
}
