// Acting on every job that matches a filter, once the operator has seen how many that is.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capital, counted, fieldTitle, moment, whole } from "../lib/format.js";
import { action, confirm, inform } from "./dialogs.js";
import { TIMES } from "./filters.js";
import { facts } from "./layout.js";

const VERBS = {
  replay: {
    symbol: "replay",
    done: "Replayed",
    effect: "Each runs again, and keeps its id and history.",
    relatives: "parents, children and later steps",
    skipReason: "A job's page says why it can't be replayed.",
  },
  cancel: {
    symbol: "stop",
    done: "Cancelled",
    effect: "Running ones are stopped. A cancelled job can be replayed.",
    relatives: "descendants and later steps",
    skipReason: "They have ended, or are stopping.",
  },
  delete: {
    symbol: "trash",
    done: "Deleted",
    effect: "Their attempts, logs and files go too. This can't be undone.",
    relatives: "descendants",
    skipReason: "They or their workflows have not ended.",
  },
};

/** `about` says what the filter selects, as pairs for `facts`. */
export const bulkButton = (verb, text, filter, about) => button(verb, text, () => ask(verb, filter, about));

/** The same for a filter that may change before the click. `readFilter` gives a promise of it. */
export const matchingButton = (verb, readFilter) =>
  button(verb, `${capital(verb)} matching`, async () => ask(verb, await readFilter()));

const button = (verb, text, work) =>
  action(VERBS[verb].symbol, text, work, { tone: verb === "delete" && "risky", needs: `${verb}_jobs` });

/** Describes what a dry run found beyond the jobs that were selected. */
export const renderSideEffects = (verb, { count, related, unreplayable_parents }) => [
  related > 0 &&
    h(
      "p",
      `That is ${counted(count - related, "selected job")} and `,
      h("strong", counted(related, "related job")),
      ` (${VERBS[verb].relatives}).`,
    ),
  unreplayable_parents > 0 &&
    h("p", `This prevents the replay of ${counted(unreplayable_parents, "parent job")}, except from a step.`),
];

const described = (filter) =>
  Object.entries(filter).map(([name, value]) => [
    fieldTitle(name),
    TIMES.includes(name) ? moment(value) : value,
  ]);

async function ask(verb, wanted, about) {
  if (!Object.keys(wanted).length) throw new Error(`set a filter first, to choose the jobs to ${verb}`);
  // A job that is submitted after the count stays out of the action.
  const { now } = await api.get("console/api/caller");
  const filter = { ...wanted, until: new Date(wanted.until) < new Date(now) ? wanted.until : now };
  const call = (options) => api.post(`v1/jobs/${verb}`, { filter, ...options });
  const planned = await call({ dry_run: true });
  const { count, skipped } = planned;

  // A replay without a state takes only dead jobs, since a cancelled job was somebody's choice.
  const onlyDead = verb === "replay" && !wanted.state;
  const cancelled = onlyDead ? await call({ filter: { ...filter, state: "cancelled" }, dry_run: true }) : {};
  if (!count && cancelled.count) return ask(verb, { ...wanted, state: "cancelled" });
  const leftAlone = [
    skipped > 0 && h("p.faint", `${whole(skipped)} more match, but are skipped. ${VERBS[verb].skipReason}`),
    cancelled.count > 0 &&
      h(
        "p.faint",
        `This leaves out ${counted(cancelled.count - cancelled.related, "cancelled job")}`,
        planned.related > 0 && ", except the related ones",
        ": see the Cancelled tab.",
      ),
  ];
  if (!count) {
    const none = onlyDead ? "No dead or cancelled job matches." : "No job matches.";
    const why = skipped || cancelled.skipped ? `Every matching job is skipped. ${VERBS[verb].skipReason}` : none;
    return inform(`Nothing to ${verb}`, h("p", why));
  }
  const selected = facts(about ?? described(onlyDead ? { state: "dead", ...wanted } : wanted));
  const title = `${capital(verb)} ${counted(count, "job")}`;
  return confirm({
    title: `${title}?`,
    body: [
      selected,
      renderSideEffects(verb, planned),
      h("p", VERBS[verb].effect),
      leftAlone,
      verb === "delete" && countField(count),
    ],
    verb: title,
    danger: verb !== "replay",
    perform: async () => `${VERBS[verb].done} ${counted((await call({ max_count: count })).count, "job")}.`,
  });
}

const countField = (count) =>
  h(
    "label.field",
    `Type ${count} to confirm`,
    h("input", {
      required: true,
      pattern: `${count}|${whole(count)}`,
      inputmode: "numeric",
      autocomplete: "off",
    }),
  );
