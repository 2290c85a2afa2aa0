// Unpacks the data, and shows the section that the address names.

import { categoriesSection } from "./categories.js";
import { functionsSection, librariesSection, stacksSection, treeSection, waitsSection } from "./code.js";
import { el, fill } from "./dom.js";
import { flameSection } from "./flame.js";
import { overviewSection } from "./overview.js";
import { gpuSection, ioSection, mpiSection, openmpSection } from "./runtimes.js";
import { studySections } from "./study.js";

/** @type {(selector: string) => HTMLElement} */
const part = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {() => Promise<RunReport | StudyReport>} */
const unpack = () => {
  const text = atob(part("#data").textContent ?? "");
  const packed = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
};

/** @type {(report: RunReport) => Section[]} */
const runSections = (report) => {
  const { views } = report;
  const has = (/** @type {string} */ name) => views[name]?.rows.length > 0;
  const isSampled = views.summary.rows[0].cpu_s > 0;
  return [
    ["Overview", true, () => overviewSection(views)],
    ["Categories", isSampled, () => categoriesSection(views)],
    ["Flame graph", isSampled, () => flameSection(report.flame, views.categories.rows[0])],
    ["Functions", has("functions"), () => functionsSection(views.functions)],
    ["Call tree", views.tree.rows.some((row) => row.depth > 0), () => treeSection(views.tree)],
    ["OpenMP", has("openmp"), () => openmpSection(views.openmp)],
    ["MPI", has("mpi") || (views.mpi && views.categories.rows[0].mpi_pct > 0), () => mpiSection(views)],
    ["GPU", has("gpu"), () => gpuSection(report)],
    ["I/O", has("io"), () => ioSection(views.io)],
    ["Stacks", has("stacks"), () => stacksSection(views.stacks)],
    ["Waits", has("waits"), () => waitsSection(views.waits)],
    ["Libraries", has("libraries"), () => librariesSection(views.libraries)],
  ];
};

/**
 * The title, and the lines below it.
 * @type {(report: RunReport | StudyReport) => [string, ...Content[]]}
 */
const headingLines = (report) => {
  if ("study" in report) return ["Scaling study", report.study.scaling.rows.map((row) => row.label).join(", ")];
  const { program, label, hosts, started_unix_s } = report.views.summary.rows[0];
  const started = new Date(started_unix_s * 1000).toISOString().slice(0, 16).replace("T", " ");
  const place = hosts.length > 3 ? `${hosts[0]} and ${hosts.length - 1} more` : hosts.join(", ");
  return [`${program ?? "No program"} · ${label}`, el("span", {}, `${started} UTC on ${place}`, el("br"), el("code", {}, report.command.join(" ")))];
};

/** @type {(report: RunReport | StudyReport) => void} */
const start = (report) => {
  const sections = ("study" in report ? studySections(report.study) : runSections(report)).filter(([, hasData]) => hasData);
  const links = sections.map(([name]) => el("a", { href: `#${name.toLowerCase().replace(/\W/g, "")}` }, name));
  const [title, ...lines] = headingLines(report);
  const header = el("header", {}, el("h1", {}, title), ...lines.map((line) => el("p", {}, line)));
  /** @type {HTMLElement[]} */
  const made = [];
  const show = () => {
    const chosen = Math.max(0, links.findIndex((link) => link.hash === location.hash));
    links.forEach((link, index) => (link.ariaCurrent = index === chosen ? "page" : null));
    fill(part("main"), [header, (made[chosen] ??= el("div", {}, ...sections[chosen][2]()))]);
  };
  document.title = `${title} · bpftrace-prof`;
  fill(part("nav"), links);
  addEventListener("hashchange", () => {
    show();
    scrollTo(0, 0);
    part("main").focus({ preventScroll: true });
  });
  show();
};

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => dispatchEvent(new Event("theme")));
part("#theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme ? dataset.theme === "dark" : prefersDark.matches) ? "light" : "dark";
  dispatchEvent(new Event("theme"));
});
start(await unpack());
