// Run by tests/mesh/test_clients_and_examples.py, against a real mesh that serves tests/apps/desk.py.
import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { inspect } from "node:util";

import {
  Conflict, Forbidden, Invalid, Jobmesh, Misconfigured, NotFound, Outage, QuotaExceeded, WaitTimeout, literal,
} from "../dist/index.js";

const jobs = new Jobmesh();

async function all(items) {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

async function folderFor(t) {
  const folder = await mkdtemp(join(tmpdir(), "jobmesh-ts-"));
  t.after(() => rm(folder, { recursive: true }));
  return folder;
}

/** A client whose requests all reach the API. `faults` take over the first answers, one each. */
async function behindProxy(t, faults, options = {}) {
  const proxy = createServer((incoming, outgoing) => {
    const fault = faults.shift() ?? pass;
    const { method, headers } = incoming;
    const onward = request(process.env.JOBMESH_URL + incoming.url, { method, headers }, (answer) =>
      fault(answer, outgoing),
    );
    // Also if the client has left before the answer comes, whose open socket would keep Node.js running.
    outgoing.on("close", () => onward.destroy());
    incoming.pipe(onward.on("error", () => outgoing.destroy()));
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  t.after(() => (proxy.close(), proxy.closeAllConnections()));
  return new Jobmesh({ url: `http://127.0.0.1:${proxy.address().port}`, ...options });
}

const pass = (answer, outgoing) => answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers));
const lose = (_answer, outgoing) => outgoing.destroy();
const badGateway = (_answer, outgoing) => outgoing.writeHead(502).end("<h1>Bad Gateway</h1>");
const staySilent = () => {};
const breakOff = (answer, outgoing) =>
  answer.once("data", (chunk) => outgoing.writeHead(200, answer.headers).write(chunk, () => outgoing.destroy()));

test("a job's text comes back as it was sent", async () => {
  const value = "Zoë \u2028 日本 🎉\n".repeat(20_000);
  const job = await jobs.submit("desk.echo", { value }, { priority: 9, tags: ["ts"] });
  const last = (await all(jobs.progress(job))).at(-1);
  assert.deepEqual([last.state, last.result, last.priority], ["succeeded", value, 9]);
  assert.equal((await jobs.wait(job.id)).attempts.length, 1);
});

test("a submission whose answers are lost makes one job, batch or workflow", async (t) => {
  const tags = [randomUUID()];
  const step = { type: "desk.echo", args: { value: 1 }, tags };
  const flaky = await behindProxy(t, [lose, badGateway, pass, lose, pass, lose]);
  const job = await flaky.submit(step.type, step.args, { tags });
  const batch = await flaky.batch([step, step]);
  const workflow = await flaky.submitWorkflow({ only: step });
  const made = await all(jobs.list({ tag: tags[0] }));
  assert.deepEqual(made.map(({ id }) => id).sort(), [job, ...batch, workflow.steps.only].map(({ id }) => id).sort());
});

test("a request past a quota is sent again after Retry-After, unless that is too late", async (t) => {
  const refuse = (seconds) => (_answer, outgoing) =>
    outgoing
      .writeHead(429, { "Content-Type": "application/problem+json", "Retry-After": seconds })
      .end(JSON.stringify({ status: 429, detail: "too many" }));
  const began = performance.now();
  await (await behindProxy(t, [refuse(1)])).submit("desk.echo", { value: 1 });
  assert.ok(performance.now() - began >= 990);
  await assert.rejects((await behindProxy(t, [refuse(3600)])).submit("desk.echo", { value: 1 }), QuotaExceeded);
});

test("a request that is not safe to repeat is sent once", async (t) => {
  const job = await jobs.wait(await jobs.submit("desk.fail", { message: "no" }));
  assert.deepEqual([job.state, job.error.message], ["dead", "no"]);
  await assert.rejects((await behindProxy(t, [lose])).replay(job), Outage);
  assert.equal((await jobs.wait(job)).attempts.length, 2);
  await jobs.delete(job);
  await assert.rejects(jobs.get(job), NotFound);
});

test("a silent server ends in an outage that names it", async (t) => {
  const stalled = await behindProxy(t, [staySilent], { timeoutSeconds: 0.1, retrySeconds: 0 });
  const message = /^Jobmesh is unavailable at http:\/\/127\.0\.0\.1:\d+: no answer for 0\.1 s$/;
  await assert.rejects(stalled.request("GET", "/v1/types"), { name: "Outage", message });
});

test("files survive broken transfers, and a failed download leaves nothing", async (t) => {
  const [folder, bytes] = [await folderFor(t), randomBytes(3_000_000)];
  await writeFile(join(folder, "Übersicht & co.bin"), bytes);
  const flaky = await behindProxy(t, [lose, pass, breakOff]);
  const file = await flaky.upload(join(folder, "Übersicht & co.bin"));
  assert.deepEqual([file.name, file.size], ["Übersicht & co.bin", bytes.length]);
  await flaky.download(file, join(folder, "copy"));
  assert.ok(bytes.equals(await readFile(join(folder, "copy"))));
  assert.ok(bytes.equals(await jobs.read(await jobs.upload(bytes))));

  const hopeless = await behindProxy(t, [breakOff], { retrySeconds: 0 });
  await assert.rejects(hopeless.download(file, join(folder, "partial")), Outage);
  await assert.rejects(jobs.upload(join(folder, "absent")), { code: "ENOENT" });
  assert.deepEqual((await readdir(folder)).sort(), ["copy", "Übersicht & co.bin"]);
});

test("progress goes on after the stream breaks", async (t) => {
  const gate = join(await folderFor(t), "gate");
  const job = await jobs.submit("desk.hold", { gate });
  const faults = [breakOff];
  const seen = [];
  for await (const { state, progress } of (await behindProxy(t, faults)).progress(job)) {
    seen.push(`${state} ${progress}`);
    if (progress === 40) await writeFile(gate, "");
  }
  assert.ok(seen.includes("running 40") && seen.at(-1).startsWith("succeeded"), seen.join());
});

test("a wait can run out or be aborted, and the job goes on", async () => {
  const job = await jobs.submit("desk.echo", { value: 1 }, { delay_seconds: 3600 });
  await assert.rejects(jobs.wait(job, { timeoutSeconds: 0.1 }), WaitTimeout);
  await assert.rejects(jobs.wait(job, { signal: AbortSignal.timeout(100) }), { name: "TimeoutError" });
  await assert.rejects(jobs.delete(job), Conflict);
  assert.equal((await jobs.cancel(job)).state, "cancelled");
});

test("a workflow passes results on, and can be cancelled", async () => {
  const first = { type: "desk.echo", args: { value: { n: 7 } } };
  const second = { type: "desk.echo", args: { value: { $from: "first", path: "/n" } } };
  const done = await jobs.waitWorkflow(await jobs.submitWorkflow({ first, second }));
  assert.deepEqual([done.state, done.steps.second.result], ["succeeded", 7]);
  const late = await jobs.submitWorkflow({ first: { ...first, delay_seconds: 3600 }, second });
  await jobs.cancelWorkflow(late);
  assert.equal((await jobs.getWorkflow(late.id)).state, "cancelled");
});

test("a literal arrives as it was given", async () => {
  const value = { $from: "nowhere", inner: { $literal: 1 } };
  const only = { type: "desk.echo", args: { value: literal(value) } };
  const done = await jobs.waitWorkflow(await jobs.submitWorkflow({ only }));
  assert.deepEqual(done.steps.only.result, value);
});

test("a list goes through every page", async () => {
  const tag = randomUUID();
  await jobs.batch(Array(201).fill({ type: "desk.echo", args: { value: 0 }, tags: [tag], delay_seconds: 3600 }));
  assert.equal(new Set((await all(jobs.list({ tag }))).map(({ id }) => id)).size, 201);
});

test("refusals have types, and never show the key", async () => {
  await assert.rejects(jobs.submit("desk.fail", {}), (error) => error instanceof Invalid && "args.message" in error.fields);
  await assert.rejects(jobs.submit("desk.echo", { value: NaN }), Invalid);
  await assert.rejects(jobs.get(".."), Invalid);
  await assert.rejects(new Jobmesh({ apiKey: "wrong" }).get("any"), Forbidden);
  await assert.rejects(new Jobmesh({ apiKey: "wrong" }).upload(randomBytes(10)), Forbidden);
  await assert.rejects(new Jobmesh({ apiKey: "hunter\n2" }).get("any"), (error) => !inspect(error).includes("hunter"));
  assert.throws(() => new Jobmesh({ url: "jobs.example.com" }), Misconfigured);
  assert.ok(!inspect(jobs, { depth: null }).includes(process.env.JOBMESH_API_KEY));
});

test("a unique key gives the job that has it, and debounce replaces its arguments", async () => {
  const options = { unique_key: randomUUID(), debounce_seconds: 600 };
  const mail = { to: ["ann@example.com"], text: "Hello" };
  const first = await jobs.submit("email.send", { ...mail, subject: "One" }, options);
  const second = await jobs.submit("email.send", { ...mail, subject: "Two" }, options);
  assert.deepEqual([first.existed, second.existed, second.id, second.args.subject], [false, true, first.id, "Two"]);
  await jobs.cancel(first);
});

test("a bulk action takes one message of an error group", async () => {
  const tag = randomUUID();
  const messages = ["CRM request failed: 503", "CRM request failed: 503", "CRM request failed: 401"];
  for (const message of messages) await jobs.wait(await jobs.submit("desk.fail", { message }, { tags: [tag] }));
  const { groups } = await jobs.errorGroups({ tag }, { message_limit: 2 });
  assert.deepEqual(groups[0].messages.map(({ message, count }) => [message, count]), [[messages[0], 2], [messages[2], 1]]);
  const { filter } = groups[0].messages[1];
  assert.equal((await jobs.replayJobs(filter, { dry_run: true })).count, 1);
  assert.equal((await jobs.cancelJobs(filter)).skipped, 1);
  await assert.rejects(jobs.deleteJobs(groups[0].filter, { max_count: 1 }), Conflict);
  assert.equal((await jobs.deleteJobs(filter, { max_count: 1 })).count, 1);
  assert.deepEqual((await all(jobs.list({ tag }))).map((job) => job.error.message), messages.slice(0, 2));
});
