// Messages from rank to rank, as a heat map.

import { el, fill, toggle } from "./dom.js";
import { byKey } from "./format.js";

/** With more ranks than this, a cell stands for several. */
const MOST_CELLS = 128;
/** Its lightness changes steadily, so it reads without colour too. */
const RAMP = ["#fde725", "#21918c", "#440154"];

/** @type {(share: number) => string} */
const rampAt = (share) => {
  const low = Number(share > 0.5);
  return `color-mix(in oklab, ${RAMP[low]}, ${RAMP[low + 1]} ${200 * share - 100 * low}%)`;
};

/** @type {(rows: Row[]) => HTMLElement} */
const heatMap = (rows) => {
  const ranks = 1 + rows.reduce((most, row) => Math.max(most, row.from, row.to), 0);
  const step = Math.ceil(ranks / MOST_CELLS);
  const side = Math.ceil(ranks / step);
  const canvas = el("canvas", { width: String(side), height: String(side), role: "img", "aria-label": "Messages from rank to rank" });
  const [scale, readout, cells] = [el("span", { class: "faint" }), el("p", { class: "readout" }), new Float64Array(side * side)];
  const hasSizes = rows.every((row) => row.bytes !== null);
  let key = "";

  /** @type {(byBytes: boolean) => void} */
  const draw = (byBytes) => {
    key = byBytes ? "bytes" : "messages";
    cells.fill(0);
    for (const row of rows) cells[Math.floor(row.from / step) * side + Math.floor(row.to / step)] += row[key];
    const [most, context] = [cells.reduce((a, b) => Math.max(a, b)), canvas.getContext("2d")];
    context?.clearRect(0, 0, side, side);
    cells.forEach((value, index) => {
      if (!context || value === 0) return;
      context.fillStyle = rampAt(value / most);
      context.fillRect(index % side, Math.floor(index / side), 1, 1);
    });
    fill(scale, ["0", el("span", { class: "ramp", style: `background: linear-gradient(to right in oklab, ${RAMP})` }), byKey(key, most)]);
  };
  canvas.addEventListener("mousemove", ({ offsetX, offsetY }) => {
    const [to, from] = [offsetX, offsetY].map((offset) => Math.max(0, Math.min(side - 1, Math.floor((offset / canvas.clientWidth) * side))));
    const name = (/** @type {number} */ cell) => (step > 1 ? `ranks ${cell * step}–${Math.min(ranks, (cell + 1) * step) - 1}` : `rank ${cell}`);
    readout.textContent = `From ${name(from)} to ${name(to)}: ${byKey(key, cells[from * side + to])}${key === "bytes" ? "" : " messages"}`;
  });
  draw(hasSizes);
  /** @type {(title: string, more: string) => HTMLElement} */
  const axis = (title, more) => el("div", { class: `axis ${more}` }, ...["0", title, String(ranks - 1)].map((text) => el("span", {}, text)));
  const map = el("div", { class: "heat" }, el("span"), axis("to rank", ""), axis("from rank", "down"), canvas);
  return el("div", {}, el("div", { class: "tools" }, hasSizes && toggle("By bytes", true, draw), scale), map, readout);
};

/**
 * The map of one MPI world at a time.
 * @type {(view: View) => HTMLElement}
 */
export const heatMaps = ({ rows }) => {
  const worlds = [...Map.groupBy(rows, (row) => row.world)];
  const shown = el("div", {}, heatMap(worlds[0][1]));
  const choice = el("select", { "aria-label": "World" }, ...worlds.map(([world]) => el("option", {}, `World ${world}`)));
  choice.addEventListener("change", () => fill(shown, [heatMap(worlds[choice.selectedIndex][1])]));
  return el("div", {}, "world" in rows[0] && el("div", { class: "tools" }, choice), shown);
};
