// The work of each GPU stream over time. What is estimated is hatched.

import { legend, swatch } from "./categories.js";
import { button, colour, el, keepDrawn } from "./dom.js";
import { time } from "./format.js";

/** @type {Record<string, string>} */
const WORK_COLOURS = { kernel: "gpu", copy: "mpi" };

/** @type {(context: CanvasRenderingContext2D, solid: string) => CanvasPattern | string} */
const hatching = (context, solid) => {
  const tile = el("canvas", { width: "6", height: "6" });
  const pen = tile.getContext("2d");
  if (pen) pen.fillStyle = solid;
  for (let y = 0; y < 6; y++) for (const x of [-y, 6 - y]) pen?.fillRect(x, y, 2, 1);
  return context.createPattern(tile, "repeat") ?? solid;
};

/** @type {(canvas: HTMLCanvasElement, track: Track, from: number, span: number) => void} */
const drawTrack = (canvas, track, from, span) => {
  [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight];
  const context = canvas.getContext("2d");
  if (!context) return;
  for (const [kind, name] of Object.entries(WORK_COLOURS)) {
    const solid = colour(name);
    const hatched = hatching(context, solid);
    context.strokeStyle = solid;
    for (const work of track.work.filter((each) => each.kind === kind && each.end_s >= from && each.start_s <= from + span)) {
      const [left, right] = [work.start_s, work.end_s].map((seconds) => Math.max(-2, Math.min(canvas.width + 2, ((seconds - from) / span) * canvas.width)));
      context.fillStyle = work.estimated ? hatched : solid;
      context.fillRect(left, 2, Math.max(1, right - left - 1), canvas.height - 4);
      if (work.estimated) context.strokeRect(left, 2.5, right - left, canvas.height - 5);
    }
  }
};

/** @type {(tracks: Track[]) => HTMLElement} */
export const gpuTracks = (tracks) => {
  const all = tracks.flatMap((track) => track.work);
  const first = all.reduce((least, work) => Math.min(least, work.start_s), Infinity);
  const whole = all.reduce((most, work) => Math.max(most, work.end_s - first), 1e-6);
  let [from, span] = [first, whole];
  const [axis, readout] = [el("div", { class: "axis" }), el("p", { class: "readout" })];
  const canvases = tracks.map((track) => {
    const canvas = el("canvas", { role: "img", "aria-label": `${track.title}: ${track.work.length} kernels and copies` });
    canvas.addEventListener("mousemove", ({ offsetX }) => {
      const pixel = span / canvas.clientWidth;
      const work = track.work.findLast((each) => each.start_s <= from + (offsetX + 1) * pixel && each.end_s >= from + (offsetX - 1) * pixel);
      readout.textContent = work ? `${work.name}: ${work.estimated ? "estimated, at most " : ""}${time(work.end_s - work.start_s)}` : "";
    });
    canvas.addEventListener("click", ({ offsetX }) => move(offsetX / canvas.clientWidth, 0.25));
    return canvas;
  });
  const draw = () => {
    canvases.forEach((canvas, index) => drawTrack(canvas, tracks[index], from, span));
    axis.replaceChildren(...[`${from.toFixed(6)} s`, `${time(span)} shown`, `${(from + span).toFixed(6)} s`].map((text) => el("span", {}, text)));
  };
  /**
   * Centres the view on a share of its width, and scales it.
   * @type {(centre: number, factor: number) => void}
   */
  const move = (centre, factor) => {
    const middle = from + centre * span;
    span = Math.max(1e-6, Math.min(whole, span * factor));
    from = Math.max(first, Math.min(first + whole - span, middle - span / 2));
    draw();
  };
  const moves = Object.entries({ "Zoom in": [0.5, 0.5], "Zoom out": [0.5, 2], Earlier: [0, 1], Later: [1, 1] });
  const holder = el(
    "div",
    {},
    el("div", { class: "tools" }, ...moves.map(([title, [centre, factor]]) => button(title, () => move(centre, factor)))),
    legend([swatch("gpu", "Kernel"), swatch("mpi", "Copy"), swatch("gpu", "Estimated: it ran somewhere within this time", "hatched")]),
    ...tracks.map((track, index) => el("div", { class: "track" }, el("span", {}, track.title), canvases[index])),
    el("div", { class: "track" }, el("span"), axis),
    readout,
  );
  keepDrawn(holder, draw);
  return holder;
};
