// Calls the API with the operator's key or session.

import { session } from "./session.js";

const READ_TIMEOUT_MS = 60_000;

export class Problem extends Error {
  /** `status` is 0 if no answer came from the API itself. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A template tag that escapes each value, as in path`v1/jobs/${id}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function withQuery(address, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return given.size ? `${address}?${given}` : address;
}

export async function request(method, address, { body, headers, signal, key = session.key } = {}) {
  const response = await fetch(address, {
    method,
    headers: {
      ...(key ? { Authorization: `Bearer ${key}` } : session.headers),
      ...(body && { "Content-Type": "application/json" }),
      ...headers,
    },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: signal ?? (method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null),
  }).catch(() => {
    const doubt = method === "GET" ? "" : ", so this may or may not have been done";
    throw new Problem(0, `the API does not answer${doubt}`);
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  if (response.status === 401 && key === session.key) session.end(detail);
  if (!detail && response.status > 500) throw new Problem(0, "a proxy can't reach the API");
  throw new Problem(response.status, detail ?? `the answer was HTTP ${response.status}`);
}

// An id in a job's arguments may have more digits than a JavaScript number holds.
const keepDigits = (_name, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && JSON.rawJSON
    ? JSON.rawJSON(context.source)
    : value;

async function call(method, address, body, headers) {
  const text = await (await request(method, address, { body, headers })).text();
  return text ? JSON.parse(text, /\d{16}/.test(text) ? keepDigits : undefined) : null;
}

/** Replays, cancels or deletes one job or workflow. `count` is all the jobs that this changed. */
export async function changeJobs(method, address) {
  const response = await request(method, address);
  const text = await response.text();
  return { ...(text && JSON.parse(text)), count: Number(response.headers.get("Jobmesh-Changed-Count")) };
}

export const api = {
  get: (address, query) => call("GET", withQuery(address, query)),
  post: (address, body, idempotencyKey) =>
    call("POST", address, body, idempotencyKey && { "Idempotency-Key": idempotencyKey }),
  patch: (address, body) => call("PATCH", address, body),
  delete: (address) => call("DELETE", address),
};
