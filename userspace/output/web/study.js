// The sections of a comparison of runs.

import { chart } from "./chart.js";
import { functionColumn } from "./code.js";
import { card, colour, el, pair } from "./dom.js";
import { percent, ratio } from "./format.js";
import { regionTitle } from "./runtimes.js";
import { column, table } from "./table.js";

/**
 * The runs are evenly spaced, by their threads, since several may have the same number.
 * @type {(title: string, rows: Row[], key: string, ideal: (row: Row) => number) => HTMLElement}
 */
const curve = (title, rows, key, ideal) => {
  const runs = rows.toSorted((a, b) => a.threads - b.threads);
  /** @type {import("uplot").Series.Value} */
  const value = (_, number) => (number === null ? "" : ratio(number));
  const plot = chart(`${title} against the ideal`, [runs.map((_, index) => index), runs.map((row) => row[key]), runs.map(ideal)], () => ({
    scales: { x: { time: false, range: [-0.25, runs.length - 0.75] }, y: { range: (_, __, most) => [0, most * 1.1] } },
    axes: [{ splits: () => runs.map((_, index) => index), values: () => runs.map((row) => row.label) }, {}],
    cursor: { drag: { x: false } },
    series: [
      { label: "Run", value: (_, index) => runs[index]?.label ?? "" },
      { label: title, stroke: colour("accent"), width: 2.5, points: { show: true, size: 8, fill: colour("accent") }, value },
      { label: "Ideal", stroke: colour("faint"), width: 1.5, dash: [6, 5], points: { show: false }, value },
    ],
  }));
  return card(title, "", plot);
};

/** @type {(view: View) => Content[]} */
const scalingSection = (view) => {
  const titles = { threads: "Threads", time_s: "Elapsed", speedup: "Speed-up", ideal_speedup: "Ideal", efficiency: "Efficiency" };
  const factors = { useful_s: "Mean useful", computation_scaling: "Computation", parallel_efficiency: "Parallel", most_useful_s: "Most useful", load_balance: "Balance", communication_efficiency: "Communication" };
  const columns = [column("label", "Run", { style: "text" }), ...Object.entries({ ...titles, ...factors }).map(([key, title]) => column(key, title))];
  return [
    pair(curve("Speed-up", view.rows, "speedup", (row) => row.ideal_speedup), curve("Efficiency", view.rows, "efficiency", () => 1)),
    card("Whole runs", "Each against the first. The columns after Efficiency are POP's metrics and the times per thread that they follow from, estimated from samples.", table(view, columns)),
  ];
};

/** A loop is compared by its own body, without its inner loops. @type {Record<string, string>} */
const OF_LOOPS = { coverage_pct: "coverage_excluding_loops_pct", inclusive_wall_s: "exclusive_wall_s" };

/**
 * A column of each run for each of `keys`. The first run has nothing to scale against.
 * @type {(labels: string[], keys: Record<string, string>) => Column[]}
 */
const ofEachRun = (labels, keys) =>
  labels.flatMap((label, index) =>
    Object.entries(keys).map(([key, title]) =>
      column(`${index}.${key}`, `${label}\n${title}`, {
        value: (row) => ("coverage_pct" in row.runs[index] ? row.runs[index][(row.kind === "loop" && OF_LOOPS[key]) || key] : undefined),
        show: key === "efficiency" ? (value, row) => (row.runs[index].is_new ? "new" : el("span", { class: value < 0.8 ? "warning" : undefined }, ratio(value))) : undefined,
        hidden: index === 0 && ["ideal_speedup", "efficiency", "potential_speedup_pct"].includes(key),
      }),
    ),
  );

/** @type {(view: View, labels: string[]) => Content[]} */
const binsSection = (view, labels) =>
  Array.from(Map.groupBy(view.rows, (row) => row.of), ([of, both]) => {
    const cards = Array.from(Map.groupBy(both, (row) => row.by), ([by, rows]) => {
      /** @type {Column[]} */
      const runs = labels.map((label, index) => column(`${index}_pct`, label, { style: "share", value: (row) => row.runs[index].coverage_pct || undefined, show: percent }));
      const title = `${of === "openmp" ? "Regions" : "Functions"} by ${by === "speedup" ? "speed-up" : by}`;
      return card(title, `The share of each run's ${of === "openmp" ? "elapsed" : "CPU"} time in each bin.`, table({ rows, notes: [] }, [column("bin", "Bin", { style: "text" }), ...runs], { isPlain: true }));
    });
    return pair(...cards);
  });

/** @type {(view: View, labels: string[]) => Content[]} */
const loadedSection = (view, labels) => {
  /** @type {(row: Row, index: number) => string} */
  const state = (row, index) => {
    const first = row.runs.find((/** @type {Row} */ run) => run.loaded);
    return row.runs[index].loaded ? (row.runs[index].build_id === first.build_id ? "yes" : "other build") : "no";
  };
  const runs = labels.map((label, index) => column(String(index), label, { value: (row) => state(row, index) }));
  return [card("Libraries that each run loaded", "Those that differ come first.", table(view, [column("path", "Path", { style: "text name" }), ...runs]))];
};

/** @type {(study: Record<string, View>) => Section[]} */
export const studySections = ({ scaling, functions, openmp, bins, libraries }) => {
  const labels = scaling.rows.map((row) => row.label);
  const hint = "Gain is the share of the run's time that ideal scaling of the row's own code would save.";
  const scales = { ideal_speedup: "Ideal speed-up", efficiency: "Efficiency", potential_speedup_pct: "Gain" };
  const code = [functionColumn("Function or loop"), ...ofEachRun(labels, { coverage_pct: "Share of CPU", inclusive_wall_s: "CPU per thread", ...scales })];
  /** @type {TableOptions} */
  const nests = { depth: (row) => row.loop_depth ?? 0, isOpen: (row) => row.runs.some((/** @type {Row} */ run) => run.coverage_pct >= 20) };
  const title = (/** @type {Row} */ row) => regionTitle(row) + (typeof row.world === "number" ? ` of world ${row.world}` : "") + (row.runs.some((/** @type {Row} */ run) => run.estimated) ? " (estimated)" : "");
  const regions = [column("region", "Region", { style: "text name", value: title }), ...ofEachRun(labels, { coverage_pct: "Share of run", wall_s: "Elapsed per rank", ...scales })];
  return [
    ["Scaling", true, () => scalingSection(scaling)],
    ["Functions", functions.rows.length > 0, () => [card("Functions and loops, side by side", hint, table(functions, code, nests))]],
    ["OpenMP", openmp.rows.length > 0, () => [card("Parallel regions, side by side", hint, table(openmp, regions))]],
    ["Bins", bins.rows.length > 0, () => binsSection(bins, labels)],
    ["Libraries", libraries.rows.length > 0, () => loadedSection(libraries, labels)],
  ];
};
