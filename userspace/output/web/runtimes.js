// The sections on OpenMP, MPI, I/O and GPUs.

import { legend, stackedBar, swatch } from "./categories.js";
import { card, el, noteList, pair } from "./dom.js";
import { ofWorld, sourceLine, time } from "./format.js";
import { heatMaps } from "./heat.js";
import { column, table, worldColumn } from "./table.js";
import { gpuTracks } from "./tracks.js";

/** @type {(row: Row) => string} */
export const regionTitle = (row) => `${row.region} ${sourceLine(row)}`;

/** @type {(view: View) => Content[]} */
export const openmpSection = (view) => {
  const isThread = (/** @type {Row} */ row) => row.thread !== null;
  const longest = (/** @type {boolean} */ threads) => view.rows.reduce((most, row) => Math.max(most, isThread(row) === threads ? row.work_s + row.wait_s : 0), 0);
  const scales = [longest(false), longest(true)];
  /** @type {(key: string) => (row: Row) => any} */
  const ofRegion = (key) => (row) => (isThread(row) ? undefined : row[key]);
  const columns = [
    column("region", "Region, and its threads", {
      style: "text",
      value: (row) => (isThread(row) ? `${row.rank === null ? "Thread" : `Rank ${row.rank}${ofWorld(row)}, thread`} ${row.thread}` : regionTitle(row)),
      show: (title, row) => el("span", {}, title, row.estimated && !isThread(row) && el("em", { class: "warning" }, " estimated")),
    }),
    column("bar", "Work and waiting", {
      style: "wide",
      value: (row) => row.work_s + row.wait_s,
      show: (sum, row) => stackedBar([["binary", row.work_s, `work ${time(row.work_s)}`], ["omp", row.wait_s, `waiting ${time(row.wait_s)}`]], sum / scales[Number(isThread(row))]),
    }),
    column("count", "Runs", { value: ofRegion("count") }),
    column("time_s", "Wall time"),
    column("work_s", "Work"),
    column("wait_s", "Waiting"),
    column("load_balance", "Balance", { value: ofRegion("load_balance") }),
    column("efficiency", "Efficiency"),
  ];
  const rows = table(view, columns, { depth: (row) => Number(isThread(row)), isOpen: (_, index) => index < 12 });
  return [card("Parallel regions", "A thread that waits may spin or sleep.", legend([swatch("binary", "Work"), swatch("omp", "Waiting")]), rows)];
};

/**
 * The `mpi` view by world and function, each followed by its ranks.
 * @type {(rows: Row[]) => Row[]}
 */
const byCall = (rows) => {
  /** @type {(group: Row[], key: string) => number | null} */
  const sum = (group, key) => (group.some((row) => row[key] === null) ? null : group.reduce((total, row) => total + row[key], 0));
  const groups = Array.from(Map.groupBy(rows, (row) => `${row.world} ${row.call}`).values(), (group) => {
    const { world, call } = group[0];
    const sums = ["count", "time_s", "bytes", "known_bytes", "partial"].map((key) => [key, sum(group, key)]);
    return [{ call, ...(world === undefined ? {} : { world }), ...Object.fromEntries(sums), shed_at_s: group.find((row) => row.shed_at_s !== null)?.shed_at_s }, ...group];
  });
  return groups.sort((a, b) => b[0].time_s - a[0].time_s).flat();
};

/** @type {(views: Record<string, View>) => Content[]} */
export const mpiSection = ({ mpi, mpi_matrix }) => {
  const [rows, all] = [byCall(mpi.rows), mpi.rows.reduce((sum, row) => sum + row.time_s, 0)];
  const columns = [
    column("call", "Call, and its ranks", { style: "text name", value: (row) => ("rank" in row ? `Rank ${row.rank ?? "n/a"}${ofWorld(row)}` : row.call) }),
    ...worldColumn(mpi.rows),
    column("share_pct", "Share of MPI", { style: "share", value: (row) => (100 * row.time_s) / (all || 1) }),
    column("time_s", "Time"),
    column("count", "Calls"),
    column("mean_s", "Mean", { value: (row) => row.time_s / row.count }),
    column("bytes", "Bytes"),
    column("shed_at_s", "Shed at", { value: (row) => row.shed_at_s ?? undefined, hidden: mpi.rows.every((row) => row.shed_at_s === null) }),
  ];
  const pairs = () => table(mpi_matrix, [...worldColumn(mpi_matrix.rows), column("from", "From"), column("to", "To"), column("messages", "Messages"), column("bytes", "Bytes")], { isPlain: true, rowsAtOnce: 10 });
  return [
    mpi_matrix.rows.length > 0 && pair(card("From rank to rank", "Point-to-point messages.", heatMaps(mpi_matrix), noteList(mpi_matrix.notes)), card("Pairs of ranks", "", pairs())),
    card("MPI calls", "Wall time, summed over ranks.", table({ ...mpi, rows }, columns, { depth: (row) => Number("rank" in row), isOpen: (_, index) => index === 0 && mpi.rows.length < 200 })),
  ];
};

/** @type {(view: View) => Content[]} */
export const ioSection = (view) => {
  const columns = [column("path", "File", { style: "text name" }), column("call", "Call", { style: "text" }), column("direction", "Direction", { style: "text", value: (row) => row.direction ?? undefined }), column("count", "Calls"), column("time_s", "Time"), column("bytes", "Bytes")];
  return [card("I/O by file", "", table(view, columns))];
};

/** @type {(report: RunReport) => Content[]} */
export const gpuSection = ({ views, tracks }) => {
  /** @type {(key: string, title: string, more?: Partial<Column>) => Column} */
  const optional = (key, title, more) => column(key, title, { value: (row) => row[key] ?? undefined, ...more });
  const columns = [
    column("name", "Kernel or call", { style: "text name" }),
    column("kind", "Kind", { style: "text" }),
    column("count", "Calls"),
    column("failed", "Failed"),
    column("host_s", "On the host"),
    optional("device_s", "On the device", { show: (seconds, row) => (row.timing === "estimated" ? el("em", {}, `≤ ${time(seconds)}, estimated`) : time(seconds)) }),
    optional("bytes", "Bytes"),
    optional("grid", "Grid"),
    optional("block", "Block"),
  ];
  return [
    tracks.rows.length > 0 && card("Streams", "Click a track to zoom in there.", gpuTracks(tracks.rows), noteList(tracks.notes)),
    card("Kernels and calls", "", table(views.gpu, columns)),
  ];
};
