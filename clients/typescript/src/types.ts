import type { components } from "./schema";

/** Every body of the API, by its name in the OpenAPI document. */
export type Schemas = components["schemas"];

/** A team's own types: `{"billing.charge": {args: {...}, result: {...}}}`. */
export type JobTypes<Own> = { [Type in keyof Own]: { args: object; result: unknown } };

type BuiltIn = {
  [Type in keyof Schemas["BuiltInArguments"]]: {
    args: Schemas["BuiltInArguments"][Type];
    result: Schemas["BuiltInResults"][Type];
  };
};

type Lookup<Known, Type, Part extends string, Otherwise> = Type extends keyof Known
  ? Known[Type][Part & keyof Known[Type]]
  : Otherwise;

/** Any name, with the known ones offered for completion. */
export type TypeName<Own> = (keyof (BuiltIn & Own) & string) | (string & {});
export type ArgsOf<Type, Own = {}> = Lookup<BuiltIn & Own, Type, "args", Record<string, unknown>>;
export type ResultOf<Type, Own = {}> = Lookup<BuiltIn & Own, Type, "result", unknown>;

/** Testing `state` for `succeeded` narrows `result`. */
type Outcome<Result> =
  | { state: "succeeded"; result: Result }
  | { state: Exclude<Schemas["Job"]["state"], "succeeded">; result: null };

export type Job<Result = unknown> = Omit<Schemas["Job"], "state" | "result"> & Outcome<Result>;
export type JobSummary<Result = unknown> = Omit<Schemas["JobSummary"], "state" | "result"> & Outcome<Result>;
export type ListedJob = JobSummary & Pick<Schemas["ListedJob"], "summary">;
export type JobRef<Result = unknown> = string | JobSummary<Result>;
export type JobOptions = Omit<Schemas["TeamJobRequest"], "type" | "args">;
export type JobFilter = Omit<Schemas["BulkFilter"], "all">;

/** Code that had emitted pieces is running again. Those with the id `since` or a higher one are out of date. */
export interface Restart {
  attempt: number;
  /** The step of a durable task that runs again. Null if the whole task does. */
  step: string | null;
  since: number;
}

/** One value that a task has emitted. */
export interface Piece<Data = unknown> {
  id: number;
  data: Data;
  /** Set on the first piece after a retry has started over. */
  restart: Restart | null;
}

export type Workflow = Schemas["Workflow"];
export type StoredFile = Schemas["File"];
/** An id, or anything that has one. */
export type Ref = string | { id: string };

export interface ClientOptions {
  /** By default JOBMESH_URL. */
  url?: string;
  /** By default JOBMESH_API_KEY. */
  apiKey?: string;
  /** How long a request may make no progress. By default 30. */
  timeoutSeconds?: number;
  /** How long a call is retried, from its first failure. By default 30. */
  retrySeconds?: number;
}

export interface CallOptions {
  signal?: AbortSignal;
}

export type BulkOptions = Partial<Omit<Schemas["BulkRequest"], "filter">> & CallOptions;

export interface SubmitOptions extends CallOptions {
  /** By default a new one, which covers this call's own retries. */
  idempotencyKey?: string;
}

export interface WaitOptions extends CallOptions {
  /** By default there is no limit. */
  timeoutSeconds?: number;
}
