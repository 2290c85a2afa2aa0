// The sections on the program's code: functions and loops, traced calls, stacks and libraries.

import { swatch } from "./categories.js";
import { card, el } from "./dom.js";
import { ofWorld, shortName, sourceLine } from "./format.js";
import { column, table } from "./table.js";

const NAME_ROOM = 42;

/** @type {(title: string) => Column} */
export const functionColumn = (title) =>
  column("name", title, { style: "text name", show: (name, row) => (row.kind === "loop" ? name.slice(0, -` - ${row.module}`.length) : shortName(name, NAME_ROOM)) });

/** @type {(row: Row) => string | undefined} */
const arithmetic = (row) => {
  const widths = Object.entries({ scalar: row.scalar_pct, "128-bit": row.vector_128_pct, "256-bit": row.vector_256_pct, "512-bit": row.vector_512_pct });
  return widths.filter(([, share]) => share > 0).map(([name, share]) => `${share.toFixed(0)}% ${name}`).join(", ") || undefined;
};

/** @type {(view: View) => Content[]} */
export const functionsSection = (view) => {
  const counted = Object.keys(view.rows[0]).filter((key) => /^(event:|ipc$|gflops$)/.test(key) && view.rows.some((row) => row[key] !== null));
  const columns = [
    functionColumn("Function or loop"),
    column("coverage_pct", "Own time", { style: "share" }),
    column("with_callees_pct", "With callees", { style: "share" }),
    column("time_s", "CPU time"),
    column("threads", "Threads"),
    ...counted.map((key) => column(key, key.replace("event:", ""))),
    column("arithmetic", "Arithmetic", { style: "text", value: arithmetic }),
    column("module", "Module", { style: "text" }),
  ];
  const rows = table(view, columns, { depth: (row) => row.loop_depth ?? 0, isOpen: (row) => row.coverage_pct >= 20 });
  return [card("Functions and loops", "Own time includes loops and inlined code. Arithmetic is the width of an innermost loop's floating-point instructions.", rows)];
};

/** @type {(row: Row) => string} */
const callTitle = (row) => (row.depth > 0 ? row.name : `${row.name}, ${row.rank === null ? `process ${row.pid}` : `rank ${row.rank}${ofWorld(row)}`}, thread ${row.thread}`);

/** @type {(view: View) => Content[]} */
export const treeSection = (view) => {
  const columns = [
    column("name", "Call", { style: "text name", value: callTitle }),
    column("thread", "Thread"),
    column("count", "Calls"),
    column("sum_s", "Total"),
    column("mean_s", "Mean"),
    column("max_s", "Longest"),
    column("self_pct", "Self", { style: "share" }),
    column("shed_at_s", "Shed at", { value: (row) => row.shed_at_s ?? undefined, hidden: view.rows.every((row) => row.shed_at_s === null) }),
  ];
  return [card("Traced calls", "Wall time, measured by probes.", table(view, columns, { depth: (row) => row.depth, isOpen: (_, index) => index < 40 }))];
};

/**
 * Each stack is a row, with its frames below it, innermost first.
 * @type {(view: View, columns: Column[]) => HTMLElement}
 */
const stackTable = (view, columns) => {
  const rows = view.rows.flatMap((row) => {
    const { function: name = "[no frames]", ...innermost } = row.frames.at(-1) ?? {};
    return [{ ...row, function: name, ...innermost }, ...row.frames.toReversed().slice(1)];
  });
  /** @type {Column["show"]} */
  const show = (name, row) => el("span", {}, shortName(name, NAME_ROOM), row.inlined && el("em", { class: "faint" }, " inlined"), row.incomplete_reason && el("span", { class: "warning" }, ` incomplete: ${row.incomplete_reason}`));
  const places = [column("line", "Source", { style: "text", value: sourceLine }), column("module", "Module", { style: "text" })];
  /** @type {TableOptions} */
  const options = { depth: (row) => Number(!row.frames), isOpen: (_, index) => index === 0, keepsChildren: true };
  return table({ ...view, rows }, [column("function", "Innermost frame, then its callers", { style: "text name", show }), ...columns, ...places], options);
};

/** @type {(view: View) => Content[]} */
export const stacksSection = (view) => [
  card("Full stacks", "CPU time by whole stack.", stackTable(view, [column("exclusive_pct", "Share", { style: "share" }), column("exclusive_s", "CPU time"), column("samples", "Samples")])),
];

/** @type {(view: View) => Content[]} */
export const waitsSection = (view) => {
  const columns = [column("time_s", "Time"), column("count", "Waits"), column("threads", "Threads"), column("state", "State", { style: "text" })];
  return [card("Time off the CPU", "A runnable thread was short of a CPU. Helper threads sleep for most of a run, which costs nothing.", stackTable(view, columns))];
};

/** @type {(view: View) => Content[]} */
export const librariesSection = (view) => {
  const columns = [
    column("path", "Path", { style: "text name" }),
    column("category", "Category", { style: "text", show: (name) => swatch(name) }),
    column("samples_pct", "Share", { style: "share" }),
    column("samples", "Samples"),
    column("build_id", "Build id", { style: "text", show: (id) => id.slice(0, 12) }),
  ];
  return [card("Libraries", "Every file that the job mapped.", table(view, columns))];
};
