// Places folded nodes from left to right, and routes the links so that none passes behind a node.

export const NODE = { width: 184, height: 62 };
const GAP = { x: 52, y: 16 };
const MARGIN = 28;

/** Sets each node's `x` and `y`, the middle of its left side, and each link's `path`. Gives the whole's size. */
export function layOut(nodes, links) {
  const last = Math.max(0, ...nodes.map((node) => node.column));
  const columns = Array.from({ length: last + 1 }, () => []);
  for (const node of nodes)
    columns[node.column].push(Object.assign(node, { height: NODE.height, before: [], lanes: [] }));

  // A link that skips columns runs in a lane through each. A node's links share their lanes.
  for (const link of links) {
    link.stops = [link.from];
    for (let column = link.from.column + 1; column < link.to.column; column++) {
      if (!link.from.lanes[column]) {
        link.from.lanes[column] = { height: 0, before: [link.stops.at(-1)] };
        columns[column].push(link.from.lanes[column]);
      }
      link.stops.push(link.from.lanes[column]);
    }
    link.to.before.push(link.stops.at(-1));
    link.stops.push(link.to);
  }

  const heightOf = (column) => column.reduce((total, item) => total + item.height + GAP.y, -GAP.y);
  const height = Math.max(...columns.map(heightOf)) + 2 * MARGIN;
  const pull = (item) => item.before.reduce((total, one) => total + one.y, 0) / (item.before.length || 1);
  columns.forEach((column, place) => {
    let top = (height - heightOf(column)) / 2;
    for (const item of column.sort((a, b) => pull(a) - pull(b))) {
      Object.assign(item, { x: MARGIN + place * (NODE.width + GAP.x), y: top + item.height / 2 });
      top += item.height + GAP.y;
    }
  });

  for (const link of links) link.path = pathThrough(link.stops);
  return { width: 2 * MARGIN + last * (NODE.width + GAP.x) + NODE.width, height };
}

function pathThrough([first, ...rest]) {
  let y = first.y;
  const legs = rest.map((stop) => {
    const bend = stop.x - GAP.x / 2;
    const leg = `H${stop.x - GAP.x}C${bend},${y} ${bend},${stop.y} ${stop.x - 6},${stop.y}`;
    y = stop.y;
    return leg;
  });
  return `M${first.x + NODE.width},${first.y}${legs.join("")}h5m-4,-4l4,4l-4,4`;
}
