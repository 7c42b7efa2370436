// Dead jobs by their cause, and the dead letters that are no job at all.

import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { abridged, bytes, clipped, counted, whole } from "../lib/format.js";
import { sum } from "../lib/history.js";
import { live } from "../lib/live.js";
import { to, toItem } from "../lib/route.js";
import { session } from "../lib/session.js";
import { bulkButton } from "../parts/bulk.js";
import { pauseButton } from "../parts/controls.js";
import { action, confirm } from "../parts/dialogs.js";
import { icon } from "../parts/icons.js";
import { heading, pager, tabs } from "../parts/layout.js";
import { empty, notice } from "../parts/notices.js";
import { badge, code, json, link, when } from "../parts/values.js";

// How many messages the page of a single group lists.
const MESSAGE_LIMIT = 200;
const CONFIRMED_MESSAGE_LIMIT = 5;

export function dead({ query, signal }) {
  const { queue, type, error_group } = query;
  const scope = queue && [
    error_group ? "Only one group of errors in " : "Only the queue ",
    h("strong", queue),
    ". ",
    link(to("dead", { view: query.view }), "Show all"),
  ];
  return [
    heading({ title: "Dead jobs", text: scope || "They run again only if someone replays them." }),
    session.caller.admin && tabs("view", { "": "By error", letters: "Letters with no job" }),
    query.view === "letters" ? letters(query, signal) : groups({ queue, type, error_group }, signal),
  ];
}

function groups(selection, signal) {
  async function load() {
    const [errors, { queues }] = await Promise.all([
      api.get("v1/errors", { ...selection, message_limit: selection.error_group && MESSAGE_LIMIT }),
      api.get("v1/queues"),
    ]);
    return { ...errors, queues: new Map(queues.map((one) => [one.name, one])) };
  }
  function render({ groups, complete, queues }) {
    if (complete && !groups.length)
      return h(
        "div.card.good",
        empty(
          "check",
          "No dead jobs",
          "A job that runs out of attempts shows up here, with others that died the same way.",
        ),
      );
    const everything = {
      state: "dead",
      ...Object.fromEntries(Object.entries(selection).filter(([, value]) => value)),
    };
    return [
      !complete &&
        notice(
          "warn",
          "This is not all of them.",
          "There are too many to group at once. Pick a queue on the overview, or deal with these first.",
        ),
      h(
        "section.card",
        { key: "groups" },
        h(
          "header",
          h(
            "h2",
            `${counted(sum(groups.map((one) => one.count)), "job")}, ${counted(groups.length, "group")}`,
          ),
          h(
            "div.aside",
            groups.length > 1 && [
              bulkButton("replay", "Replay all", everything),
              bulkButton("delete", "Delete all", everything),
            ],
          ),
        ),
        groups.map((one) => group(one, queues.get(one.queue), Boolean(selection.error_group))),
      ),
    ];
  }
  return live({ signal, load, render, steady: true });
}

const countOtherJobs = ({ count, messages }) => count - sum(messages.map((message) => message.count));

/** Returns the pairs with which a confirmation describes the jobs of `group` that have `messages`. */
function describeSelection({ type, queue, error_type }, messages, otherCount = 0) {
  const listed = messages.slice(0, CONFIRMED_MESSAGE_LIMIT);
  const unlistedCount = otherCount + sum(messages.slice(listed.length).map((message) => message.count));
  return [
    ["Type", type],
    ["Queue", queue],
    ["Error", error_type],
    ...listed.map(({ count, message }) => [counted(count, "job"), h("span.mono", abridged(message ?? "", 400))]),
    ...(unlistedCount ? [[counted(unlistedCount, "job"), h("span.faint", "Other messages")]] : []),
  ];
}

function renderMessages(group, isOnlyGroup) {
  const { messages, message_count, filter } = group;
  const otherCount = countOtherJobs(group);
  const renderMessage = (entry) =>
    h(
      "li",
      { key: entry.filter.error_message_id },
      h("strong.count", whole(entry.count)),
      h(
        "a.mono.what",
        { href: to("jobs", entry.filter), title: "List the jobs with this message" },
        abridged(entry.message ?? "", 400) || "No message",
      ),
      h(
        "div.actions",
        bulkButton("replay", "Replay", entry.filter, describeSelection(group, [entry])),
        bulkButton("delete", "Delete", entry.filter, describeSelection(group, [entry])),
      ),
    );
  const otherMessages = message_count ? counted(message_count - messages.length, "other message") : "other messages";
  const { queue, type, error_group } = filter;
  return h(
    "ul.messages",
    { "aria-label": "Distinct messages" },
    messages.map(renderMessage),
    otherCount > 0 &&
      h(
        "li.faint",
        h("span.count", whole(otherCount)),
        h(
          "span.what",
          `With ${otherMessages}. `,
          isOnlyGroup
            ? link(to("jobs", filter), "Search their jobs")
            : link(to("dead", { queue, type, error_group }), "Show more"),
        ),
      ),
  );
}

function group(errorGroup, queue, isOnlyGroup) {
  const { count, type, error_type, sample_job_id, filter, first_died_at, last_died_at } = errorGroup;
  const hasOneMessage = errorGroup.message_count === 1;
  const about = describeSelection(errorGroup, errorGroup.messages, countOtherJobs(errorGroup));
  return h(
    "article.cause",
    { key: JSON.stringify(filter) },
    h("div.count", h("strong", whole(count)), h("span.faint", count === 1 ? "job" : "jobs")),
    h(
      "div.what",
      h(
        "div.line",
        h(
          "a.row-link",
          { href: toItem("jobs", sample_job_id), title: "Open the job that died last" },
          error_type ?? "No error",
        ),
        queue?.paused && badge("paused", "Queue paused"),
      ),
      h("p.mono", abridged((hasOneMessage ? errorGroup.sample_message : errorGroup.pattern) ?? "", 400)),
      h(
        "p.faint",
        link(to("jobs", { state: "dead", type, queue: filter.queue }), type),
        " in ",
        link(toItem("queues", filter.queue), filter.queue),
        count > 1 ? [" · first ", when(first_died_at), " · last "] : " · ",
        when(last_died_at),
      ),
    ),
    h(
      "div.actions",
      h("a.button", { href: to("jobs", filter) }, icon("list"), "List jobs"),
      queue && pauseButton(queue, " queue"),
      bulkButton("replay", hasOneMessage ? "Replay" : "Replay group", filter, about),
      bulkButton("delete", hasOneMessage ? "Delete" : "Delete group", filter, about),
    ),
    !hasOneMessage && renderMessages(errorGroup, isOnlyGroup),
  );
}

function letters({ queue, cursor }, signal) {
  const none = () =>
    empty(
      "check",
      "No stray letters",
      "A message that a worker can't read, or whose task nobody has registered, is kept here.",
    );
  return live({
    signal,
    seconds: 10,
    load: () => api.get("v1/dead-letters", { unmatched: true, queue, cursor, limit: 25 }),
    render: ({ dead_letters: all, next_cursor }) =>
      h("div.card", all.length ? all.map(letter) : none(), pager(next_cursor)),
  });
}

function letter({ id, queue, reason, headers, body, body_encoding, body_size, created_at }) {
  const erase = () =>
    confirm({
      title: "Delete this letter?",
      body: h("p", "No other copy of the message is kept."),
      verb: "Delete letter",
      danger: true,
      perform: () => api.delete(path`v1/dead-letters/${id}`).then(() => "Deleted the letter."),
    });
  return h(
    "details.entry",
    { key: id },
    h(
      "summary.row-link",
      h("strong", queue),
      badge("dead", reason),
      h("span.clip.grows.mono.faint", clipped(typeof headers.task === "string" ? headers.task : body, 200)),
      h("span.faint", when(created_at)),
    ),
    h("h3", `Body, ${bytes(body_size)}${body_encoding === "base64" ? ", in base64" : ""}`),
    code(body),
    h("h3", "Headers"),
    json(headers),
    session.may("delete_dead_letter") && h("footer.pager", action("trash", "Delete", erase, { tone: "risky" })),
  );
}
