// Reduces a workflow of any size to a few columns of a few nodes. A node stands for one or more steps.

const MAX_COLUMNS = 24;
const FOLDED_COLUMNS = 4;
const MAX_ROWS = 10;
const MAX_ALIKE = 6;

/** Gives nodes as { id, column, steps }, and links between them as { from, to, onFailure }. */
export function fold(steps, edges) {
  const depths = depthsOf(steps.length, edges);
  const deepest = depths.reduce((most, depth) => Math.max(most, depth), 0);
  // A very long workflow keeps its first and last steps apart, and is cut into equal stretches between.
  const stretch = Math.ceil((deepest - 1) / FOLDED_COLUMNS);
  const columnOf = (depth) =>
    deepest < MAX_COLUMNS ? depth : depth === deepest ? FOLDED_COLUMNS + 1 : Math.ceil(depth / stretch);

  const nodes = [];
  const nodeOf = new Map();
  for (const [column, members] of Map.groupBy(steps, (_, place) => columnOf(depths[place]))) {
    const isStretch = deepest >= MAX_COLUMNS && column > 0 && column <= FOLDED_COLUMNS;
    for (const group of isStretch ? [members] : groupsOf(members)) {
      nodes.push({ id: group[0].id, column, steps: group });
      for (const step of group) nodeOf.set(step, nodes.at(-1));
    }
  }

  const links = new Map();
  for (const [parent, child, onFailure] of edges) {
    const [from, to] = [nodeOf.get(steps[parent]), nodeOf.get(steps[child])];
    if (from.column < to.column) links.set(`${from.id} ${to.id} ${onFailure}`, { from, to, onFailure });
  }
  return { nodes, links: [...links.values()] };
}

function groupsOf(steps) {
  const byType = [...Map.groupBy(steps, (step) => step.type).values()];
  const groups = byType.flatMap((alike) =>
    alike.length > MAX_ALIKE ? [alike] : alike.map((step) => [step]),
  );
  return [groups, byType, [steps]].find((choice) => choice.length <= MAX_ROWS);
}

/** The length of the longest path to each step. */
function depthsOf(count, edges) {
  const depths = Array(count).fill(0);
  const blockers = Array(count).fill(0);
  const children = depths.map(() => []);
  for (const [parent, child] of edges) {
    children[parent].push(child);
    blockers[child] += 1;
  }
  const free = [...blockers.keys()].filter((place) => !blockers[place]);
  for (const parent of free) {
    for (const child of children[parent]) {
      depths[child] = Math.max(depths[child], depths[parent] + 1);
      if (--blockers[child] === 0) free.push(child);
    }
  }
  return depths;
}
