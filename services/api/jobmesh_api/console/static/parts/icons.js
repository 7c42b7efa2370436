// Line icons on a 20 by 20 grid.

import { svg } from "../lib/dom.js";

const RING = "M10 2.5a7.5 7.5 0 1 0 0 15a7.5 7.5 0 0 0 0-15z";

const PATHS = {
  pulse: "M2 10.5h3.5L8 4l4 12l2.5-5.5H18",
  list: "M7.5 5H17M7.5 10H17M7.5 15H17M3 5h1M3 10h1M3 15h1",
  alert: "M10 3l8 13.5H2zM10 8.5v3M10 14v.1",
  graph: "M2.5 7.5h5v5h-5zM12.5 2.5h5v5h-5zM12.5 12.5h5v5h-5zM7.5 10H10M12.5 5H10v10h2.5",
  clock: `${RING}M10 6v4l2.8 1.8`,
  sliders: "M3 6h7M14 6h3M3 14h3M10 14h7M12 4a2 2 0 1 0 0 4a2 2 0 0 0 0-4zM8 12a2 2 0 1 0 0 4a2 2 0 0 0 0-4z",
  shield: "M10 2.5l6.5 2.3v5c0 3.7-2.7 6.5-6.5 7.7c-3.8-1.2-6.5-4-6.5-7.7v-5zM7.5 10l1.8 1.8l3.2-3.6",
  mail: "M2.5 4.5h15v11h-15zM2.5 5.5l7.5 5.5l7.5-5.5",
  search: "M9 3.5a5.5 5.5 0 1 0 0 11a5.5 5.5 0 0 0 0-11zM13 13l4 4",
  check: `${RING}M6.8 10.2l2.2 2.2l4.2-4.6`,
  stop: `${RING}M4.8 4.8l10.4 10.4`,
  pause: "M7 4.5v11M13 4.5v11",
  play: "M6 4l10 6l-10 6z",
  replay: "M3.5 3.5v4h4M3.8 7.5a6.7 6.7 0 1 1-.2 4.2",
  trash: "M3.5 5.5h13M8 5.5v-2h4v2M5 5.5l.8 11h8.4l.8-11",
  copy: "M7 7h9.5v9.5H7zM13 4.5v-1H3.5V13h1",
  download: "M10 3v9.5M6 9l4 4l4-4M3.5 16.5h13",
  file: "M4.5 2.5h7l4 4v11h-11zM11.5 2.5v4h4",
  left: "M12 5l-5 5l5 5",
  right: "M8 5l5 5l-5 5",
  theme: `${RING}M10 2.5v15M10 6.5h6.3M10 10h7.5M10 13.5h6.3`,
  keys: "M2 5h16v10H2zM5.5 8.5h.1M8.5 8.5h.1M11.5 8.5h.1M14.5 8.5h.1M7 12h6",
  book: "M10 5.5c-1.5-1.3-4-1.7-7-1.5v11c3-.2 5.5.2 7 1.5c1.5-1.3 4-1.7 7-1.5V4c-3-.2-5.5.2-7 1.5v11",
  exit: "M8 3.5H3.5v13H8M8 10h9M13.5 6.5L17 10l-3.5 3.5",
  server: "M3 3.5h14v5H3zM3 11.5h14v5H3zM6 6h.1M6 14h.1",
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
