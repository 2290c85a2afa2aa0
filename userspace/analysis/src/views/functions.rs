//! Sampled time and events by function and loop, with the columns of MAQAO's table.

use std::collections::BTreeMap;
use std::sync::Arc;

use bprof_recording::Nanos;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Table;
use crate::category::Classifier;
use crate::events::Events;
use crate::run::{Location, Routine};
use crate::statistics::{Statistics, percent};
use crate::teams::Teams;
use crate::{Category, Run};

/// A function as it was compiled, with the code that was inlined into it, or one of its loops.
///
/// "Inclusive" adds the loops within, and never what is called.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// `function` or `loop`.
    pub kind: &'static str,
    /// Its name.
    pub name: Arc<str>,
    /// The file name of its module.
    pub module: Arc<str>,
    /// Its inclusive share of all sampled time.
    pub coverage_pct: f64,
    /// The same less the loops within it.
    pub coverage_excluding_loops_pct: f64,
    /// Its share together with all that it calls.
    pub with_callees_pct: f64,
    /// The threads that were sampled in it: for a loop, in its own body.
    pub threads: usize,
    /// Its inclusive samples.
    pub samples: u64,
    /// The CPU time that they stand for.
    pub time_s: f64,
    /// The function itself, or the one that the loop is in.
    pub function: Arc<str>,
    /// 1 for an outermost loop.
    pub loop_depth: Option<u32>,
    /// A loop's source file.
    pub file: Option<Arc<str>>,
    /// Its first line.
    pub first_line: Option<u32>,
    /// Its last line.
    pub last_line: Option<u32>,
    /// Whether a loop has none within it.
    pub innermost: Option<bool>,
    /// The most inclusive time of any thread. For a loop it is the sum of its nest's exclusive maxima.
    pub max_inclusive_s: f64,
    /// The most exclusive time of any thread.
    pub max_exclusive_s: f64,
    /// The inclusive time over the number of working threads.
    pub inclusive_wall_s: f64,
    /// The same for the exclusive time.
    pub exclusive_wall_s: f64,
    /// The standard deviation of its share of each of its threads' time, in points.
    pub deviation_coverage_pct: f64,
    /// That of their time in it.
    pub deviation_s: f64,
    /// The percentage of its time in each category that has any.
    pub categories: BTreeMap<Category, f64>,
    /// The floating-point instructions in the code of an innermost loop.
    pub fp_instructions: Option<u32>,
    /// The share of those that are scalar.
    pub scalar_pct: Option<f64>,
    /// That are 128 bits wide.
    pub vector_128_pct: Option<f64>,
    /// 256 bits wide.
    pub vector_256_pct: Option<f64>,
    /// 512 bits wide.
    pub vector_512_pct: Option<f64>,
    /// Instructions per cycle: inclusive for a function, and exclusive for a loop, as are the next and the events.
    pub ipc: Option<f64>,
    /// Billions of floating-point operations a second, of all threads together.
    pub gflops: Option<f64>,
    /// The compiler and its options.
    pub compilation_options: Option<Arc<str>>,
    /// The estimated count of each perf event, as `event:NAME`.
    #[serde(flatten)]
    pub events: BTreeMap<String, Option<f64>>,
    /// An index of [`Run::modules`].
    #[serde(skip)]
    pub(crate) module_index: usize,
    /// The samples in its own body.
    #[serde(skip)]
    pub(crate) own_samples: u64,
    /// The address of a loop's header.
    #[serde(skip)]
    pub(crate) loop_address: Option<u64>,
}

/// What was sampled in a function or a loop.
#[derive(Clone, Default)]
struct Totals {
    own_samples: u64,
    samples: u64,
    /// Inclusive and exclusive nanoseconds, by thread.
    threads: FxHashMap<usize, [u64; 2]>,
    categories: [u64; Category::ALL.len()],
    events: Vec<f64>,
    with_callees_ns: u64,
    /// The last entry that was counted, so that recursion counts once.
    counted: Option<usize>,
}

/// Copies of a function that the compiler made may share a name, and each has loops of its own.
#[derive(Default)]
struct Function<'a> {
    totals: Totals,
    routines: Vec<(&'a Routine, Vec<Totals>)>,
}

type Functions<'a> = FxHashMap<(usize, &'a Arc<str>), Function<'a>>;

/// What every row is measured against.
struct Scale<'a> {
    run: &'a Run,
    events: Events<'a>,
    thread_ns: Vec<u64>,
    all_ns: u64,
    working_threads: f64,
}

/// Every function on a sampled stack, by its own time. Each is followed by its loops, the longest first at each depth.
pub fn compute(run: &Run) -> Table<Row> {
    of_teams(run, &Teams::of(run))
}

pub(crate) fn of_teams(run: &Run, teams: &Teams) -> Table<Row> {
    let (events, mut thread_ns) = (Events::of(run), vec![0; run.threads.len()]);
    run.samples.iter().for_each(|samples| thread_ns[samples.thread] += samples.ns);
    let mut functions: Vec<_> = gather(run, &events).into_iter().collect();
    functions.sort_by_cached_key(|(key, function)| {
        (std::cmp::Reverse((function.totals.sum(0), function.totals.with_callees_ns)), *key)
    });
    let scale = Scale {
        run,
        events,
        thread_ns,
        all_ns: run.sampled_ns(),
        working_threads: teams.size() as f64,
    };
    let mut rows = Vec::new();
    for ((module, name), function) in functions {
        scale.add_rows(&mut rows, module, name, function);
    }
    let mut table = Table::of_samples("functions", run, rows);
    table.notes.extend(
        run.nodes
            .iter()
            .any(|node| !node.header.has_loops)
            .then(|| "Loops were not looked for in this recording.".into()),
    );
    table.notes.extend(scale.events.notes);
    table
}

fn gather<'a>(run: &'a Run, events: &Events<'_>) -> Functions<'a> {
    let (mut functions, classifier) = (Functions::default(), Classifier::new(run));
    for (index, samples) in run.samples.iter().enumerate() {
        let category = classifier.of_stack(samples.stack) as usize;
        for (depth, location) in run.locations_of(samples.stack).enumerate() {
            around(&mut functions, location, |totals, _, is_own| {
                if depth == 0 {
                    let [inclusive, exclusive] = totals.threads.entry(samples.thread).or_default();
                    *inclusive += samples.ns;
                    *exclusive += if is_own { samples.ns } else { 0 };
                    totals.samples += samples.count;
                    totals.own_samples += if is_own { samples.count } else { 0 };
                    totals.categories[category] += samples.ns;
                }
                if totals.counted.replace(index) != Some(index) {
                    totals.with_callees_ns += samples.ns;
                }
            });
        }
    }
    for count in &run.counts {
        let placed = events.place(&run.nodes[count.node].perf_events[count.event]);
        let Some(((event, factor), leaf)) = placed.zip(run.locations_of(count.stack).next()) else {
            continue;
        };
        around(&mut functions, leaf, |totals, is_function, is_own| {
            totals.events.resize(events.names.len(), 0.0);
            totals.events[event] += if is_function || is_own { count.weight * factor } else { 0.0 };
        });
    }
    functions
}

/// Visits the function of `location` and the loops around it, with whether each is the function, and the innermost.
fn around<'a>(
    functions: &mut Functions<'a>,
    location: &'a Location,
    mut visit: impl FnMut(&mut Totals, bool, bool),
) {
    let name = location.routine.as_ref().map_or(location.function(), |routine| &routine.name);
    let function = functions.entry((location.module, name)).or_default();
    visit(&mut function.totals, true, location.innermost_loop.is_none());
    let Some(routine) = &location.routine else { return };
    // Each node has its own record of a routine.
    let address =
        |routine: &Routine| (routine.loops.len(), routine.loops.first().map(|first| first.address));
    let index = function
        .routines
        .iter()
        .position(|(known, _)| address(known) == address(routine))
        .unwrap_or_else(|| {
            function.routines.push((routine, vec![Totals::default(); routine.loops.len()]));
            function.routines.len() - 1
        });
    for each in routine.nest(location.innermost_loop) {
        visit(&mut function.routines[index].1[each], false, Some(each) == location.innermost_loop);
    }
}

impl Totals {
    /// Over all threads: 0 for the inclusive time, and 1 for the exclusive.
    fn sum(&self, which: usize) -> u64 {
        self.threads.values().map(|ns| ns[which]).sum()
    }

    fn max_s(&self, which: usize) -> f64 {
        Nanos(self.threads.values().map(|ns| ns[which]).max().unwrap_or(0)).seconds()
    }
}

impl Scale<'_> {
    fn add_rows(
        &self,
        rows: &mut Vec<Row>,
        module_index: usize,
        name: &Arc<str>,
        mut function: Function<'_>,
    ) {
        let module = &self.run.modules[module_index].name;
        let named =
            |row: Row| Row { module: module.clone(), module_index, function: name.clone(), ..row };
        function
            .routines
            .sort_by_key(|(routine, _)| routine.loops.first().map(|first| first.address));
        let compilation_options =
            function.routines.iter().find_map(|(routine, _)| routine.producer.clone());
        rows.push(named(Row {
            kind: "function",
            name: name.clone(),
            compilation_options,
            ..self.figures(&function.totals, 0)
        }));
        let mut first_number = 1;
        // A function that was only passed through would add many rows of zeros.
        let is_shown = |totals: &Totals| {
            function.totals.samples > 0 || totals.with_callees_ns > 0 || !totals.events.is_empty()
        };
        for (routine, totals) in &function.routines {
            let mut children = FxHashMap::<Option<usize>, Vec<usize>>::default();
            let mut nest_max_s: Vec<_> = totals.iter().map(|totals| totals.max_s(1)).collect();
            for (index, each) in routine.loops.iter().enumerate().rev() {
                children.entry(each.parent).or_default().push(index);
                each.parent.into_iter().for_each(|parent| nest_max_s[parent] += nest_max_s[index]);
            }
            children.values_mut().for_each(|loops| {
                loops.sort_by_key(|&index| (totals[index].samples, totals[index].with_callees_ns))
            });
            let mut pending = children.get(&None).cloned().unwrap_or_default();
            while let Some(index) = pending.pop() {
                let (each, inner) = (&routine.loops[index], children.get(&Some(index)));
                if !is_shown(&totals[index]) {
                    continue;
                }
                pending.extend(inner.into_iter().flatten());
                let place = each.lines.as_ref().map_or(
                    format!("{:#x}", each.address),
                    |(file, first, last)| {
                        format!("{}:{first}-{last}", file.rsplit('/').next().unwrap_or(file))
                    },
                );
                let instructions = inner.is_none().then(|| {
                    each.widths.iter().fold(0, |sum: u32, &count| sum.saturating_add(count))
                });
                let [scalar_pct, vector_128_pct, vector_256_pct, vector_512_pct] =
                    each.widths.map(|count| percent(count.into(), instructions?.into()));
                rows.push(named(Row {
                    kind: "loop",
                    name: format!("Loop {} - {place} - {module}", first_number + index).into(),
                    loop_depth: Some(each.depth),
                    loop_address: Some(each.address),
                    file: each.lines.as_ref().map(|lines| lines.0.clone()),
                    first_line: each.lines.as_ref().map(|lines| lines.1),
                    last_line: each.lines.as_ref().map(|lines| lines.2),
                    innermost: Some(inner.is_none()),
                    max_inclusive_s: nest_max_s[index],
                    fp_instructions: instructions,
                    scalar_pct,
                    vector_128_pct,
                    vector_256_pct,
                    vector_512_pct,
                    ..self.figures(&totals[index], 1)
                }));
            }
            first_number += routine.loops.len();
        }
    }

    /// `which` time the threads, deviations and rates go by, as in [`Totals::sum`].
    fn figures(&self, totals: &Totals, which: usize) -> Row {
        let share = |ns| percent(ns, self.all_ns).unwrap_or_default();
        let wall_s = [0, 1].map(|which| Nanos(totals.sum(which)).seconds() / self.working_threads);
        let mut threads: Vec<_> = totals
            .threads
            .iter()
            .map(|(&thread, ns)| (thread, ns[which]))
            .filter(|&(_, ns)| ns > 0)
            .collect();
        threads.sort_unstable();
        let mut counts = totals.events.clone();
        counts.resize(self.events.names.len(), 0.0);
        let categories = Category::ALL.into_iter().zip(totals.categories).filter(|&(_, ns)| ns > 0);
        let events = self.events.names.iter().zip(&counts);
        Row {
            coverage_pct: share(totals.sum(0)),
            coverage_excluding_loops_pct: share(totals.sum(1)),
            with_callees_pct: share(totals.with_callees_ns),
            threads: threads.len(),
            samples: totals.samples,
            own_samples: totals.own_samples,
            time_s: Nanos(totals.sum(0)).seconds(),
            max_inclusive_s: totals.max_s(0),
            max_exclusive_s: totals.max_s(1),
            inclusive_wall_s: wall_s[0],
            exclusive_wall_s: wall_s[1],
            deviation_coverage_pct: Statistics::from_iter(
                threads.iter().filter_map(|&(thread, ns)| percent(ns, self.thread_ns[thread])),
            )
            .deviation(),
            deviation_s: Statistics::from_iter(threads.iter().map(|&(_, ns)| Nanos(ns).seconds()))
                .deviation(),
            categories: categories
                .filter_map(|(category, ns)| Some((category, percent(ns, totals.sum(0))?)))
                .collect(),
            ipc: self.events.ipc(&counts),
            gflops: self.events.gflops(&counts, wall_s[which]),
            events: events
                .map(|((name, is_counted), count)| {
                    (format!("event:{name}"), is_counted.then(|| count.round()))
                })
                .collect(),
            ..Row::default()
        }
    }
}
