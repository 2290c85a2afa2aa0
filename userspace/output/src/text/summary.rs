//! Where the time went, on one screen.

use bprof_analysis::Category;
use bprof_analysis::views::categories::{self, Level};
use bprof_analysis::views::summary::Row;

use super::grid::{self, Kind};
use super::numbers::{count, counted, percent, time};
use super::{Text, advice, printable};

const FUNCTIONS: usize = 5;
const CALLS: usize = 3;
const FINDINGS: usize = 3;
const CATEGORIES: usize = 3;
const BAR_WIDTH: f64 = 24.0;

impl Text for Row {
    fn render(rows: &[Self], width: usize) -> String {
        let Some(row) = rows.first() else { return String::new() };
        let sections = [
            textwrap::fill(&heading(row), width),
            category_bars(&row.highlights.categories, width),
            functions(row, width),
            calls(row, width),
            findings(row, width),
        ];
        sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

fn heading(row: &Row) -> String {
    let processes = match row.ranks {
        0 => counted(row.processes, "process", "processes"),
        ranks if ranks == row.processes => counted(ranks, "rank", "ranks"),
        ranks => format!(
            "{} in {}",
            counted(ranks, "rank", "ranks"),
            counted(row.processes, "process", "processes")
        ),
    };
    let worlds = (row.worlds > 1).then(|| format!("{} MPI worlds, ", row.worlds));
    let unsampled =
        (row.unsampled_s > 0.0).then(|| format!(" ({} of it estimated)", time(row.unsampled_s)));
    let hosts = match row.hosts.as_slice() {
        [host] => printable(host),
        hosts => counted(hosts.len(), "node", "nodes"),
    };
    let whole = row
        .complete_stacks_pct
        .map(|share| format!(", {}% with whole stacks", percent((share * 10.0).floor() / 10.0)));
    let cost = row
        .probe_overhead_pct
        .filter(|_| row.probe_cost_s > 0.0)
        .map(|share| format!("; probes cost a thread {}% at most (estimate)", percent(share)));
    format!(
        "{}: {}{processes}, {}, {} on {hosts}\n{}{}, {} lost\n{} of CPU time{}{}{}\n",
        printable(row.program.as_deref().unwrap_or("No program")),
        worlds.unwrap_or_default(),
        counted(row.threads, "thread", "threads"),
        time(row.duration_s),
        counted(row.samples as usize, "sample", "samples"),
        whole.unwrap_or_default(),
        counted(row.lost_events as usize, "event", "events"),
        time(row.cpu_s),
        unsampled.unwrap_or_default(),
        row.off_cpu_s.map(|seconds| format!(", {} off the CPU", time(seconds))).unwrap_or_default(),
        cost.unwrap_or_default(),
    )
}

fn category_bars(rows: &[categories::Row], width: usize) -> String {
    let Some(run) = rows.first().filter(|run| run.time_s > 0.0) else { return String::new() };
    let mut shares: Vec<_> = Category::ALL
        .into_iter()
        .filter_map(|category| Some((category, run.shares.percent(category)?)))
        .collect();
    shares.retain(|&(_, share)| share >= 0.05);
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    let bar = |share: f64| "█".repeat((share / 100.0 * BAR_WIDTH).round() as usize);
    let (largest, rest) = shares.split_at(shares.len().min(CATEGORIES));
    let lines = largest.iter().map(|&(category, share)| {
        vec![percent(share), category.title().into(), bar(share), spread(rows, category)]
    });
    let columns =
        [("CPU %", Kind::Number), ("Category", Kind::Word), ("", Kind::Word), ("", Kind::Detail)];
    let mut text = grid::render(&columns, lines, width);
    if !rest.is_empty() {
        let each: Vec<_> = rest
            .iter()
            .map(|&(category, share)| format!("{} {}", category.title(), percent(share)))
            .collect();
        let line = format!(
            "{:>5}  {}",
            percent(rest.iter().map(|(_, share)| share).sum::<f64>()),
            each.join(", ")
        );
        text += &(textwrap::fill(&line, width) + "\n");
    }
    text
}

/// The ranks with the least and the most of a category, which is where imbalance shows.
fn spread(rows: &[categories::Row], category: Category) -> String {
    let longest = rows.first().map_or(0.0, |run| run.time_s);
    let ranks =
        rows.iter().filter(|row| row.level == Level::Process && row.time_s > longest / 10.0);
    let mut shares: Vec<_> = ranks
        .filter_map(|row| Some((row.world, row.shares.percent(category)?, row.rank?)))
        .collect();
    shares.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    // Only the ranks of one world can wait for each other.
    let worlds = shares.chunk_by(|a, b| a.0 == b.0).filter(|ranks| ranks.len() > 1);
    let range = |ranks: &[(_, f64, _)]| ranks[ranks.len() - 1].1 - ranks[0].1;
    match worlds.max_by(|a, b| range(a).total_cmp(&range(b))) {
        Some([(world, least, low), .., (_, most, high)]) => {
            format!("{least:.0}% on rank {low} to {most:3.0}% on rank {high}{}", world.suffix())
        }
        _ => String::new(),
    }
}

fn functions(row: &Row, width: usize) -> String {
    let functions = row
        .highlights
        .functions
        .iter()
        .filter(|row| row.kind == "function" && row.time_s > 0.0)
        .take(FUNCTIONS);
    let lines = functions.map(|function| {
        vec![percent(function.coverage_pct), function.name.to_string(), function.module.to_string()]
    });
    let columns = [("CPU %", Kind::Number), ("Function", Kind::Function), ("Module", Kind::Word)];
    if row.cpu_s == 0.0 { String::new() } else { grid::render(&columns, lines, width) }
}

fn calls(row: &Row, width: usize) -> String {
    // An implicit task only repeats its region.
    let calls =
        row.highlights.calls.iter().filter(|call| call.name != "ompt_implicit_task").take(CALLS);
    let lines = calls.map(|call| vec![time(call.time_s), count(call.count), call.name.clone()]);
    let columns =
        [("Wall time", Kind::Number), ("Calls", Kind::Number), ("Traced function", Kind::Function)];
    if row.calls == 0 { String::new() } else { grid::render(&columns, lines, width) }
}

fn findings(row: &Row, width: usize) -> String {
    let lines: String = row
        .highlights
        .findings
        .iter()
        .take(FINDINGS)
        .map(|finding| advice::headline(finding, width))
        .collect();
    if lines.is_empty() { lines } else { format!("{}{lines}", advice::HEADING) }
}
