// Lines over time. The pointer or the arrow keys read off one moment.

import { h, svg, Widget } from "../lib/dom.js";
import { clock, dayAndMinute, minute } from "../lib/format.js";

const HEIGHT = 148;
const MARGIN = { top: 8, right: 8, bottom: 22, left: 52 };
const TICK_SECONDS = [60, 120, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 43200, 86400, 2 * 86400, 4 * 86400];
const PIXELS_A_TICK = 80;
const MAX_READOUT_LINES = 8;

const resizes = new ResizeObserver((entries) => entries.forEach((entry) => entry.target.draw()));

/** `data` is { measure, since, step, lines: [{ name, colour, values }] }, with times in seconds. */
class TimeChart extends Widget {
  cursor = null;

  connectedCallback() {
    resizes.observe(this);
  }

  disconnectedCallback() {
    resizes.unobserve(this);
  }

  render() {
    const { measure, lines } = this.data;
    const last = (lines[0]?.values.length ?? 2) - 1;
    const width = this.clientWidth - MARGIN.left - MARGIN.right;
    const top = roundedUp(Math.max(measure.smallestTop, ...lines.map((line) => Math.max(...line.values))));
    const x = (place) => MARGIN.left + (place / last) * width;
    const y = (value) => MARGIN.top + (1 - value / top) * (HEIGHT - MARGIN.top - MARGIN.bottom);
    const point = (place) => this.change({ cursor: Math.max(0, Math.min(last, Math.round(place))) });
    const leave = () => this.change({ cursor: null });
    const options = {
      height: HEIGHT,
      tabindex: 0,
      role: "img",
      "aria-label": `${measure.title} over time`,
      onpointermove: (event) =>
        point(((event.clientX - this.getBoundingClientRect().left - MARGIN.left) / width) * last),
      onkeydown: ({ key }) =>
        key.startsWith("Arrow") && point((this.cursor ?? last) + (key === "ArrowLeft" ? -1 : 1)),
      onpointerleave: leave,
      onblur: leave,
    };
    return [
      svg(
        "svg",
        options,
        [0, top / 2, top].map((value) => [
          svg("line.rule", { x1: x(0), x2: x(last), y1: y(value), y2: y(value) }),
          svg(
            "text",
            { x: x(0) - 8, y: y(value) + 4, "text-anchor": "end" },
            value ? measure.format(value) : "0",
          ),
        ]),
        this.ticks(last, width).map(([place, label]) =>
          svg("text", { x: x(place), y: HEIGHT - 4, "text-anchor": "middle" }, label),
        ),
        lines.map((line) => curve(line, x, y)),
        lines.every((line) => line.values.every((value) => value === null)) &&
          svg("text", { x: x(last / 2), y: y(0.7 * top), "text-anchor": "middle" }, "Nothing recorded yet"),
        this.cursor !== null &&
          svg("line.cursor", { x1: x(this.cursor), x2: x(this.cursor), y1: y(top), y2: y(0) }),
      ),
      this.cursor !== null && this.readout(x(this.cursor), this.cursor > last / 2),
    ];
  }

  ticks(last, width) {
    const { since, step } = this.data;
    const every =
      TICK_SECONDS.find((seconds) => (seconds / (last * step)) * width >= PIXELS_A_TICK) ?? Infinity;
    const offset = -new Date().getTimezoneOffset() * 60;
    const ticks = [];
    for (
      let time = (Math.floor((since + offset) / every) + 1) * every - offset;
      time < since + 0.97 * last * step;
      time += every
    ) {
      ticks.push([(time - since) / step, (last * step > 86400 ? dayAndMinute : minute)(time * 1000)]);
    }
    return ticks;
  }

  readout(left, isOnTheLeft) {
    const { measure, lines, since, step } = this.data;
    const valueOf = (line) => line.values[this.cursor];
    const highest = lines.filter((line) => valueOf(line) !== null).sort((a, b) => valueOf(b) - valueOf(a));
    return h(
      "div.readout",
      { role: "status", class: isOnTheLeft && "flipped", style: { left: `${left}px` } },
      h("strong", (step < 60 ? clock : dayAndMinute)((since + this.cursor * step) * 1000)),
      highest
        .slice(0, MAX_READOUT_LINES)
        .map((line) =>
          h("div", swatch(line.colour), h("span.clip", line.name), h("b", measure.format(valueOf(line)))),
        ),
      !highest.length && h("div.faint", "Nothing recorded"),
    );
  }
}

customElements.define("time-chart", TimeChart);

function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].find((factor) => factor * power >= value * 0.999);
}

/** A line and the tint beneath it, broken wherever a value is missing. */
function curve({ colour, values }, x, y) {
  const runs = [[]];
  values.forEach((value, place) => (value === null ? runs.push([]) : runs.at(-1).push([x(place), y(value)])));
  const drawn = runs.filter((run) => run.length);
  const outline = (run) => `M${run.map((point) => point.map((part) => part.toFixed(1))).join("L")}h0`;
  return svg(
    "g",
    { style: { color: colour } },
    svg("path.area", { d: drawn.map((run) => `${outline(run)}V${y(0)}H${run[0][0]}Z`).join("") }),
    svg("path.line", { d: drawn.map(outline).join("") }),
  );
}

export const swatch = (colour) => h("i.swatch", { style: { color: colour } });

export function sparkline(line) {
  const top = Math.max(...line.values) || 1;
  const drawing = curve(
    line,
    (place) => 1 + (place / (line.values.length - 1)) * 94,
    (value) => 22 - (value / top) * 20,
  );
  return svg("svg.sparkline", { width: 96, height: 24, "aria-hidden": "true" }, drawing);
}
