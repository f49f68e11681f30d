// The vendors' TypeScript SDKs on scripts, with no Python: `node --test sdks.test.mjs`, with `turnwire` on PATH.
import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";

import { load } from "../front_ends/programs.mjs";

const here = (name) => fileURLToPath(new URL(name, import.meta.url));
const folder = mkdtempSync(join(tmpdir(), "sdks-"));
after(() => rmSync(folder, { recursive: true }));

function underFake(name) {
  const log = join(folder, `${name}.jsonl`);
  const command = ["fake", name, here(`${name}.yaml`), "--log", log, "--", process.execPath, here(`${name}.mjs`)];
  const run = spawnSync("turnwire", command, { cwd: folder, encoding: "utf8" });
  assert.equal(run.status, 0, run.stderr);
  return [JSON.parse(run.stdout), readFileSync(log, "utf8").trim().split("\n").map(JSON.parse)];
}

test("the Claude Agent SDK runs its tool, its hook and its permission, and resumes", () => {
  const [seen, log] = underFake("claude");
  assert.deepEqual(seen, {
    hooked: ["mcp__sky__weather", "Bash"],
    asked: ["Bash"],
    results: [[{ type: "text", text: "Rain in Oslo." }], "Not today."],
    answers: ["Take a coat.", "Still raining."],
    sessions: 1,
  });
  assert.deepEqual(log.map((line) => line.prompt), ["Rain?", "And now?"]);
});

test("the Codex SDK runs two turns of a thread, and is told of a failure", () => {
  const [seen, log] = underFake("codex");
  assert.deepEqual(seen.items, ["command_execution", "agent_message"]);
  assert.deepEqual(seen.answers, ["One file.", "It is a.py."]);
  assert.match(seen.failure, /429/);
  assert.deepEqual(log[1].argv.slice(-2), ["resume", seen.thread]);
});

test("the OpenAI SDK streams a call, gets an answer and meets an error", async (context) => {
  const server = spawn("turnwire", ["replay", here("openai.yaml")], { stdio: ["ignore", "pipe", "inherit"] });
  context.after(() => server.kill());
  const [url] = String(await once(server.stdout, "data")).match(/http:\S+/);
  const { OpenAI } = await load("openai");
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "dummy", maxRetries: 0 });

  const asking = { model: "gpt-5", messages: [{ role: "user", content: "Rain in Oslo?" }] };
  const { choices } = await client.chat.completions.stream(asking).finalChatCompletion();
  assert.deepEqual(JSON.parse(choices[0].message.tool_calls[0].function.arguments), { city: "Oslo" });
  assert.equal((await client.responses.create({ model: "gpt-5", input: "Well?" })).output_text, "It rains.");
  await assert.rejects(client.responses.create({ model: "gpt-5", input: "Again?" }), { status: 429 });
});
