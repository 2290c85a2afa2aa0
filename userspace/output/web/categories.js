// Time by category: bars, the tree from the run to each thread, and over time.

import { chart } from "./chart.js";
import { card, colour, el } from "./dom.js";
import { ofWorld, percent, time } from "./format.js";
import { column, table } from "./table.js";

/** @type {Record<string, string>} */
const CATEGORIES = {
  binary: "Binary", math: "Math", string: "String", memory: "Memory", io: "IO", system: "System",
  others: "Others", pthread: "Pthread", gpu: "GPU", omp: "OMP", mpi: "MPI",
};
const LEVELS = ["run", "node", "process", "thread"];

/** @type {(row: Row, least?: number) => string[]} */
export const categoriesIn = (row, least = 0.05) => Object.keys(CATEGORIES).filter((name) => row[`${name}_pct`] >= least);

/** @type {(category: string, text?: string, more?: string) => HTMLElement} */
export const swatch = (category, text = CATEGORIES[category], more = "") =>
  el("span", {}, el("span", { class: `swatch ${more}`, "data-category": category }), text);

/** @type {(entries: HTMLElement[]) => HTMLElement} */
export const legend = (entries) => el("ul", { class: "legend" }, ...entries.map((entry) => el("li", {}, entry)));

/**
 * Each part is a category, its weight, and what to say of it. `length` is from 0 to 1.
 * @type {(parts: [string, number, string][], length: number, more?: string) => HTMLElement}
 */
export const stackedBar = (parts, length, more = "") => {
  const attributes = { class: `stack ${more}`, style: `width: ${100 * length}%`, role: "img", "aria-label": parts.map((part) => part[2]).join(", ") };
  const sum = parts.reduce((total, part) => total + part[1], 0);
  return el("div", attributes, ...parts.map(([name, weight, title]) => el("span", { "data-category": name, style: `flex: ${weight / sum}`, title })));
};

/** @type {(row: Row, name: string) => string} */
const shareText = (row, name) => `${CATEGORIES[name]} ${percent(row[`${name}_pct`])}`;

/** @type {(row: Row, length: number, more?: string) => HTMLElement} */
const categoryBar = (row, length, more) => stackedBar(categoriesIn(row).map((name) => [name, row[`${name}_pct`], shareText(row, name)]), length, more);

/** @type {(run: Row) => HTMLElement[]} */
export const runBar = (run) => [categoryBar(run, 1, "large"), legend(categoriesIn(run).map((name) => swatch(name, shareText(run, name))))];

/** @type {(row: Row) => string} */
const levelTitle = (row) => {
  if (row.level === "thread") return `Thread ${row.thread} (${row.name}, ${row.id})`;
  if (row.level === "process") return row.rank === null ? `${row.name} (${row.id})` : `Rank ${row.rank}${ofWorld(row)} (${row.name}, ${row.id})`;
  return `${row.level === "run" ? "Run" : "Node"} ${row.id}`;
};

/** @type {(run: Row, shown: string[]) => Column[]} */
export const categoryColumns = (run, shown) => [
  column("level", "Part", { style: "text", value: levelTitle }),
  column("time_s", "Busiest thread"),
  column("shares", "Share of CPU time", {
    style: "wide",
    value: (row) => row.binary_pct ?? undefined,
    show: (_, row) => categoryBar(row, row.time_s / run.time_s),
  }),
  ...Object.keys(CATEGORIES).map((name) => column(`${name}_pct`, CATEGORIES[name], { hidden: !shown.includes(name) })),
];

/** @type {(view: View, run: Row) => Content} */
export const overTime = (view, run) => {
  if (view.rows.length < 2) return null;
  const names = categoriesIn(run).toReversed();
  const rows = [...view.rows, { ...view.rows.at(-1), start_s: view.rows.at(-1)?.end_s }];
  /** @type {(row: Row, name: string) => number} */
  const cores = (row, name) => (row.cores * (row[`${name}_pct`] ?? 0)) / 100;
  // Each area is drawn over the one before, so the tallest goes first.
  const tops = names.map((_, first) => rows.map((row) => names.slice(first).reduce((sum, name) => sum + cores(row, name), 0)));
  const plot = chart("Busy cores by category over time", [rows.map((row) => row.start_s), ...tops], () => ({
    scales: { x: { time: false }, y: { range: (_, __, most) => [0, most * 1.05] } },
    axes: [{ values: (_, ticks) => ticks.map((tick) => `${tick} s`) }, { label: "Busy cores" }],
    cursor: { points: { show: false } },
    series: [
      { label: "Time", value: (_, seconds) => (seconds === null ? "" : time(seconds)) },
      ...names.map((name) => ({
        label: CATEGORIES[name],
        stroke: colour(name),
        fill: colour(name),
        width: 0,
        points: { show: false },
        paths: uPlot.paths.stepped?.({ align: 1 }),
        /** @type {import("uplot").Series.Value} */
        value: (_, __, ___, index) => (index === null ? "" : cores(rows[index], name).toFixed(2)),
      })),
    ],
  }));
  return card("Over time", "Estimated from the samples. Drag to zoom, and double-click to return.", plot);
};

/** @type {(views: Record<string, View>) => Content[]} */
export const categoriesSection = ({ categories, over_time }) => {
  const [run, nodes] = [categories.rows[0], categories.rows.filter((row) => row.level === "node").length];
  /** @type {TableOptions} */
  const options = {
    depth: (row) => LEVELS.indexOf(row.level),
    isOpen: (row) => row.level === "run" || (row.level === "node" && nodes === 1) || categories.rows.length <= 16,
  };
  const hint = "A bar is as long as its busiest thread's CPU time. Where the MPI or OMP parts of bars differ, some wait for others.";
  return [
    card("From the run to each thread", hint, legend(categoriesIn(run).map((name) => swatch(name))), table(categories, categoryColumns(run, categoriesIn(run, 0.5)), options)),
    overTime(over_time, run),
  ];
};
