// An agent's day with the official MCP SDK: dev-servers.mjs TOKEN PACKAGES URL...
// Starts Vite and PostgreSQL in the background, behind a balancer that sends each request to the next URL.
import assert from "node:assert/strict";
import { once, on } from "node:events";
import http from "node:http";
import net from "node:net";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import WebSocket from "ws";

const [token, packages, ...urls] = process.argv.slice(2);
let turn = 0;
const nextNode = () => new URL(urls[turn++ % urls.length]);

const balancer = http.createServer((request, reply) => {
  const { method, headers } = request;
  request.pipe(http.request(new URL(request.url, nextNode()), { method, headers }, (answer) => {
    reply.writeHead(answer.statusCode, answer.headers).flushHeaders();
    answer.pipe(reply);
  }));
}).on("upgrade", (request, socket) => {
  const { port, hostname } = nextNode();
  const lines = Object.entries(request.headers).map(([name, value]) => `${name}: ${value}\r\n`);
  const upstream = net.connect(port, hostname);
  upstream.write(`GET ${request.url} HTTP/1.1\r\n${lines.join("")}\r\n`);
  socket.on("error", () => upstream.destroy()).pipe(upstream.on("error", () => socket.destroy())).pipe(socket);
}).listen(0, "127.0.0.1");
await once(balancer, "listening");
const base = `http://127.0.0.1:${balancer.address().port}`;
const headers = { Authorization: `Bearer ${token}` };

const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(`${base}/mcp`), { requestInit: { headers } }));
await client.listTools();
async function call(name, args) {
  const result = await client.callTool({ name, arguments: args }, undefined, { timeout: 300000 });
  assert.ok(!result.isError, result.content[0].text);
  return result.structuredContent;
}

await call("write", { path: "web/index.html", content: '<script type="module" src="/main.js"></script>' });
await call("write", { path: "web/main.js", content: 'document.title = "before";\nimport.meta.hot.accept();\n' });
const vite = await call("bash", { command: `node ${packages}/node_modules/vite/bin/vite.js`, cwd: "web", background: true });
const postgres = await call("bash", {
  command: "PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; initdb --no-sync -D db && exec postgres -D db -k /tmp",
  background: true,
});
for (const [{ job }, port] of [[vite, 5173], [postgres, 5432]]) {
  const result = await call("follow", { job, until_port: port, wait_seconds: 100 });
  assert.ok(result.found, JSON.stringify(result));
}

// One WebSocket through each node.
const site = `${base}/v1/contexts/demo/ports/5173/http`;
const source = async () => (await fetch(`${site}/main.js`, { headers })).text();
assert.match(await source(), /"before"/);
const sockets = [];
for (const _ of urls) {
  const socket = new WebSocket(`${site.replace("http", "ws")}/`, "vite-hmr", { headers });
  sockets.push({ closed: once(socket, "close"), messages: on(socket, "message") });
  assert.equal(JSON.parse((await sockets.at(-1).messages.next()).value[0]).type, "connected");
}
await call("edit", { path: "web/main.js", old: "before", new: "after" });
for (const { messages } of sockets) {
  const message = JSON.parse((await messages.next()).value[0]);
  assert.deepEqual([message.type, message.updates[0].path], ["update", "/main.js"]);
}
assert.match(await source(), /"after"/);

const psql = async (sql) => (await call("bash", {
  command: `until pg_isready -qh localhost; do sleep 0.1; done; psql -h localhost -qAt postgres -c '${sql}'`,
})).stdout;
await psql("create table t as select generate_series(1, 100) n");
assert.equal(await psql("select sum(n) from t"), "5050\n");

assert.equal((await call("follow", { job: vite.job, cancel: true })).state, "canceled");
assert.match((await call("follow", { job: postgres.job, cancel: true })).stderr, /shutdown request/);
await Promise.all(sockets.map(({ closed }) => closed));
await client.close();
balancer.close();
balancer.closeAllConnections();
