// What `src/html` puts in the page. The keys of rows are those of the views' JSON.

type Row = Record<string, any>;

interface View {
  notes: string[];
  rows: Row[];
}

interface FlameFrame {
  function: string;
  module: string;
  inlined: boolean;
  category: string;
}

interface FlameGroup {
  world?: number | null;
  ranks: number[];
  nodes: number[];
  micros: number[];
}

interface Flame {
  notes: string[];
  frames: FlameFrame[];
  /** For each node. Node 0 is the root, and a parent comes before its children. */
  parents: number[];
  frame_of: number[];
  groups: FlameGroup[];
}

interface Track {
  title: string;
  work: { name: string; kind: string; start_s: number; end_s: number; estimated: boolean }[];
}

interface RunReport {
  command: string[];
  flame: Flame;
  tracks: { notes: string[]; rows: Track[] };
  views: Record<string, View>;
}

interface StudyReport {
  study: Record<string, View>;
}

type Content = Node | string | null | undefined | false;

/** A title, whether it has data, and what makes its cards. */
type Section = [string, boolean, () => Content[]];

interface Column {
  key: string;
  title: string;
  /** What it sorts by and shows, if not the row's key. */
  value?: (row: Row) => any;
  show?: (value: any, row: Row) => Content;
  /** A class of `page.css`. */
  style?: "text" | "text name" | "wide" | "share";
  hidden?: boolean;
}

interface TableOptions {
  /** For rows that are a tree in pre-order. */
  depth?: (row: Row) => number;
  isOpen?: (row: Row, index: number) => boolean;
  /** Whether children keep their order, whatever the sorting. */
  keepsChildren?: boolean;
  /** With no search, choice of columns or notes. */
  isPlain?: boolean;
  rowsAtOnce?: number;
}
