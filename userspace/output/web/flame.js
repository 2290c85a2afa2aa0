// The flame graph, with its zoom, search, inversion and filters by world and rank.

import { categoriesIn, legend, swatch } from "./categories.js";
import { button, card, el, field, fill, noteList, toggle } from "./dom.js";
import { calleesFirst, callersFirst, matchedTime, ownTimes } from "./flame-tree.js";
import { percent, shortName, time } from "./format.js";

/** @typedef {import("./flame-tree.js").Box} FlameBox */

const ROW_PIXELS = 21;
/** A narrower box would be about a pixel wide. Zooming shows it. */
const LEAST_WIDTH = 0.001;

/**
 * Reads `0-3,7`. It gives null for anything else.
 * @type {(text: string) => ((numbers: number[]) => boolean) | null}
 */
const numberFilter = (text) => {
  const ranges = text.replace(/\s*-\s*/g, "-").split(/[\s,]+/).filter(Boolean).map((range) => /^(\d+)(?:-(\d+))?$/.exec(range));
  if (ranges.includes(null)) return null;
  return (numbers) => ranges.length === 0 || numbers.some((number) => ranges.some((range) => range && number >= +range[1] && number <= +(range[2] ?? range[1])));
};

/** @type {(box: FlameBox, key: string) => FlameBox | undefined} */
const neighbour = (box, key) => {
  const siblings = box.parent?.children() ?? [];
  const at = siblings.indexOf(box);
  return { ArrowUp: box.parent, ArrowDown: box.children()[0], ArrowLeft: siblings[at - 1], ArrowRight: siblings[at + 1] }[key];
};

/** @type {(flame: Flame, run: Row) => Content[]} */
export const flameSection = (flame, run) => {
  const [graph, readout, found] = [el("div", { class: "flame" }), el("p", { class: "readout" }), el("span", { role: "status" })];
  let [own, isInverted, query] = [ownTimes(flame, () => true), false, ""];
  let root = callersFirst(flame, own);
  let zoomed = root;
  /** @type {Map<FlameBox, HTMLElement>} */
  const drawn = new Map();

  /** @type {(box: FlameBox, depth: number, left: number, width: number, mark?: string) => void} */
  const place = (box, depth, left, width, mark = "") => {
    const frame = flame.frames[box.frame];
    const tag = frame.inlined ? " [inlined]" : "";
    const title = `${percent((100 * box.micros) / (root.micros || 1))}, ${time(box.micros / 1e6)}: ${frame.function}${tag}${frame.module && ` (${frame.module})`}`;
    const isMatch = query !== "" && frame.function.toLowerCase().includes(query);
    const element = button(width > 0.02 ? shortName(frame.function, width * 140) + tag : "", () => zoom(box), {
      class: `frame ${mark} ${frame.inlined ? "inlined hatched" : ""} ${isMatch ? "match" : ""}`,
      style: `top: ${depth * ROW_PIXELS}px; left: ${100 * left}%; width: ${100 * width}%`,
      "data-category": frame.category,
      tabindex: box === zoomed ? "0" : "-1",
      title,
    });
    for (const event of ["mouseenter", "focus"]) element.addEventListener(event, () => (readout.textContent = title));
    element.addEventListener("keydown", (event) => {
      const next = neighbour(box, event.key);
      if (event.key.startsWith("Arrow")) event.preventDefault();
      if (event.key === "Escape") zoom(root);
      if (next) drawn.get(next)?.focus();
    });
    drawn.set(box, element);
  };

  const draw = () => {
    drawn.clear();
    let depth = 0;
    for (let box = zoomed.parent; box; box = box.parent) depth++;
    for (let box = zoomed.parent, above = depth; box; box = box.parent) place(box, --above, 0, 1, "above");
    /** @type {[FlameBox, number][]} */
    let row = [[zoomed, 0]];
    for (; row.length > 0; depth++) {
      row = row.flatMap(([box, left]) => {
        place(box, depth, left, box === zoomed ? 1 : box.micros / zoomed.micros);
        const wide = box.children().filter((child) => child.micros >= LEAST_WIDTH * zoomed.micros);
        return wide.map((child) => [child, (left += child.micros / zoomed.micros) - child.micros / zoomed.micros]);
      });
    }
    fill(graph, [...drawn.values()]).style.height = `${depth * ROW_PIXELS}px`;
    graph.classList.toggle("searching", query !== "");
    const matched = query ? matchedTime(flame, own, flame.frames.map((frame) => frame.function.toLowerCase().includes(query))) : 0;
    found.textContent = root.micros === 0 ? "No samples are selected." : query && `${percent((100 * matched) / root.micros)} of the time matches`;
  };
  /** @type {(box: FlameBox) => void} */
  const zoom = (box) => {
    zoomed = box;
    draw();
    drawn.get(box)?.focus({ preventScroll: true });
  };
  const rebuild = () => {
    zoomed = root = (isInverted ? calleesFirst : callersFirst)(flame, own);
    draw();
  };

  const search = field("Search", (text) => {
    query = text;
    draw();
  });
  /** @type {Record<string, (numbers: number[]) => boolean>} */
  const filters = { Worlds: () => true, Ranks: () => true };
  const [worlds, ranks] = Object.keys(filters).map((name) =>
    field(`${name}, as 0-3,7`, (text, input) => {
      const filter = numberFilter(text);
      input.setAttribute("aria-invalid", String(!filter));
      filters[name] = filter ?? filters[name];
      own = ownTimes(flame, (group) => filters.Worlds(typeof group.world === "number" ? [group.world] : []) && filters.Ranks(group.ranks));
      rebuild();
    }),
  );
  const invert = toggle("Inverted", false, (isOn) => {
    isInverted = isOn;
    rebuild();
  });
  draw();
  const tools = el("div", { class: "tools" }, search, flame.groups.some((group) => "world" in group) && worlds, flame.groups.some((group) => group.ranks.length > 0) && ranks, invert, button("Reset zoom", () => zoom(root)), found);
  const key = legend([...categoriesIn(run).map((name) => swatch(name)), swatch("binary", "Inlined", "hatched")]);
  const hint = "Width is CPU time. Click a frame to zoom. The arrow keys move, Enter zooms and Escape returns.";
  return [card("Flame graph", hint, tools, key, readout, graph, noteList(flame.notes))];
};
