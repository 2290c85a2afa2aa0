// A view's rows as a table that sorts, searches, expands, and lets the reader choose columns.

import { button, el, field, fill, noteList, toggle } from "./dom.js";
import { byKey, count } from "./format.js";

/** @typedef {{row: Row, id: number, depth: number, isOpen: boolean, children: Branch[]}} Branch */

const ROWS_AT_ONCE = 60;

/** @type {(key: string, title: string, more?: Partial<Column>) => Column} */
export const column = (key, title, more = {}) => ({ key, title, ...more });

/**
 * A column for the MPI world if the run has several, and otherwise none.
 * @type {(rows: Row[]) => Column[]}
 */
export const worldColumn = (rows) => (rows.some((row) => "world" in row) ? [column("world", "World")] : []);

/** @type {(each: Column, row: Row) => any} */
const valueOf = (each, row) => (each.value ? each.value(row) : row[each.key]);

/** @type {(rows: Row[], options: TableOptions) => Branch[]} */
const branchesOf = (rows, options) => {
  /** @type {Branch[][]} */
  const [roots, open] = [[], []];
  rows.forEach((row, id) => {
    const branch = { row, id, depth: options.depth?.(row) ?? 0, isOpen: options.isOpen?.(row, id) ?? false, children: [] };
    while (open.length > 0 && open[open.length - 1].depth >= branch.depth) open.pop();
    (open.at(-1)?.children ?? roots).push(branch);
    open.push(branch);
  });
  return roots;
};

/**
 * Null is not known, and undefined does not apply.
 * @type {(each: Column, row: Row) => HTMLElement}
 */
const cellOf = (each, row) => {
  const value = valueOf(each, row);
  if (value === null || value === undefined) return el("td", { class: `faint ${each.style === "share" ? "" : (each.style ?? "")}` }, value === null && "n/a");
  const shown = each.show ? each.show(value, row) : byKey(each.key, value);
  const style = each.style === "share" ? `--share: ${Math.min(100, each.key.endsWith("_pct") ? value : 100 * value)}%` : undefined;
  return el("td", { class: each.style, style, title: typeof value === "string" ? value : undefined }, shown);
};

/**
 * Every key of the rows that has no column of its own is offered as one.
 * @type {(rows: Row[], columns: Column[]) => Column[]}
 */
const withOtherKeys = (rows, columns) => {
  const others = Object.keys(rows[0] ?? {}).filter((key) => !["frames", "runs"].includes(key) && columns.every((each) => each.key !== key));
  const styleOf = (/** @type {string} */ key) => (rows.some((row) => row[key] && typeof row[key] !== "number") ? "text" : undefined);
  return [...columns, ...others.map((key) => column(key, key, { hidden: true, style: styleOf(key) }))];
};

/** @type {(view: View, chosen: Column[], options?: TableOptions) => HTMLElement} */
export const table = (view, chosen, options = {}) => {
  const [columns, roots] = [withOtherKeys(view.rows, chosen), branchesOf(view.rows, options)];
  const [head, body] = [el("tr"), el("tbody")];
  let [query, limit, direction, sorted] = ["", options.rowsAtOnce ?? ROWS_AT_ONCE, 0, columns[0]];
  const more = button("", () => draw((limit *= 4)), { class: "more" });
  const shown = () => columns.filter((each) => !each.hidden);

  /** @type {(a: Branch, b: Branch) => number} */
  const order = (a, b) => {
    const [x, y] = [valueOf(sorted, a.row) ?? null, valueOf(sorted, b.row) ?? null];
    return x === null || y === null ? Number(x === null) - Number(y === null) : direction * (Number(x > y) - Number(x < y));
  };
  /** @type {(branch: Branch) => boolean} */
  const matches = ({ row }) => columns.some((each) => each.style?.startsWith("text") && String(valueOf(each, row) ?? "").toLowerCase().includes(query));

  /**
   * A search keeps what matches, what is within it, and what leads to it.
   * @type {(branches: Branch[], isFound: boolean, isTop?: boolean) => [Branch, boolean][]}
   */
  const lines = (branches, isFound, isTop) =>
    (direction && (isTop || !options.keepsChildren) ? branches.toSorted(order) : branches).flatMap((branch) => {
      const isMatch = isFound || matches(branch);
      const below = branch.isOpen || !isMatch ? lines(branch.children, isMatch) : [];
      return isMatch || below.length > 0 ? [[branch, below.length > 0], ...below] : [];
    });

  /** @type {(line: [Branch, boolean]) => HTMLElement} */
  const rowOf = ([branch, isExpanded]) => {
    const cells = shown().map((each) => cellOf(each, branch.row));
    const flip = () => {
      branch.isOpen = !isExpanded;
      draw(limit);
      body.querySelector(/** @type {"button"} */ (`[data-id="${branch.id}"]`))?.focus();
    };
    const attributes = { class: "twist", style: `margin-left: ${Math.min(branch.depth, 24) * 1.1}rem` };
    const twist = () => button("", flip, { ...attributes, "aria-label": "Expand", "aria-expanded": String(isExpanded), "data-id": String(branch.id) });
    if (options.depth) cells[0].prepend(branch.children.length > 0 ? twist() : el("span", attributes));
    return el("tr", {}, ...cells);
  };

  /** @type {(most: number) => void} */
  const draw = (most) => {
    const all = lines(roots, query === "", true);
    fill(body, all.length > 0 ? all.slice(0, most).map(rowOf) : [el("tr", {}, el("td", { class: "text faint" }, "Nothing matches."))]);
    more.hidden = all.length <= most;
    more.textContent = `Show more (${count(most)} of ${count(all.length)})`;
  };

  /** @type {(each: Column) => HTMLElement} */
  const headingOf = (each) => {
    const isText = each.style?.startsWith("text");
    const heading = el("th", { scope: "col", class: isText || each.style === "wide" ? "text" : undefined });
    const mark = () => each === sorted && direction && heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const sort = () => {
      direction = each === sorted && direction ? -direction : isText ? 1 : -1;
      sorted = each;
      for (const other of head.children) other.removeAttribute("aria-sort");
      mark();
      draw(limit);
    };
    mark();
    return fill(heading, [button(each.title, sort)]);
  };
  const drawAll = () => {
    fill(head, shown().map(headingOf));
    draw(limit);
  };

  const choices = columns.slice(1).map((each) =>
    toggle(each.title.replace("\n", " "), !each.hidden, (isOn) => {
      each.hidden = !isOn;
      drawAll();
    }),
  );
  const search = field("Search", (text) => {
    query = text;
    draw(limit);
  });
  const tools = el("div", { class: "tools" }, search, el("details", {}, el("summary", {}, "Columns"), el("div", { class: "choices" }, ...choices)));
  drawAll();
  const grid = el("div", { class: "scroll" }, el("table", {}, el("thead", {}, head), body));
  return el("div", {}, !options.isPlain && tools, grid, more, !options.isPlain && noteList(view.notes));
};
