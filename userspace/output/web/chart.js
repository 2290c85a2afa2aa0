// Line and area charts, by uPlot.

import { colour, el, keepDrawn } from "./dom.js";

/**
 * `options` is asked again for each theme, since a canvas knows nothing of style sheets.
 * @type {(label: string, data: import("uplot").AlignedData, options: () => Partial<import("uplot").Options> & {series: import("uplot").Series[]}) => HTMLElement}
 */
export const chart = (label, data, options) => {
  const holder = el("div", { role: "img", "aria-label": label });
  /** @type {import("uplot") | undefined} */
  let plot;
  keepDrawn(holder, () => {
    const [own, line] = [options(), { stroke: colour("line"), width: 1 }];
    const axes = own.axes?.map((axis) => ({ stroke: colour("faint"), grid: line, ticks: line, ...axis }));
    plot?.destroy();
    plot = new uPlot({ width: holder.clientWidth, height: 250, ...own, axes }, data, holder);
  });
  return holder;
};
