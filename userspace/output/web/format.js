// Numbers for people, as the text reports have them.

/** @type {(value: number) => string} */
export const count = (value) => value.toLocaleString("en-US", { maximumFractionDigits: 2 });

/** @type {(value: number) => string} */
export const percent = (value) => `${value.toFixed(1)}%`;

/** @type {(value: number) => string} */
export const ratio = (value) => value.toFixed(2);

/** @type {(seconds: number) => string} */
export const time = (seconds) => {
  const power = [0, 1, 2, 3].find((each) => seconds >= 0.9995 * 1000 ** -each);
  if (power === undefined) return "0 s";
  const value = seconds * 1000 ** power;
  return `${value.toFixed(Number(value < 9.995) + Number(value < 99.95))} ${["s", "ms", "µs", "ns"][power]}`;
};

/** @type {(size: number) => string} */
export const bytes = (size) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${(size / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
};

/**
 * A long C++ name gives up its template arguments, its parameters, and then its outer scopes.
 * @type {(name: string, room: number) => string}
 */
export const shortName = (name, room) => {
  let short = name.slice(0, 2000);
  for (let before = ""; short.length > room && short !== before; ) {
    before = short;
    short = [/(?<!operator<?)<[^<>]*>/g, /(?<!operator)\([^()]*\)( const)?$/, /^[\w() ]+::(?=.*::)/].map((part) => before.replace(part, "")).find((each) => each !== before) ?? before;
  }
  return short;
};

/**
 * What follows a rank. Only the rows of a run with several MPI worlds have one.
 * @type {(row: Row) => string}
 */
export const ofWorld = (row) => (typeof row.world === "number" ? ` of world ${row.world}` : "");

/** @type {(row: Row) => string} */
export const sourceLine = (row) => (row.file && row.line ? `${row.file.split("/").pop()}:${row.line}` : "");

/**
 * Any value, in the unit that its key ends in.
 * @type {(key: string, value: any) => string}
 */
export const byKey = (key, value) => {
  if (Array.isArray(value)) return value.join(", ");
  if (typeof value === "object") return Object.entries(value).map(([name, share]) => `${name} ${percent(Number(share))}`).join(", ");
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "string" || /^(pid|tid|world|rank|from|to)$|line$/.test(key)) return String(value);
  if (key.endsWith("_pct")) return percent(value);
  if (key.endsWith("_s")) return time(value);
  if (key.endsWith("bytes")) return bytes(value);
  return /efficiency|balance|speedup|scaling|ipc|gflops/.test(key) ? ratio(value) : count(value);
};
