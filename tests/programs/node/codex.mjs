// A program on the Codex SDK that knows nothing of fakes. It prints what it saw.
// The package can only be imported, so `require` cannot find it by name.
import { Codex } from "../../../.programs/node_modules/@openai/codex-sdk/dist/index.js";

const thread = new Codex().startThread({ skipGitRepoCheck: true, sandboxMode: "read-only", model: "gpt-5.5" });
const first = await thread.run("Count the files.");
const second = await thread.run("Which?");
const failure = await thread.run("Again?").catch((error) => error.message);
const items = first.items.map((item) => item.type);
console.log(JSON.stringify({ items, answers: [first.finalResponse, second.finalResponse], failure, thread: thread.id }));
