// The trees that a flame graph draws. A box finds its children only when they are asked for.

/** @typedef {{frame: number, micros: number, parent?: Box, children: () => Box[]}} Box */

/**
 * The own time of each node, in the groups of ranks that `isWanted` takes.
 * @type {(flame: Flame, isWanted: (group: FlameGroup) => boolean) => Float64Array}
 */
export const ownTimes = (flame, isWanted) => {
  const own = new Float64Array(flame.parents.length);
  for (const { nodes, micros } of flame.groups.filter(isWanted)) {
    nodes.forEach((node, index) => (own[node] += micros[index]));
  }
  return own;
};

/** @type {(frame: number, micros: number, parent: Box | undefined, find: (box: Box) => Box[]) => Box} */
const lazyBox = (frame, micros, parent, find) => {
  /** @type {Box[] | undefined} */
  let found;
  /** @type {Box} */
  const box = { frame, micros, parent, children: () => (found ??= find(box).sort((a, b) => b.micros - a.micros)) };
  return box;
};

/** @type {(flame: Flame, own: Float64Array) => Box} */
export const callersFirst = (flame, own) => {
  const totals = own.slice();
  /** @type {number[][]} */
  const callees = [];
  for (let node = totals.length - 1; node > 0; node--) {
    totals[flame.parents[node]] += totals[node];
    if (totals[node] > 0) (callees[flame.parents[node]] ??= []).push(node);
  }
  /** @type {(node: number, parent?: Box) => Box} */
  const boxOf = (node, parent) => lazyBox(flame.frame_of[node], totals[node], parent, (box) => (callees[node] ?? []).map((each) => boxOf(each, box)));
  return boxOf(0);
};

/** @type {(flame: Flame, own: Float64Array) => Box} */
export const calleesFirst = (flame, own) => {
  /**
   * Each stack is the node that comes next, and its time.
   * @type {(frame: number, stacks: number[][], parent?: Box) => Box}
   */
  const boxOf = (frame, stacks, parent) =>
    lazyBox(frame, stacks.reduce((sum, stack) => sum + stack[1], 0), parent, (box) => {
      const byFrame = Map.groupBy(stacks.filter(([node]) => node > 0), ([node]) => flame.frame_of[node]);
      return Array.from(byFrame, ([next, group]) => boxOf(next, group.map(([node, micros]) => [flame.parents[node], micros]), box));
    });
  return boxOf(0, Array.from(own, (micros, node) => [node, micros]).filter(([, micros]) => micros > 0));
};

/**
 * The time of the stacks that have a frame which `matches`, each counted once.
 * @type {(flame: Flame, own: Float64Array, matches: boolean[]) => number}
 */
export const matchedTime = (flame, own, matches) => {
  const isUnder = [false];
  for (let node = 1; node < own.length; node++) isUnder.push(isUnder[flame.parents[node]] || matches[flame.frame_of[node]]);
  return own.reduce((sum, micros, node) => sum + (isUnder[node] ? micros : 0), 0);
};
