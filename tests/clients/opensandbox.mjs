// Drives the unchanged SDK: node opensandbox.mjs SCENARIO DOMAIN TOKEN [ARGUMENT]
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import http from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox, SandboxManager } from "@alibaba-group/opensandbox";

const [scenario, domains, apiKey, argument] = process.argv.slice(2);
const nodes = domains.split(",");

// With several nodes, a balancer gives each request to the next.
async function balance() {
  let turn = 0;
  const server = http.createServer((request, response) => {
    const target = `http://${nodes[turn++ % nodes.length]}${request.url}`;
    const onward = http.request(target, { method: request.method, headers: request.headers }, (reply) => {
      response.writeHead(reply.statusCode, reply.headers);
      reply.on("error", () => response.destroy()).pipe(response);
    });
    onward.on("error", () => response.destroy());
    response.on("close", () => response.writableFinished || onward.destroy());
    request.pipe(onward);
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  return `127.0.0.1:${server.address().port}`;
}

const connectionConfig = { domain: nodes.length > 1 ? await balance() : nodes[0], apiKey };
const create = (options) => Sandbox.create({ connectionConfig, image: "ubuntu", ...options });
const createDemo = (options) => create({ metadata: { context_id: "demo" }, ...options });
const lines = (messages) => messages.map((message) => message.text);
const output = async (sandbox, ...args) => lines((await sandbox.commands.run(...args)).logs.stdout);
const inSession = (sandbox, id) => async (...args) => lines((await sandbox.commands.runInSession(id, ...args)).logs.stdout);
const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");

async function refused(status, promise, message = /./) {
  await assert.rejects(promise, (error) => {
    assert.equal(error.statusCode, status, `${error.message} ${JSON.stringify(error.rawBody)}`);
    const body = typeof error.rawBody === "string" ? JSON.parse(error.rawBody) : error.rawBody;
    assert.match(body.code, /^[A-Z_]+$/);
    assert.match(body.message, message);
    return true;
  });
}

async function until(condition) {
  let value;
  while (!(value = await condition())) await sleep(20);
  return value;
}

const ended = (sandbox, id) =>
  until(async () => {
    const status = await sandbox.commands.getCommandStatus(id);
    return !status.running && status;
  });

// Resolves once the command has printed, which it must do before it ends.
function startLong(sandbox, session) {
  return new Promise((resolve) => {
    let id;
    const handlers = { onInit: (init) => (id = init.id), onStdout: () => resolve({ id, done }) };
    const args = ["echo up; sleep 100", {}, handlers];
    const done = session ? sandbox.commands.runInSession(session, ...args) : sandbox.commands.run(...args);
  });
}

const scenarios = {
  async commands() {
    const sandbox = await createDemo({ env: { A: "sandbox", B: "sandbox" } });
    let run = await sandbox.commands.run("printf 'one\\n\\ntwö\\r\\nlast'; echo bad >&2; exit 3");
    assert.deepEqual(lines(run.logs.stdout), ["one", "\n", "twö", "last"]);
    assert.deepEqual([lines(run.logs.stderr), run.exitCode], [["bad"], 3]);
    assert.equal((await sandbox.commands.run("true")).exitCode, 0);
    assert.equal((await sandbox.commands.run("kill -9 $$")).exitCode, 137);

    const odd = `-it's "$(touch made)" \`touch made\` \\ *; } || exit; `;
    await sandbox.files.createDirectories([{ path: odd }]);
    const options = { workingDirectory: odd, envs: { B: `${odd}\nnext` } };
    run = await sandbox.commands.run('echo "${PWD##*/}"; echo "$A"; echo "$B"; find ~/.. -name made', options);
    assert.deepEqual(lines(run.logs.stdout), [odd, "sandbox", odd, "next"]);
    assert.match((await sandbox.commands.getCommandStatus(run.id)).content, /^echo .* made$/);
    run = await sandbox.commands.run("true; echo ran", { workingDirectory: "missing" });
    assert.deepEqual([run.exitCode, run.logs.stdout], [1, []]);
    await refused(400, sandbox.commands.run("true", { envs: { "A;touch made": "" } }), /name/);
    await refused(400, sandbox.commands.run("true", { envs: { OPTIND: "a[$(touch made)]" } }), /bash's own/);

    run = await sandbox.commands.run("sleep 100", { timeoutSeconds: 0.2 });
    assert.deepEqual([run.error.name, run.exitCode], ["CommandTimeout", null]);
    const long = await startLong(sandbox);
    await sandbox.commands.interrupt(long.id);
    assert.equal((await long.done).error.name, "CommandInterrupted");
    await refused(404, sandbox.commands.interrupt("000000000000"));

    // The SDK's abort signal has no effect once a reply has begun, so this client is a plain one.
    for (const node of nodes) {
      const reply = await fetch(`http://${node}/v1/sandboxes/demo/proxy/44772/command`, {
        method: "POST",
        headers: { ...sandbox.connectionConfig.headers, "content-type": "application/json" },
        body: JSON.stringify({ command: "sleep 100" }),
      });
      const reader = reply.body.getReader();
      const init = JSON.parse(Buffer.from((await reader.read()).value).toString().split("\n")[0]);
      await reader.cancel();
      assert.match((await ended(sandbox, init.text)).error, /^CommandInterrupted/);
    }
  },

  async background() {
    const sandbox = await createDemo();
    const script = "echo out; echo err >&2; until [ -e go ]; do sleep 0.05; done; echo late; exit 4";
    const { id } = await sandbox.commands.run(script, { background: true });
    const first = await until(async () => {
      const logs = await sandbox.commands.getBackgroundCommandLogs(id);
      return logs.content === "out\nerr\n" && logs;
    });
    assert.equal((await sandbox.commands.getBackgroundCommandLogs(id, first.cursor)).content, "");
    let status = await sandbox.commands.getCommandStatus(id);
    assert.deepEqual([status.running, status.exitCode, status.content], [true, null, script]);
    for (let i = 0; i < nodes.length; i++) assert.deepEqual(await output(sandbox, "echo beside"), ["beside"]);
    await sandbox.commands.run("touch go");
    status = await ended(sandbox, id);
    assert.ok(status.exitCode === 4 && status.finishedAt >= status.startedAt);
    assert.equal((await sandbox.commands.getBackgroundCommandLogs(id, first.cursor)).content, "late\n");

    const long = await sandbox.commands.run("echo up; sleep 100", { background: true, timeoutSeconds: 7200 });
    await until(async () => (await sandbox.commands.getBackgroundCommandLogs(long.id)).content);
    await sandbox.commands.interrupt(long.id);
    assert.match((await ended(sandbox, long.id)).error, /^CommandInterrupted/);
  },

  async endpoints() {
    const sandbox = await createDemo();
    const server = `
import http.server, json
class Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        seen = [self.path, self.rfile.read(int(self.headers["Content-Length"])).decode(), str(self.headers)]
        self.send_response(202)
        self.end_headers()
        self.wfile.write(json.dumps(seen).encode())
http.server.HTTPServer(("127.0.0.1", 8000), Echo).serve_forever()`;
    await sandbox.files.writeFiles([{ path: "server.py", data: server }]);
    const { headers } = await sandbox.getEndpoint(8000);
    const url = await sandbox.getEndpointUrl(8000);
    const post = (path, more) => fetch(url + path, { method: "POST", body: "hello", headers, ...more });
    assert.equal((await post("")).status, 502);
    await sandbox.commands.run("python3 server.py", { background: true });
    await until(async () => (await post("")).status === 202);
    for (let i = 0; i < nodes.length; i++) {
      const [path, body, seen] = await (await post("/a%2Fb/c?d=e+f")).json();
      assert.deepEqual([path, body], ["/a%2Fb/c?d=e+f", "hello"]);
      assert.ok(seen.includes("Host: localhost:8000") && !seen.includes(apiKey), seen);
    }
    assert.equal((await post("", { headers: {} })).status, 401);
    await refused(400, sandbox.getEndpoint(65536), /port/);
    await sandbox.kill();
    assert.equal((await post("")).status, 404);
  },

  async sessions() {
    const sandbox = await createDemo({ env: { A: "sandbox", B: "sandbox" } });
    const { commands } = sandbox;
    const [top] = await output(sandbox, "pwd");
    const [id, other] = [await commands.createSession({ workingDirectory: "made/it's" }), await commands.createSession()];
    const run = inSession(sandbox, id);
    assert.deepEqual(await run("pwd; echo $LINENO >&2; cd ..; export A=$'%0A\\n}\\n\\xff\\'' E=; unset B; C=1"), [`${top}/made/it's`, "1"]);
    assert.deepEqual(await run('pwd; printf "%q\\n" "$A" "${B-none}" "${C-none}" "${E-none}"; cd -'),
      [`${top}/made`, "$'%0A\\n}\\n\\377\\''", "none", "none", "''", `${top}/made/it's`]);
    assert.deepEqual(await inSession(sandbox, other)("pwd; echo $A $B"), [top, "sandbox sandbox"]);

    for (const [index, [script, status]] of [["exit 3", 3], ["set -euo pipefail; false; echo on", 1], ["trap : EXIT; (exit 4)", 4],
      ["set -a; IFS=_; printf() { :; } # comment", 0], ["cat <<END", 0]].entries()) {
      assert.equal((await commands.runInSession(id, `export N=${index}; ${script}`)).exitCode, status, script);
      assert.deepEqual(await run("echo $N; env | grep ^_workfs; unset IFS"), [`${index}`], script);
    }
    assert.deepEqual(await run("pwd", { workingDirectory: "/tmp" }), ["/tmp"]);
    assert.deepEqual(await run("mkdir gone; cd gone; rmdir ../gone"), []);
    assert.match((await run("echo ran")).join(), /^[^,]*gone: No such file or directory$/);
    assert.deepEqual(await run("pwd; echo $N"), [top, "4"]);
    assert.deepEqual(await inSession(sandbox, await commands.createSession({ workingDirectory: "/usr" }))("pwd"), ["/usr"]);

    assert.equal((await commands.runInSession(id, "sleep 100", { timeoutSeconds: 0.2 })).error.name, "CommandTimeout");
    const beside = await startLong(sandbox, other);
    for (const end of ["interrupt", "deleteSession"]) {
      const long = await startLong(sandbox, id);
      await commands[end](id);
      assert.equal((await long.done).error.name, "CommandInterrupted");
    }
    assert.ok((await commands.getCommandStatus(beside.id)).running);
    for (const gone of [id, "../x"]) {
      await refused(404, commands.runInSession(gone, "true"), /no session/);
      await refused(404, commands.deleteSession(gone), /no session/);
    }
    await sandbox.kill();
    await refused(404, (await createDemo()).commands.runInSession(other, "true"), /no session/);
  },

  async output() {
    const text = await output(await createDemo(), "yes $(printf %0999d 0) | head -n 6000");
    assert.ok(text.length === 6000 && text.every((line) => line === "0".repeat(999)));
  },

  async files() {
    const sandbox = await createDemo();
    const { files } = sandbox;
    const [top] = await output(sandbox, "pwd");
    const names = (entries) => entries.map((entry) => entry.path.replace(`${top}/`, ""));
    const bytes = Buffer.concat([randomBytes(3 << 20), Buffer.from("\r\n--\r\n")]);
    async function* pieces() {
      for (let at = 0; at < bytes.length; at += 70001) yield bytes.subarray(at, at + 70001);
    }
    await files.writeFiles([
      { path: "t/a.txt", data: "one\r\ntwo\nthree two\n", mode: 640 },
      { path: `${top}/t/sub/big é.bin`, data: pieces() },
      { path: "t/sub.txt", data: "" },
      { path: "/tmp/run.sh", data: "echo from tmp", mode: 755 },
    ]);
    assert.deepEqual(await output(sandbox, "/tmp/run.sh; sha256sum < t/sub/big*"), ["from tmp", `${digest(bytes)}  -`]);
    assert.equal(digest(await files.readBytes("t/sub/big é.bin")), digest(bytes));
    assert.equal(await files.readFile("t/sub.txt"), "");
    assert.equal(await files.readFile("t/a.txt", { range: "bytes=5-7" }), "two");
    assert.equal(await files.readFile("t/a.txt", { range: "bytes=-4" }), "two\n");
    assert.equal(await files.readFile("t/a.txt", { limit: 2 }), "one\ntwo");
    assert.equal(await files.readFile("t/a.txt", { offset: 3 }), "three two");
    await refused(416, files.readFile("t/a.txt", { range: "bytes=99-" }));
    await refused(404, files.readFile("t/none"));

    const info = await files.getFileInfo(["t/a.txt", "t/sub"]);
    assert.deepEqual([info["t/a.txt"].size, info["t/a.txt"].mode, info["t/sub"].type], [19, 640, "directory"]);
    assert.ok(Math.abs(info["t/a.txt"].modifiedAt - Date.now()) < 600000);
    assert.deepEqual(names(await files.listDirectory({ path: "t" })), ["t/a.txt", "t/sub", "t/sub.txt"]);
    assert.deepEqual(names(await files.listDirectory({ path: "t", depth: 2 })), ["t/a.txt", "t/sub", "t/sub/big é.bin", "t/sub.txt"]);
    assert.deepEqual(names(await files.search({ path: "t", pattern: "*.bin" })), ["t/sub/big é.bin"]);
    assert.deepEqual(names(await files.search({ path: "t", pattern: "*.{bin,x}" })), ["t/sub/big é.bin"]);
    assert.deepEqual(names(await files.search({ path: "t", pattern: "**/*.txt" })), ["t/a.txt", "t/sub.txt"]);

    const edit = (path) => ({ path, oldContent: "two", newContent: "2" });
    const counts = await files.replaceContentsDetailed([edit("t/a.txt"), edit("t/sub.txt")]);
    assert.deepEqual(counts.map((count) => count.replacedCount), [2, 0]);
    await refused(404, files.replaceContents([edit("t/none")]));
    await files.createDirectories([{ path: "t/x/y", mode: 700 }, { path: "t/sub" }]);
    await files.moveFiles([{ src: "t/a.txt", dest: "t/x/y/b.txt" }]);
    await refused(409, files.moveFiles([{ src: "t/sub.txt", dest: "t/x/y/b.txt" }]));
    await files.setPermissions([{ path: "t/x/y/b.txt", mode: 600 }]);
    assert.deepEqual(await output(sandbox, "stat -c %a t/x/y t/x/y/b.txt; tail -1 t/x/y/b.txt"), ["700", "600", "three 2"]);
    await refused(400, files.setPermissions([{ path: "t/sub.txt", mode: 0o755 }]), /octal/);
    await assert.rejects(files.deleteFiles(["t/x"]));
    await files.deleteFiles(["t/sub.txt", "t/none"]);
    await files.deleteDirectories(["t/x", "t/sub"]);
    assert.deepEqual(await files.listDirectory({ path: "t" }), []);
    await assert.rejects(files.readFile("/etc/passwd"), (error) => error.statusCode < 500);
    await assert.rejects(files.writeFiles([{ path: "../outside", data: "x" }]), (error) => error.statusCode < 500);
  },

  async many() {
    const sandbox = await createDemo();
    const paths = Array.from({ length: 100 }, (_, i) => `/tmp/f${i}`);
    await sandbox.commands.run("touch /tmp/f{0..99}");
    assert.deepEqual(Object.keys(await sandbox.files.getFileInfo(paths)), paths);
    await sandbox.files.deleteFiles(paths);
    assert.deepEqual(await output(sandbox, "ls /tmp"), []);
  },

  async lifecycle() {
    const other = await create({ metadata: { team: "b" } });
    const made = await createDemo({ env: { A: "kept" }, timeoutSeconds: 1 });
    const sandbox = await Sandbox.connect({ connectionConfig, sandboxId: made.id });
    assert.deepEqual(await output(sandbox, "echo $A | tee note"), ["kept"]);
    const info = await sandbox.getInfo();
    assert.deepEqual([info.id, info.status.state, info.expiresAt], ["demo", "Running", null]);
    assert.ok((await sandbox.renew(60)).expiresAt > new Date());
    const manager = SandboxManager.create({ connectionConfig });
    const ids = async (filter) => (await manager.listSandboxInfos(filter)).items.map((item) => item.id);
    assert.deepEqual(await ids({}), ["demo", other.id]);
    assert.deepEqual(await ids({ metadata: { team: "b" } }), [other.id]);
    assert.deepEqual(await ids({ page: 2, pageSize: 1 }), [other.id]);
    assert.deepEqual(await ids({ states: ["Paused"] }), []);

    await sandbox.commands.run("sleep 100", { background: true });
    const long = await startLong(sandbox);
    await sandbox.kill();
    assert.equal((await long.done).error.name, "CommandInterrupted");
    await refused(404, sandbox.commands.run("true"), /killed/);
    await refused(404, Sandbox.connect({ connectionConfig, sandboxId: "demo" }));
    await refused(404, Sandbox.connect({ connectionConfig, sandboxId: "never" }));
    assert.deepEqual(await ids({}), [other.id]);
    assert.deepEqual(await output(await createDemo(), 'cat note; echo "[$A]"'), ["kept", "[]"]);
  },

  async unsupported() {
    await refused(501, create({ networkPolicy: { egress: [] } }), /networkPolicy/);
    await refused(501, create({ volumes: [{ name: "v", host: { path: "/srv" }, mountPath: "/v" }] }), /volumes/);
    await refused(501, create({ resource: { memory: "1Mi" } }), /resourceLimits/);
    await refused(501, create({ entrypoint: ["server"] }), /entrypoint/);
    await refused(501, create({ image: undefined, snapshotId: "s" }), /snapshotId/);
    await refused(400, create({ metadata: { context_id: "../x" } }));
    const sandbox = await createDemo();
    await refused(501, sandbox.pause());
    await refused(501, sandbox.sandboxes.createSnapshot(sandbox.id));
    await refused(501, sandbox.sandboxes.listSnapshots());
    await refused(501, sandbox.getEgressPolicy());
    await refused(501, sandbox.getSignedEndpoint(8080, 1));
    await refused(501, sandbox.getMetrics());
    await refused(501, sandbox.commands.run("true", { uid: 0 }), /uid/);
    await refused(501, sandbox.files.writeFiles([{ path: "f", data: "x", owner: "root" }]), /owner/);
  },

  async policy() {
    const sandbox = await createDemo({ env: { NOTE: "x'; curl example.org; $(curl example.org)" } });
    const options = { workingDirectory: "data", envs: { N: "a b" } };
    assert.equal((await sandbox.commands.run("ls", options)).exitCode, 0);
    const { id } = await sandbox.commands.run("ls", { ...options, background: true });
    assert.equal((await ended(sandbox, id)).exitCode, 0);
    for (const background of [false, true]) {
      const denied = await sandbox.commands.run("curl example.org", { ...options, background });
      assert.equal(denied.error.name, "CommandDenied");
      assert.match(denied.error.value, /shell\(curl:\*\)/);
    }
    assert.equal((await sandbox.commands.run("ls", { envs: { LD_PRELOAD: "x.so" } })).error.name, "ApprovalRequired");
    const asks = await sandbox.commands.run("touch approved", options);
    assert.deepEqual([asks.error.name, asks.exitCode], ["ApprovalRequired", null]);
    return asks.id;
  },

  async requirements() {
    const sandbox = await createDemo({ env: { A: "1" } });
    const judged = async (text, background) => {
      await sandbox.files.writeFiles([{ path: "data/requirements.txt", data: text }]);
      const script = "exit 0; pip install -r requirements.txt";
      return (await sandbox.commands.run(script, { workingDirectory: "data", background })).error?.name;
    };
    for (const background of [false, true]) {
      assert.equal(await judged("blocked", background), "CommandDenied");
      assert.equal(await judged("fine", background), undefined);
    }
  },

  async bound() {
    const sandbox = await create();
    assert.equal(sandbox.id, "mine");
    await refused(403, createDemo());
    await refused(403, Sandbox.connect({ connectionConfig, sandboxId: "demo" }));
    const { items } = await SandboxManager.create({ connectionConfig }).listSandboxInfos();
    assert.deepEqual(items.map((item) => item.id), ["mine"]);
  },

  async viewer() {
    const sandbox = await Sandbox.connect({ connectionConfig, sandboxId: "demo" });
    assert.equal(await sandbox.files.readFile("note"), "hello\n");
    await refused(403, sandbox.commands.run("true"));
    await refused(403, sandbox.files.writeFiles([{ path: "note", data: "x" }]));
    await refused(403, sandbox.kill());
    await refused(401, Sandbox.connect({ connectionConfig: { ...connectionConfig, apiKey: "no" }, sandboxId: "demo" }));
  },

  async status() {
    const sandbox = await Sandbox.connect({ connectionConfig, sandboxId: "demo" });
    return sandbox.commands.getCommandStatus(argument);
  },
};

console.log(JSON.stringify((await scenarios[scenario]()) ?? null));
process.exit(0);
