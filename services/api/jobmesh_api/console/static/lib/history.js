// Turns the ledger's buckets into the four measures that are drawn for each queue.

import { duration, short, whole } from "./format.js";

const perSecond = (value) => `${short(value)}/s`;

/** `of` gives a bucket's value, or null for a gap. `across` makes one figure of every queue's. */
export const MEASURES = {
  depth: {
    title: "Depth",
    hint: "Jobs that are due and have not started",
    format: (value) => (value < 1e4 ? whole(value) : short(value)),
    smallestTop: 4,
    of: (bucket) => bucket.depth,
    across: sum,
  },
  throughput: {
    title: "Throughput",
    hint: "Jobs that succeed",
    format: perSecond,
    smallestTop: 0.04,
    of: (bucket) => bucket.succeeded / bucket.seconds,
    across: sum,
  },
  failures: {
    title: "Failures",
    hint: "Attempts that fail, retried or not",
    format: perSecond,
    smallestTop: 0.04,
    of: (bucket) => bucket.failed / bucket.seconds,
    across: sum,
  },
  wait: {
    title: "Wait",
    hint: "From due to started, on average",
    format: duration,
    smallestTop: 0.02,
    // While nothing starts there is no average, and the oldest job's age says more than a gap.
    of: (bucket) => (bucket.started ? bucket.waited_seconds / bucket.started : bucket.oldest_seconds),
    across: (values) => Math.max(0, ...values),
  },
};

export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

export function seriesOf(history, queue, measure) {
  const columns = Object.entries(history.queues[queue] ?? {});
  return Array.from({ length: history.buckets }, (_, place) => {
    const bucket = Object.fromEntries(columns.map(([name, values]) => [name, values[place]]));
    bucket.seconds = place === history.buckets - 1 ? history.last_bucket_seconds : history.step_seconds;
    return typeof bucket.started === "number" ? measure.of(bucket) : null;
  });
}

export const totalOf = (history, queue, column) => sum(history.queues[queue]?.[column] ?? []);
