// One job: how it stands, what it was given and gave, and what each attempt did.

import { api, changeJobs, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import {
  clipped,
  clock,
  counted,
  duration,
  exactDuration,
  moment,
  secondsBetween,
  sentence,
  stepTitle,
  whole,
} from "../lib/format.js";
import { live } from "../lib/live.js";
import { backTo } from "../lib/places.js";
import { go, to, toItem } from "../lib/route.js";
import { renderSideEffects } from "../parts/bulk.js";
import { holdNotice } from "../parts/controls.js";
import { action, confirm } from "../parts/dialogs.js";
import { fileIdsIn } from "../parts/files.js";
import { card, facts, heading } from "../parts/layout.js";
import { notice } from "../parts/notices.js";
import { output } from "../parts/output.js";
import { refusals } from "../parts/refusals.js";
import { eventButton, loadSteps, timeline, waitNotice } from "../parts/timeline.js";
import {
  badge,
  code,
  copyButton,
  errorLine,
  hasEnded,
  jobBadge,
  json,
  link,
  meter,
  traceback,
  when,
} from "../parts/values.js";

const MAX_ATTEMPTS_SHOWN = 50;
const MAX_LINES_SHOWN = 1000;

export function job({ id, signal }) {
  async function load() {
    const job = await api.get(path`v1/jobs/${id}`);
    const isWaiting = job.state === "queued" || job.state === "scheduled";
    const { queues } = isWaiting ? await api.get("v1/queues") : { queues: [] };
    const itsQueue = queues.find((queue) => queue.name === job.queue);
    const hasFailed = job.state === "dead" || job.state === "cancelled";
    const replay = hasFailed && (await api.get(path`console/api/jobs/${id}/replay-refusal`));
    return { ...job, itsQueue, replay, timeline: await loadSteps(job), ...(await api.get(path`v1/jobs/${id}/logs`)) };
  }
  const render = (job) => [
    heading({
      title: job.type,
      beside: jobBadge(job),
      parent: ["jobs", "Jobs"],
      text: [h("span.mono", job.id), copyButton("the id", () => job.id)],
      actions: buttons(job),
    }),
    waitNotice(job),
    job.itsQueue && holdNotice(job.itsQueue),
    job.replay.refusal && notice("warn", "No replay.", sentence(job.replay.refusal)),
    h(
      "div.columns",
      { key: "job" },
      h(
        "div.stack",
        progress(job),
        fault(job),
        refusals(job),
        output(job),
        timeline(job),
        files(job),
        argumentsOf(job),
        job.result !== null && value("Result", job.result),
        attempts(job),
        log(job),
      ),
      card("Details", null, details(job)),
    ),
  ];
  return live({ signal, load, render, seconds: (job) => (hasEnded(job) ? 5 : 1) });
}

function buttons(job) {
  const address = path`v1/jobs/${job.id}`;
  const formatRelated = (count) => (count > 1 ? `, with ${counted(count - 1, "related job")}` : "");
  const formatSubject = ({ related, count }) => (related ? counted(count, "job") : "this job");
  // Only a job in a workflow has related jobs.
  const planAction = (verb) =>
    job.workflow ? api.post(`v1/jobs/${verb}`, { filter: { id: job.id }, dry_run: true }) : {};
  async function replay() {
    const { count } = await changeJobs("POST", `${address}/replay`);
    return `The job will run again${formatRelated(count)}.`;
  }
  const runNow = () => api.post(`${address}/run`).then(() => "The job is due now.");
  async function cancel() {
    const planned = await planAction("cancel");
    confirm({
      title: `Cancel ${formatSubject(planned)}?`,
      body: [
        renderSideEffects("cancel", planned),
        h("p", "If it is running, it is stopped. It can be replayed later."),
      ],
      verb: planned.related ? `Cancel ${formatSubject(planned)}` : "Cancel job",
      danger: true,
      async perform() {
        const before = await api.get(address);
        const { state, count } = hasEnded(before) ? before : await changeJobs("POST", `${address}/cancel`);
        if (state === "running") return `The job has been told to stop${formatRelated(count)}.`;
        if (state === "cancelled" && !hasEnded(before)) return `Cancelled the job${formatRelated(count)}.`;
        throw new Error(`the job had already ended as ${state}, so nothing was cancelled`);
      },
    });
  }
  async function erase() {
    const planned = await planAction("delete");
    confirm({
      title: `Delete ${formatSubject(planned)}?`,
      body: [
        renderSideEffects("delete", planned),
        h("p", "Its attempts, logs, output and files go too. This can't be undone."),
      ],
      verb: planned.related ? `Delete ${formatSubject(planned)}` : "Delete job",
      danger: true,
      async perform() {
        const { count } = await changeJobs("DELETE", address);
        go(backTo("jobs"));
        return `Deleted the job${formatRelated(count)}.`;
      },
    });
  }
  return [
    eventButton(job),
    job.replay.refusal === null && action("replay", "Replay", replay, { tone: "primary", needs: "replay_job" }),
    ["scheduled", "retrying"].includes(job.state) &&
      action("play", "Run now", runNow, { tone: "primary", needs: "run_job_now" }),
    hasEnded(job)
      ? action("trash", "Delete", erase, { tone: "risky", needs: "delete_job" })
      : action("stop", "Cancel", cancel, { needs: "cancel_job" }),
  ];
}

const progress = ({ state, progress, status }) =>
  state === "running" &&
  (progress !== null || status !== null) &&
  card(
    "Progress",
    progress !== null && h("strong", `${whole(progress)}%`),
    h(
      "div.padded.progress",
      progress !== null && meter(progress, "Progress"),
      status &&
        h(
          "p.mono.faint",
          clipped(`${status.state ?? ""} ${status.meta ? JSON.stringify(status.meta) : ""}`, 500),
        ),
    ),
  );

const fault = ({ error, state, run_at }) =>
  error &&
  h(
    "section.card.error",
    { key: "error", class: state },
    h(
      "header",
      h("h2", error.type),
      h(
        "div.aside",
        state === "retrying" && ["Next attempt ", when(run_at)],
        error.job && link(toItem("jobs", error.job), "Open the step that failed"),
      ),
    ),
    h("p.padded.message", clipped(error.message, 5000)),
    error.traceback && traceback(error.traceback),
  );

function files(job) {
  const inputs = new Set(fileIdsIn([job.args, job.positional]));
  const outputs = fileIdsIn(job.result).filter((id) => !inputs.has(id));
  const all = [...outputs.map((id) => [id, "Output"]), ...[...inputs].map((id) => [id, "Input"])];
  return all.length > 0 && card("Files", null, h("file-list", { data: all }));
}

const value = (title, shown) =>
  card(
    title,
    copyButton(title.toLowerCase(), () => JSON.stringify(shown, null, 2)),
    json(shown),
  );

function argumentsOf({ args, positional, sensitive }) {
  if (args) return value("Arguments", positional?.length ? { positional, args } : args);
  const why = sensitive
    ? "The job is sensitive, so they are never shown."
    : "They are filled in once the steps before this one have ended.";
  return card("Arguments", null, h("p.padded.faint", why));
}

function attempts({ attempts }) {
  const shown = attempts.slice(-MAX_ATTEMPTS_SHOWN).reverse();
  const aside = shown.length < attempts.length && `The last ${shown.length} of ${whole(attempts.length)}`;
  return card(
    "Attempts",
    aside,
    shown.length ? shown.map(attempt) : h("p.padded.faint", "It has not started yet."),
  );
}

const attempt = ({ number, outcome, error, detail, worker, started_at, finished_at }) =>
  h(
    "details.entry",
    { key: `attempt ${number}` },
    h(
      "summary.row-link",
      h("strong", `#${number}`),
      badge(outcome ?? "running"),
      h("span.clip.grows.faint", error && errorLine(error)),
      h("span", duration(secondsBetween(started_at, finished_at))),
      h("span.faint.wide-only", when(started_at)),
    ),
    facts([
      ["Worker", h("span.mono", worker)],
      ["Started", moment(started_at)],
      ["Ended", finished_at && moment(finished_at)],
    ]),
    error && (error.traceback ? traceback(error.traceback) : code(`${error.type}: ${error.message}`)),
    detail && json(detail),
  );

function log({ logs }) {
  const shown = logs.slice(-MAX_LINES_SHOWN);
  const line = ({ attempt, time, level, message }) =>
    h(
      "div",
      { "data-level": level.toLowerCase() },
      h("time", { title: moment(time) }, `#${attempt} ${clock(time)}`),
      h("b", level),
      h("span", message),
    );
  const aside = `${shown.length < logs.length ? "The last " : ""}${counted(shown.length, "line")}`;
  // The outer box is laid out from its end, so it follows new lines until the reader scrolls back.
  return logs.length > 0 && card("Log", aside, h("div.log", { tabindex: 0 }, h("div", shown.map(line))));
}

function details(job) {
  const search = (name) => job[name] && link(to("jobs", { [name]: job[name] }), job[name]);
  return facts([
    ["Queue", link(toItem("queues", job.queue), job.queue)],
    ["Client", search("client")],
    ["Tenant", job.tenant !== job.client && search("tenant")],
    ["Workflow", job.workflow && link(toItem("workflows", job.workflow), `Step ${stepTitle(job.step, job.type)}`)],
    ["Schedule", search("schedule")],
    ["Tags", job.tags.length > 0 && job.tags.map((tag) => h("a.tag", { href: to("jobs", { tag }) }, tag))],
    ["Priority", job.priority],
    ["Attempts", job.attempt_count],
    ["Max attempts", job.max_attempts],
    ["Timeout", job.timeout_seconds && exactDuration(job.timeout_seconds)],
    ["Concurrency", job.concurrency_key && `${job.concurrency_limit} of ${job.concurrency_key}`],
    ["Unique key", job.unique_key],
    ["Created", when(job.created_at)],
    ["Due", job.state !== "waiting" && when(job.run_at)],
    ["Expires", job.expires_at && when(job.expires_at)],
    ["Ended", job.finished_at && when(job.finished_at)],
  ]);
}
