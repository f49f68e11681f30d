// A program on the Claude Agent SDK that knows nothing of fakes. It prints what it saw.
import { load } from "../front_ends/programs.mjs";

const { createSdkMcpServer, query, tool } = await load("@anthropic-ai/claude-agent-sdk");
const { z } = await load("zod");

const seen = { hooked: [], asked: [], results: [], answers: [] };
const sessions = new Set();
const weather = tool("weather", "Today's weather.", { city: z.string() }, async ({ city }) => ({
  content: [{ type: "text", text: `Rain in ${city}.` }],
}));

async function hook(input) {
  seen.hooked.push(input.tool_name);
  return {};
}

async function canUseTool(name) {
  seen.asked.push(name);
  return { behavior: "deny", message: "Not today." };
}

for (const prompt of ["Rain?", "And now?"]) {
  const options = {
    mcpServers: { sky: createSdkMcpServer({ name: "sky", tools: [weather] }) },
    allowedTools: ["mcp__sky__weather"],
    disallowedTools: ["WebFetch"],
    additionalDirectories: ["data"],
    settings: { outputStyle: "Concise" },
    hooks: { PreToolUse: [{ hooks: [hook] }] },
    canUseTool,
    resume: [...sessions][0],
  };
  for await (const message of query({ prompt, options })) {
    if (message.type === "user") seen.results.push(message.message.content[0].content);
    if (message.type === "result") {
      seen.answers.push(message.result);
      sessions.add(message.session_id);
    }
  }
}
console.log(JSON.stringify({ ...seen, sessions: sessions.size }));
