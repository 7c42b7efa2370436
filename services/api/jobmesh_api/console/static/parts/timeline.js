// A durable task's steps along a time axis, what it waits for, and the dialog that sends it an event.

import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clipped, duration, moment, secondsBetween, shortId, whole } from "../lib/format.js";
import { currentRoute, here, toItem } from "../lib/route.js";
import { session } from "../lib/session.js";
import { action, confirm } from "./dialogs.js";
import { card, facts } from "./layout.js";
import { notice } from "./notices.js";
import { badge, code, hasEnded, json, link, traceback, when } from "./values.js";

const MAX_CHILDREN_SHOWN = 50;

const KINDS = { step: "Step", sleep: "Sleep", event: "Event", run: "Children", call: "Submits" };

/** Loads the page of steps that the address names. A job that has not started has none. */
export const loadSteps = (job) =>
  job.attempt_count > 0
    ? api.get(path`v1/jobs/${job.id}/steps`, { cursor: currentRoute().query.cursor })
    : { steps: [] };

export function waitNotice({ waiting_for: wait }) {
  if (!wait) return null;
  const name = `“${wait.name}”`;
  const [title, ending] = {
    event: [`Waiting for the event ${name}.`, "It times out "],
    sleep: [`Sleeping at ${name}.`, "It wakes "],
    retry: [`The step ${name} failed.`, "It is tried again "],
  }[wait.kind] ?? [wait.name ? `Waiting for the children of ${name}.` : "Waiting for its children.", "It wakes "];
  return notice("scheduled", title, wait.until && [ending, when(wait.until), "."]);
}

function parseData(text) {
  try {
    // The text itself is sent where the browser can, so that a long number keeps its digits.
    const keepDigits = (_name, value, context) =>
      typeof value === "number" && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
    return text.trim() ? JSON.parse(text, keepDigits) : null;
  } catch {
    throw new Error('the data is not JSON: write it as in {"approved": true}, or put text in double quotes');
  }
}

export function eventButton(job) {
  const [awaited] = job.waiting_for?.events ?? [];
  const field = (label, options) => h("label.field", label, h("input", { autocomplete: "off", ...options }));
  const ask = () =>
    confirm({
      title: "Send an event",
      body: [
        field("Name", { name: "name", value: awaited, required: true }),
        field("Data, as JSON", { name: "data", placeholder: "null" }),
      ],
      verb: "Send",
      async perform({ name, data }, idempotencyKey) {
        await api.post(path`v1/jobs/${job.id}/events`, { name, data: parseData(data) }, idempotencyKey);
        return `Sent ${name}.`;
      },
    });
  const isDurable = job.timeline.steps.length > 0 || Boolean(awaited);
  const options = { tone: awaited && "primary", needs: "send_event" };
  return isDurable && !hasEnded(job) && action("play", "Send event", ask, options);
}

export function timeline(job) {
  const { steps, next_cursor: next } = job.timeline;
  const isFirstPage = !currentRoute().query.cursor;
  if (!steps.length && isFirstPage) return null;
  const endOf = (step) => +new Date(step.finished_at ?? job.finished_at ?? Date.now());
  const from = Math.min(...steps.map((step) => +new Date(step.started_at)));
  const span = Math.max(1, Math.max(...steps.map(endOf)) - from);
  const bar = (step) => {
    const start = +new Date(step.started_at);
    const style = { "--from": (start - from) / span, "--length": Math.max(0, endOf(step) - start) / span };
    return h("span.track.wide-only", h("i", { class: step.state, style }));
  };
  const row = (step) =>
    h(
      "details.entry.step",
      { key: `${step.kind} ${step.occurrence} ${step.name}` },
      h(
        "summary.row-link",
        h("strong.clip", { title: step.name }, step.name, step.occurrence > 1 && ` (${step.occurrence})`),
        h("span.faint.kind", KINDS[step.kind]),
        h("span.state", badge(step.state)),
        bar(step),
        h("span.took", duration(secondsBetween(step.started_at, endOf(step)))),
      ),
      insides(job, step),
    );
  const pages = (next || !isFirstPage) && [
    !isFirstPage && h("a.button", { href: here({ cursor: "" }) }, "First steps"),
    next && h("a.button", { href: here({ cursor: next }) }, "Later steps"),
  ];
  return card("Steps", null, steps.map(row), pages && h("footer.pager", pages));
}

/** The ids in what a `.delay()` returned, which for a canvas is a list of handles. */
const submitted = (handles) => (handles ?? []).flatMap((one) => one.members?.flatMap(submitted) ?? [one.existing ?? one]);

function insides(job, step) {
  const { error, result } = step;
  const jobs = step.kind === "call" ? [...new Set(submitted(result))] : step.children;
  const links = jobs.slice(0, MAX_CHILDREN_SHOWN).map((id) => [link(toItem("jobs", id), shortId(id)), " "]);
  const more = jobs.length > MAX_CHILDREN_SHOWN && `and ${whole(jobs.length - MAX_CHILDREN_SHOWN)} more`;
  return [
    facts([
      ["Started", moment(step.started_at)],
      ["Ended", step.finished_at && moment(step.finished_at)],
      ["Until", !step.finished_at && step.wake_at && moment(step.wake_at)],
      ["Tries", step.tries > 1 && step.tries],
      ["Jobs", jobs.length > 0 && h("span.mono", links, more)],
    ]),
    error && (error.traceback ? traceback(error.traceback) : code(`${error.type}: ${error.message}`)),
    result !== null && step.kind !== "call" && json(result),
    job.replay.from_step_refusal === null && h("div.padded", replayButton(job, step)),
  ];
}

const replayButton = (job, { name, occurrence }) =>
  session.may("replay_job") &&
  action("replay", "Replay from here", () =>
    confirm({
      title: `Replay from ${clipped(name, 60)}?`,
      body: h("p", "The job forgets this step and the later ones, and runs them again."),
      verb: "Replay",
      perform: () =>
        api.post(path`v1/jobs/${job.id}/replay`, { from_step: name, occurrence }).then(() => "The job will run again."),
    }),
  );
