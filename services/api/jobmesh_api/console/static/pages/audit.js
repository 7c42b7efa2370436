import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { live } from "../lib/live.js";
import { here, toItem } from "../lib/route.js";
import { filters } from "../parts/filters.js";
import { heading, pager, table } from "../parts/layout.js";
import { empty } from "../parts/notices.js";
import { link, when } from "../parts/values.js";

const SECTION_OF = new Map([
  ["job", "jobs"],
  ["workflow", "workflows"],
  ["queue", "queues"],
]);

export function audit({ query, signal }) {
  const { q, actor, action, subject, cursor } = query;
  const none = () =>
    empty(
      "shield",
      q || actor || action || subject ? "No entry matches" : "No entries",
      "Pauses, limits, replays, deletions and changes to keys are recorded here.",
    );
  return [
    heading({ title: "Audit trail", text: "Who did what, from the console, the API or the command line." }),
    filters(["q", "actor", "action", "subject"], query),
    live({
      signal,
      seconds: 5,
      load: () => api.get("v1/audit", { q, actor, action, subject, cursor, limit: 50 }),
      render: ({ entries, next_cursor }) =>
        h("div.card", entries.length ? rows(entries) : none(), pager(next_cursor)),
    }),
  ];
}

const rows = (entries) =>
  table(entries, (entry) => entry.id, [
    ["When", (entry) => when(entry.created_at)],
    [
      "Actor",
      (entry) => [
        link(here({ actor: entry.actor }), entry.actor),
        entry.key_id && h("div.sub.mono", entry.key_id),
      ],
    ],
    ["Action", (entry) => h("a.tag", { href: here({ action: entry.action }) }, entry.action)],
    ["Subject", (entry) => h("span.subject", subjectOf(entry))],
    ["Detail", (entry) => h("span.mono.faint.wraps", pairsOf(entry.detail).join(" ")), "grows wide-only"],
  ]);

function subjectOf({ action, subject, count }) {
  if (subject === null) return count !== null && counted(count, "job");
  const [kind, verb] = action.split(".");
  const isLinked = SECTION_OF.has(kind) && verb !== "delete";
  return [
    isLinked ? link(toItem(SECTION_OF.get(kind), subject), subject) : subject,
    count > 1 && h("div.sub", counted(count, "job")),
  ];
}

const pairsOf = (detail) =>
  Object.entries(detail).flatMap(([name, value]) => {
    if (value?.constructor === Object) return pairsOf(value);
    if (name === "rate_limit_per_second" && value === null) return "limit lifted";
    return value === null || value.length === 0 ? [] : `${name}=${value}`;
  });
