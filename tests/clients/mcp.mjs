// Drives workfs with the official MCP SDK: mcp.mjs stdio PROGRAM, or mcp.mjs http TOKEN URL...
// Several URLs take the requests in turn, as behind a round-robin balancer. Prints the jobs that asked.
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [kind, first, ...urls] = process.argv.slice(2);
let turn = 0;
let cutsNextStream = false;

async function balance(_, init) {
  const response = await fetch(urls[turn++ % urls.length], init);
  if (!cutsNextStream || response.headers.get("content-type") !== "text/event-stream") return response;
  cutsNextStream = false;
  const reader = response.body.getReader();
  const { value } = await reader.read();
  await reader.cancel();
  return new Response(value, { headers: response.headers });
}

async function connect(capabilities) {
  const client = new Client({ name: "test", version: "1" }, { capabilities });
  await client.connect(kind === "stdio"
    ? new StdioClientTransport({ command: first, args: ["mcp", "demo"], env: process.env })
    : new StreamableHTTPClientTransport(new URL(urls[0]), {
      fetch: balance, requestInit: { headers: { Authorization: `Bearer ${first}` } } }));
  // From here on the SDK holds each result against its tool's output schema.
  const { tools } = await client.listTools();
  client.expect = async (outcome, name, args, options) => {
    const result = await client.callTool({ name, arguments: args }, undefined, options);
    assert.equal(result.structuredContent.outcome, outcome, JSON.stringify(result));
    assert.equal(result.isError, outcome !== "ok");
    assert.ok(result.content[0].text.startsWith(result.structuredContent.summary));
    return result.structuredContent;
  };
  return [client, tools];
}

async function awaitFile(client, path) {
  while ((await client.callTool({ name: "stat", arguments: { path } })).isError) {
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
}

const [client, tools] = await connect({});
const bash = (outcome, command, more, options) => client.expect(outcome, "bash", { command, ...more }, options);
assert.deepEqual(tools.map((tool) => tool.name),
  ["bash", "follow", "read", "write", "edit", "list", "stat", "search", "move", "delete", "history", "diff", "undo"]);
assert.deepEqual(Object.keys(tools[0].inputSchema.properties), ["command", "timeout_seconds", "cwd", "background", "tty"]);
await client.ping();

assert.equal((await bash("ok", "echo héllo")).stdout, "héllo\n");
const failed = await bash("nonzero_exit", "echo oops >&2; cat /nowhere");
assert.deepEqual([failed.exit_code, failed.stderr.slice(0, 5)], [1, "oops\n"]);
await bash("timed_out", "sleep 600", { timeout_seconds: 0.2 });
assert.match((await bash("denied", "curl x")).summary, /curl/);
const pending = await bash("pending_approval", "seq 3");
assert.ok(pending.summary.endsWith(`workfs job approve demo ${pending.job}`));

await client.expect("ok", "write", { path: "output/new/a.txt", content: "one\ntwo\nthree\n" });
await client.expect("ok", "edit", { path: "output/new/a.txt", old: "two", new: "2" });
await client.expect("error", "edit", { path: "output/new/a.txt", old: "absent", new: "" });
await client.expect("ok", "move", { path: "output/new/a.txt", to: "output/new/b.txt" });
assert.equal((await bash("ok", "cat output/new/b.txt; echo scratch >/tmp/s")).stdout, "one\n2\nthree\n");
assert.equal((await client.expect("ok", "read", { path: "/tmp/s" })).lines, "1\tscratch\n");
await bash("ok", "echo -ne 'GIF89a\\01\\0\\01\\0\\0200\\0\\0aaabbb,\\0\\0\\0\\0\\01\\0\\01\\0\\0\\02\\02D\\01\\0;' >/tmp/i");
assert.equal((await client.callTool({ name: "read", arguments: { path: "/tmp/i" } })).content[1].type, "image");
assert.equal((await client.expect("ok", "stat", { path: "output/new/b.txt" })).size, 12);
assert.deepEqual((await client.expect("ok", "list", { path: "output/new" })).entries,
  [{ name: "b.txt", type: "file", size: 12 }]);
const [match] = (await client.expect("ok", "search", { pattern: "three", glob: "*.txt" })).matches;
assert.deepEqual([match.path.endsWith("output/new/b.txt"), match.line, match.text], [true, 3, "three"]);
await client.expect("ok", "delete", { path: "output/new", recursive: true });
await client.expect("error", "read", { path: "output/new/b.txt" });
const deletion = (await client.expect("ok", "history", {})).steps.at(-1).id;
assert.ok((await client.expect("ok", "diff", { step: deletion })).patch.endsWith("-three\n"));
assert.deepEqual((await client.expect("ok", "undo", {})).undid, [deletion]);
await client.expect("ok", "stat", { path: "output/new/b.txt" });

// The next job can run only once the canceled one has ended.
const abort = new AbortController();
let onprogress;
const progress = new Promise((resolve) => { onprogress = resolve; });
const long = bash("ok", "touch output/started; sleep 601", {}, { signal: abort.signal, onprogress });
await awaitFile(client, "output/started");
assert.ok((await progress).progress >= 1);
abort.abort();
await assert.rejects(long, /abort/i);
await bash("ok", "echo next");

if (kind === "http") {
  cutsNextStream = true;
  assert.equal((await bash("ok", "echo once >>output/runs; cat output/runs")).stdout, "once\n");
  assert.ok(!cutsNextStream);
}

const [asker] = await connect({ elicitation: {} });
const jobs = {};
for (const [name, outcome, answer] of [
  ["approved", "ok", { action: "accept", content: { approve: true } }],
  ["unticked", "denied", { action: "accept", content: { approve: false } }],
  ["declined", "denied", { action: "decline" }],
  ["dismissed", "canceled", { action: "cancel" }],
]) {
  let shown;
  asker.setRequestHandler(ElicitRequestSchema, ({ params }) => {
    shown = params.message;
    return answer;
  });
  const result = await asker.expect(outcome, "bash", { command: "seq 2 # \x1b[2K\necho end" });
  assert.ok(shown.includes("    seq 2 # \\x1b[2K\n    echo end\n"), shown);
  assert.equal(result.stdout ?? "", outcome === "ok" ? "1\n2\nend\n" : "");
  jobs[name] = result.job;
}
await asker.close();
await client.close();
console.log(JSON.stringify(jobs));
