// The first screen: what ran, what to do about it, and how far the data can be trusted.

import { categoryColumns, overTime, runBar } from "./categories.js";
import { functionColumn } from "./code.js";
import { card, el, figures, noteList, pair } from "./dom.js";
import { count, percent, time } from "./format.js";
import { column, table, worldColumn } from "./table.js";

const LEADERS = 8;

/** @type {(view: View) => HTMLElement} */
const findingsCard = (view) => {
  const each = view.rows.map((row) => {
    const text = [el("p", {}, el("strong", {}, row.finding)), el("p", { class: "faint" }, row.evidence), el("p", {}, `Next: ${row.next_step}`)];
    return el("div", { class: "finding" }, el("span", { class: "gain" }, `${row.potential_pct.toFixed(0)}%`), el("div", {}, ...text));
  });
  const hint = each.length > 0 ? "Each with an estimate of the elapsed time that fixing only that would save." : "No rule found a fault that costs 5% of the run.";
  return card("Findings", hint, ...each);
};

/** @type {(views: Record<string, View>) => HTMLElement} */
const trustCard = (views) => {
  const run = views.summary.rows[0];
  const whole = run.complete_stacks_pct;
  const estimated = [...(views.openmp?.rows ?? []).filter((row) => row.estimated && row.thread === null), ...(views.gpu?.rows ?? []).filter((row) => row.timing === "estimated")];
  const facts = figures([
    ["Samples", count(run.samples)],
    ["Whole stacks", whole === null ? "n/a" : percent(Math.floor(whole * 10) / 10), whole < 99],
    ["Lost events", count(run.lost_events), run.lost_events > 0],
    ["Shed probes", count(run.shed_probes.length), run.shed_probes.length > 0],
    ["Estimated regions and kernels", count(estimated.length), estimated.length > 0],
    ["Probe cost, estimated", run.probe_overhead_pct === null ? "n/a" : percent(run.probe_overhead_pct)],
    ["Recording", run.cut_short ? "cut short" : "whole", run.cut_short],
  ]);
  return card("How far to trust this", "", facts, noteList(views.summary.notes));
};

/**
 * The processes, or the threads of the only one. Of many, those with the least and the most of the program's own code.
 * @type {(categories: View) => Content}
 */
const balance = ({ rows }) => {
  const busy = (/** @type {string} */ level) => rows.filter((row) => row.level === level && row.time_s > rows[0].time_s / 10);
  const all = busy("process").length > 1 ? busy("process") : busy("thread");
  const sorted = all.toSorted((a, b) => b.time_s * b.binary_pct - a.time_s * a.binary_pct);
  const shown = all.length > LEADERS ? [...sorted.slice(0, LEADERS / 2), ...sorted.slice(-LEADERS / 2)] : all;
  const notes = shown.length < all.length ? [`Of ${count(all.length)}, these have the most and the least time in the program's own code.`] : [];
  return all.length > 1 && el("div", {}, table({ rows: shown, notes }, categoryColumns(rows[0], []), { isPlain: true }), noteList(notes));
};

/** @type {(view: View) => Content} */
const efficiencyCard = (view) => {
  const name = (/** @type {Row} */ row) => row.metric.replaceAll("_", " ").replace("openmp", "OpenMP").replace("mpi", "MPI");
  const columns = [column("metric", "Metric", { style: "text name", value: name }), ...worldColumn(view.rows), column("value", "Value", { style: "share", show: (value) => value.toFixed(2) })];
  const rows = table(view, columns, { depth: (row) => row.depth, isOpen: (row) => row.depth === 0, isPlain: true, rowsAtOnce: 18 });
  return view.rows.length > 0 && card("Efficiency", "POP's metrics, estimated from samples. Under 0.8 is poor.", rows);
};

/** @type {(view: View) => Content} */
const worldsCard = (view) => {
  const columns = [
    column("program", "Program", { style: "text name" }),
    column("world", "World"),
    column("ranks", "Ranks"),
    column("nodes", "Nodes"),
    column("start_s", "Start"),
    column("end_s", "End"),
    column("cpu_s", "CPU time"),
  ];
  const hint = "Each launch has ranks of its own. A figure that names no world is over all of them; `export --world N` makes the page of one.";
  return view.rows.length > 1 && card("MPI worlds", hint, table(view, columns, { isPlain: true, rowsAtOnce: LEADERS }));
};

/** @type {(views: Record<string, View>) => Content[]} */
export const overviewSection = (views) => {
  const [run, shares] = [views.summary.rows[0], views.categories.rows[0]];
  const hot = views.functions.rows.filter((row) => row.kind === "function" && row.time_s > 0).slice(0, LEADERS);
  const hotColumns = [functionColumn("Function"), column("coverage_pct", "Own time", { style: "share" })];
  const hasGaps = run.cut_short || run.lost_events > 0 || run.shed_probes.length > 0 || run.complete_stacks_pct < 99;
  const size = figures([
    ["Wall time", time(run.duration_s)],
    ["CPU time", time(run.cpu_s) + (run.unsampled_s > 0 ? `, ${time(run.unsampled_s)} of it estimated` : "")],
    ["Nodes", count(run.hosts.length)],
    run.ranks > 0 ? ["Ranks", count(run.ranks)] : ["Processes", count(run.processes)],
    ["Threads", count(run.threads)],
    ["Traced calls", count(run.calls)],
    ["Gaps in the data", hasGaps ? "yes, see below" : "none large", hasGaps],
  ]);
  return [
    el("section", { class: "card", "aria-label": "Size" }, size),
    worldsCard(views.worlds),
    findingsCard(views.findings),
    run.cpu_s > 0 && card("Time by category", "", ...runBar(shares), balance(views.categories)),
    run.cpu_s > 0 && pair(card("Hottest functions", "By their own share of the CPU time.", table({ rows: hot, notes: [] }, hotColumns, { isPlain: true })), efficiencyCard(views.efficiency)),
    overTime(views.over_time, shares),
    trustCard(views),
  ];
};
