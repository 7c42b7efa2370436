// Searching for jobs, and acting on all that match.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { live } from "../lib/live.js";
import { currentRoute, to, toItem } from "../lib/route.js";
import { session } from "../lib/session.js";
import { matchingButton } from "../parts/bulk.js";
import { applyTypedFilters, filters } from "../parts/filters.js";
import { heading, pager, stateTabs, table } from "../parts/layout.js";
import { empty } from "../parts/notices.js";
import { errorLine, hasEnded, jobBadge, link, meter, number, STATES, when } from "../parts/values.js";

const JOBS_A_PAGE = 50;

export function jobs({ query, signal }) {
  const fields = ["q", "type", "queue", "tag", "tenant", session.caller.admin && "client"].filter(Boolean);
  fields.push(
    ...["client", "workflow", "schedule", "error", "error_group", "error_message_id"].filter(
      (name) => query[name] && !fields.includes(name),
    ),
    "since",
    "until",
  );
  const filterIn = (given) =>
    Object.fromEntries(["state", ...fields].filter((name) => given[name]).map((name) => [name, given[name]]));
  const filter = filterIn(query);
  const readFilter = () => applyTypedFilters().then(() => filterIn(currentRoute().query));
  const namesOf = (what) => api.get(`v1/${what}`).then((answer) => answer[what].map((one) => one.name));
  const isFiltered = Object.keys(filter).length > 0;
  return [
    heading({ title: "Jobs", actions: isFiltered && bulkButtons(filter, readFilter) }),
    stateTabs(STATES),
    filters(fields, query, { type: namesOf("types"), queue: namesOf("queues") }),
    live({
      signal,
      steady: true,
      load: () => firstMatches(filter, query.cursor, signal),
      render: ({ jobs, next_cursor }) =>
        h("div.card", jobs.length ? jobTable(jobs) : none(isFiltered), pager(next_cursor)),
    }),
  ];
}

/** The API answers with an empty page when its time is up, so the search goes on from there. */
async function firstMatches(filter, cursor, signal) {
  for (;;) {
    const page = await api.get("v1/jobs", { ...filter, cursor, limit: JOBS_A_PAGE });
    if (page.jobs.length || !page.next_cursor || signal.aborted) return page;
    cursor = page.next_cursor;
  }
}

const bulkButtons = (filter, readFilter) => [
  [undefined, "dead", "cancelled"].includes(filter.state) && matchingButton("replay", readFilter),
  !hasEnded(filter) && matchingButton("cancel", readFilter),
  (!filter.state || hasEnded(filter)) && matchingButton("delete", readFilter),
];

function none(isFiltered) {
  if (isFiltered)
    return empty(
      "search",
      "No job matches",
      "Text is looked for in ids, arguments and errors. The other fields must match in full. ",
      link(to("jobs"), "Show all jobs"),
    );
  return empty(
    "list",
    "No jobs yet",
    "Submit one with ",
    h("code", "POST /v1/jobs"),
    " or a task's ",
    h("code", ".delay()"),
    ".",
  );
}

const summary = (job) => [
  h(
    "div.line.clip",
    h("a.row-link", { href: toItem("jobs", job.id) }, job.type),
    h("span.mono.faint.wide-only", shortId(job.id)),
    job.tags.slice(0, 3).map((tag) => h("a.tag.wide-only", { href: to("jobs", { tag }) }, tag)),
  ),
  job.summary && h("div.clip.sub", job.summary),
  job.error && h("div.clip.sub.bad", errorLine(job.error)),
];

const progressOf = (job) => {
  if (job.state === "running" && job.progress !== null) return meter(job.progress, "Progress");
  return ["scheduled", "retrying"].includes(job.state) && h("span.faint", when(job.run_at));
};

const jobTable = (jobs) =>
  table(jobs, (job) => job.id, [
    ["Job", summary, "grows"],
    ["State", (job) => h("div.line", jobBadge(job), h("span.wide-only", progressOf(job)))],
    ["Queue", (job) => job.queue, "wide-only"],
    session.caller.admin && ["Client", (job) => job.client, "wide-only"],
    ["Attempts", (job) => number(job.attempt_count), "right wide-only"],
    ["Created", (job) => when(job.created_at), "right"],
  ]);
