import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { access, constants, rename, rm, stat, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { buffer, text } from "node:stream/consumers";

import { Invalid, WaitTimeout } from "./errors";
import { type Call, type Chunks, Transport, Unanswered } from "./transport";
import type {
  ArgsOf,
  BulkOptions,
  CallOptions,
  ClientOptions,
  Job,
  JobFilter,
  JobOptions,
  JobRef,
  JobSummary,
  ListedJob,
  JobTypes,
  Piece,
  Ref,
  Restart,
  ResultOf,
  Schemas,
  StoredFile,
  SubmitOptions,
  TypeName,
  WaitOptions,
  Workflow,
} from "./types";

// Shorter than the idle limit of common proxies.
const LONG_POLL_SECONDS = 25;
// How long the server waits for a cancelled job to stop.
const CANCEL_SECONDS = 3;
// A bulk action responds when it is done.
const BULK_SECONDS = 3600;
const PAGE_SIZE = 200;
const SLICE_BYTES = 2 ** 20;
const FINAL_STATES = ["succeeded", "dead", "cancelled"];

/** Speaks HTTP to Jobmesh. `Own` describes a team's own job types. */
export class Jobmesh<Own extends JobTypes<Own> = {}> {
  readonly #transport: Transport;

  constructor(options: ClientOptions = {}) {
    this.#transport = new Transport(options);
  }

  /** Resolves once the job is committed. However often the request is retried, it makes one job. */
  async submit<Type extends TypeName<Own>>(
    type: Type,
    args: ArgsOf<Type, Own>,
    { idempotencyKey = randomUUID(), signal, ...options }: JobOptions & SubmitOptions = {},
  ): Promise<Job<ResultOf<Type, Own>>> {
    return this.request("POST", "/v1/jobs", { ...options, type, args }, { idempotencyKey, signal });
  }

  /** Submits up to 1,000 jobs: all of them, or none. */
  async batch(jobs: Schemas["JobRequest"][], options: SubmitOptions = {}): Promise<JobSummary[]> {
    return (await this.request<{ jobs: JobSummary[] }>("POST", "/v1/jobs/batch", { jobs }, keyed(options))).jobs;
  }

  async get<Result>(job: JobRef<Result>, options: CallOptions = {}): Promise<Job<Result>> {
    return this.#json(read(pathOf("jobs", job), options));
  }

  /** Every matching job, newest first. Pages are fetched as they are needed. */
  async *list(filter: JobFilter = {}, options: CallOptions = {}): AsyncGenerator<ListedJob> {
    let cursor: string | null = null;
    do {
      const query: object = { ...filter, limit: PAGE_SIZE, cursor };
      const page = await this.#json<Schemas["JobPage"]>({ ...read("/v1/jobs", options), query });
      yield* page.jobs as ListedJob[];
      cursor = page.next_cursor;
    } while (cursor);
  }

  /** Groups dead jobs by error. Each group, and each of its `messages`, has a `filter` for `list` or a bulk action. */
  async errorGroups(
    filter: JobFilter = {},
    { signal, ...limits }: { limit?: number; message_limit?: number } & CallOptions = {},
  ): Promise<Schemas["ErrorGroups"]> {
    return this.#json({ ...read("/v1/errors", { signal }), query: { ...filter, ...limits } });
  }

  /** Replays the dead jobs that match, or with `state: "cancelled"` the cancelled ones. */
  async replayJobs(filter: JobFilter, options: BulkOptions = {}): Promise<Schemas["BulkResult"]> {
    return this.#runBulkAction("replay", filter, options);
  }

  /** Cancels the jobs that match and have not ended. */
  async cancelJobs(filter: JobFilter, options: BulkOptions = {}): Promise<Schemas["BulkResult"]> {
    return this.#runBulkAction("cancel", filter, options);
  }

  /** Erases the jobs that match and have ended. */
  async deleteJobs(filter: JobFilter, options: BulkOptions = {}): Promise<Schemas["BulkResult"]> {
    return this.#runBulkAction("delete", filter, options);
  }

  /** The job once it has ended, in whichever state. Throws `WaitTimeout`. */
  async wait<Result>(job: JobRef<Result>, options: WaitOptions = {}): Promise<Job<Result>> {
    return this.#longPoll(pathOf("jobs", job), options);
  }

  /** The job as it stands, then after each change of its state or progress, until it ends. */
  async *progress<Result>(job: JobRef<Result>, options: CallOptions = {}): AsyncGenerator<JobSummary<Result>> {
    for await (const event of this.#events(job, 0, options)) {
      if ("state" in event) yield event as JobSummary<Result>;
    }
  }

  /** The pieces that a job emits, from the one after the id `after`, until the job ends. */
  async *output<Data = unknown>(job: Ref, options: CallOptions & { after?: number } = {}): AsyncGenerator<Piece<Data>> {
    for await (const event of this.#events(job, options.after ?? 0, options)) {
      if (!("state" in event)) yield event as Piece<Data>;
    }
  }

  /** Makes a URL with which a browser follows the job's events, without a key. */
  async jobLink(job: Ref, { signal, ...terms }: Partial<Schemas["JobLinkRequest"]> & CallOptions = {}): Promise<Schemas["Link"]> {
    return this.request("POST", `${pathOf("jobs", job)}/links`, terms, { signal });
  }

  /** Makes a URL through which a browser uploads one file, without a key. */
  async uploadLink({ signal, ...terms }: Partial<Schemas["UploadLinkRequest"]> & CallOptions = {}): Promise<Schemas["Link"]> {
    return this.request("POST", "/v1/upload-links", terms, { signal });
  }

  async cancel<Result>(job: JobRef<Result>, options: CallOptions = {}): Promise<Job<Result>> {
    return this.#cancel(pathOf("jobs", job), options);
  }

  /** Runs a dead or cancelled job again. A durable task forgets `from_step` and the steps after it. */
  async replay<Result>(
    job: JobRef<Result>,
    { signal, ...from }: Schemas["ReplayRequest"] & CallOptions = {},
  ): Promise<Job<Result>> {
    return this.request("POST", `${pathOf("jobs", job)}/replay`, from, { signal });
  }

  /** Resolves once the event is committed. However often the request is retried, the job gets it once. */
  async sendEvent(job: Ref, name: string, data: unknown = null, options: SubmitOptions = {}): Promise<void> {
    await this.request("POST", `${pathOf("jobs", job)}/events`, { name, data }, keyed(options));
  }

  /** A durable task's steps, in order. Pages are fetched as they are needed. */
  async *steps(job: Ref, options: CallOptions = {}): AsyncGenerator<Schemas["TaskStep"]> {
    let cursor: string | null = null;
    do {
      const query: object = { limit: PAGE_SIZE, cursor };
      const page = await this.#json<Schemas["TaskStepPage"]>({ ...read(`${pathOf("jobs", job)}/steps`, options), query });
      yield* page.steps;
      cursor = page.next_cursor;
    } while (cursor);
  }

  /** Makes a scheduled or retrying job due at once. */
  async runNow<Result>(job: JobRef<Result>, { signal }: CallOptions = {}): Promise<Job<Result>> {
    return this.request("POST", `${pathOf("jobs", job)}/run`, undefined, { signal });
  }

  /** Erases a job that has ended, with the files that only it has. */
  async delete(job: Ref, { signal }: CallOptions = {}): Promise<void> {
    await this.request("DELETE", pathOf("jobs", job), undefined, { signal });
  }

  /** Stores a path's content, or bytes. Put the answer's `id` in a job's arguments. */
  async upload(source: string | Uint8Array, options: CallOptions & { name?: string } = {}): Promise<StoredFile> {
    const isPath = typeof source === "string";
    if (isPath) {
      await access(source, constants.R_OK);
      if (!(await stat(source)).isFile()) throw new Invalid(`${source} is not a regular file`);
    }
    return this.#json({
      method: "POST",
      path: "/v1/files",
      query: { name: options.name ?? (isPath ? basename(source) : "upload") },
      body: () => (isPath ? createReadStream(source) : slices(source)),
      repeatable: true, // A second copy that nothing refers to is pruned.
      signal: options.signal,
    });
  }

  async read(file: Ref, options: CallOptions = {}): Promise<Uint8Array> {
    return this.#transport.send(read(`${pathOf("files", file)}/content`, options), buffer);
  }

  /** Streams a file to `path`, which appears only once it is whole. */
  async download(file: Ref, path: string, options: CallOptions = {}): Promise<void> {
    const partial = join(dirname(path), `.${randomUUID()}.part`);
    try {
      const call = read(`${pathOf("files", file)}/content`, options);
      await this.#transport.send(call, (answer) => writeFile(partial, answer));
      await rename(partial, path);
    } finally {
      await rm(partial, { force: true });
    }
  }

  /** However often the request is retried, it makes one workflow. */
  async submitWorkflow(
    steps: Schemas["WorkflowRequest"]["steps"],
    { idempotencyKey, signal, ...options }: Omit<Schemas["WorkflowRequest"], "steps"> & SubmitOptions = {},
  ): Promise<Workflow> {
    return this.request("POST", "/v1/workflows", { ...options, steps }, keyed({ idempotencyKey, signal }));
  }

  async getWorkflow(workflow: Ref, options: CallOptions = {}): Promise<Workflow> {
    return this.#json(read(pathOf("workflows", workflow), options));
  }

  /** The workflow once it has ended, in whichever state. Throws `WaitTimeout`. */
  async waitWorkflow(workflow: Ref, options: WaitOptions = {}): Promise<Workflow> {
    return this.#longPoll(pathOf("workflows", workflow), options);
  }

  async cancelWorkflow(workflow: Ref, options: CallOptions = {}): Promise<Workflow> {
    return this.#cancel(pathOf("workflows", workflow), options);
  }

  /** Any other route, as JSON. Only a GET, a PUT or a request with a key is repeated once sent. */
  async request<T = unknown>(method: string, path: string, json?: unknown, options: SubmitOptions = {}): Promise<T> {
    const { idempotencyKey, signal } = options;
    const headers: Record<string, string> = {};
    if (json !== undefined) headers["Content-Type"] = "application/json";
    if (idempotencyKey !== undefined) headers["Idempotency-Key"] = idempotencyKey;
    method = method.toUpperCase();
    const repeatable = idempotencyKey !== undefined || ["GET", "PUT"].includes(method);
    return this.#json({ method, path, headers, body: JSON.stringify(json, onlyFinite), repeatable, signal });
  }

  #runBulkAction(action: string, filter: JobFilter, { signal, ...options }: BulkOptions): Promise<Schemas["BulkResult"]> {
    return this.#json({
      method: "POST",
      path: `/v1/jobs/${action}`,
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ ...options, filter }, onlyFinite),
      repeatable: options.dry_run === true,
      heldSeconds: BULK_SECONDS,
      signal,
    });
  }

  /** Follows a job until it ends. After a break it goes on behind the last piece. */
  async *#events(job: Ref, after: number, options: CallOptions): AsyncGenerator<JobSummary | Piece> {
    const call = { ...read(`${pathOf("jobs", job)}/events`, options), heldSeconds: LONG_POLL_SECONDS };
    const retries = this.#transport.retries(call);
    for (;;) {
      try {
        let [name, id, restart] = ["", 0, null as Restart | null];
        for await (const line of lines(this.#transport.answer({ ...call, headers: { "Last-Event-ID": `${after}` } }))) {
          retries.reset();
          if (line.startsWith("event:")) name = line.slice("event:".length).trim();
          if (line.startsWith("id:")) id = Number(line.slice("id:".length));
          if (!line.startsWith("data:")) continue;
          const data = JSON.parse(line.slice("data:".length));
          if (name === "restart") {
            restart = data;
          } else if (name === "output") {
            yield { id, data, restart };
            [after, restart] = [id, null];
          } else if (name === "state" || name === "progress") {
            yield data;
            if (FINAL_STATES.includes(data.state)) return;
          }
        }
        throw new Unanswered("the stream ended before the job");
      } catch (error) {
        await retries.after(error);
      }
    }
  }

  async #json<T>(call: Call): Promise<T> {
    const body = await this.#transport.send(call, text);
    return body ? JSON.parse(body) : (undefined as T);
  }

  #cancel<T>(path: string, options: CallOptions): Promise<T> {
    return this.#json({ ...read(`${path}/cancel`, options), method: "POST", heldSeconds: CANCEL_SECONDS });
  }

  async #longPoll<T extends { state: string }>(path: string, options: WaitOptions): Promise<T> {
    const deadline = performance.now() + (options.timeoutSeconds ?? Infinity) * 1000;
    do {
      const heldSeconds = Math.max(0, Math.min((deadline - performance.now()) / 1000, LONG_POLL_SECONDS));
      const headers = { Prefer: `wait=${heldSeconds.toFixed(3)}` };
      const current = await this.#json<T>({ ...read(path, options), headers, heldSeconds });
      if (FINAL_STATES.includes(current.state)) return current;
    } while (performance.now() < deadline);
    throw new WaitTimeout(`${path} has not ended within ${options.timeoutSeconds} seconds`);
  }
}

function read(path: string, { signal }: CallOptions): Call {
  return { method: "GET", path, repeatable: true, signal };
}

function pathOf(kind: string, thing: Ref): string {
  const id = typeof thing === "string" ? thing : thing.id;
  // A URL would resolve these to another route.
  if (/^\.{0,2}$/.test(id)) throw new Invalid(`${JSON.stringify(id)} is no id`);
  return `/v1/${kind}/${encodeURIComponent(id)}`;
}

function keyed({ idempotencyKey = randomUUID(), signal }: SubmitOptions): SubmitOptions {
  return { idempotencyKey, signal };
}

/** JSON.stringify would send null in their place. */
export function onlyFinite(key: string, value: unknown): unknown {
  if (typeof value !== "number" || Number.isFinite(value)) return value;
  throw new Invalid(`${key}: JSON can't carry ${value}`, { [key]: `JSON can't carry ${value}` });
}

async function* slices(bytes: Uint8Array): Chunks {
  for (let start = 0; start < bytes.length; start += SLICE_BYTES) yield bytes.subarray(start, start + SLICE_BYTES);
}

async function* lines(chunks: Chunks): AsyncGenerator<string> {
  const decoder = new TextDecoder();
  let begun = "";
  for await (const chunk of chunks) {
    const [first = "", ...further] = decoder.decode(chunk, { stream: true }).split("\n");
    begun += first;
    for (const next of further) {
      yield begun;
      begun = next;
    }
  }
}
