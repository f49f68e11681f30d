// What worker.py is for the Python peers. It is copied beside the node_modules of this folder's package.json.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import Anthropic from "@anthropic-ai/sdk";
import { jsonSchema, streamText, tool } from "ai";
import OpenAI from "openai";

globalThis.AI_SDK_LOG_WARNINGS = false;
const messages = [{ role: "user", content: "Hello" }];

function parsed(text) {
  try {
    return (typeof text === "string" && text ? JSON.parse(text) : text) || {};
  } catch {
    return text;
  }
}

async function sdks(dialect, baseURL) {
  const options = { apiKey: "dummy", baseURL, maxRetries: 0 };
  if (dialect === "anthropic") {
    const stream = new Anthropic(options).messages.stream({ model: "m", messages, max_tokens: 1000 });
    const { content, usage } = await stream.finalMessage();
    const calls = content.filter(({ type }) => type === "tool_use").map(({ id, name, input }) => [id, name, input]);
    return { text: content.map(({ text }) => text ?? "").join(""), calls, output_tokens: usage?.output_tokens };
  }
  if (dialect === "openai-chat") {
    const stream = new OpenAI(options).chat.completions.stream({ model: "m", messages });
    const { choices: [{ message, finish_reason }], usage } = await stream.finalChatCompletion();
    const calls = (message.tool_calls ?? []).map(({ id, function: call }) => [id, call.name, parsed(call.arguments)]);
    const failure = finish_reason === "error" ? "finish_reason is error" : null;
    return { text: String(message.content ?? ""), calls, failure, output_tokens: usage?.completion_tokens };
  }
  const { output, status, usage } = await new OpenAI(options).responses.stream({ model: "m", input: "Hello" }).finalResponse();
  const text = output.flatMap(({ content }) => content ?? []).map((part) => part.text ?? "").join("");
  const calls = output.filter(({ type }) => type === "function_call").map((call) => [call.call_id, call.name, parsed(call.arguments)]);
  return { text, calls, failure: status === "failed" ? "status is failed" : null, output_tokens: usage?.output_tokens };
}

async function ai(dialect, baseURL) {
  const options = { apiKey: "dummy", baseURL };
  const model = {
    anthropic: () => createAnthropic(options)("m"),
    "openai-chat": () => createOpenAICompatible({ ...options, name: "server", includeUsage: true })("m"),
    "openai-responses": () => createOpenAI(options).responses("m"),
    gemini: () => createGoogleGenerativeAI(options)("m"),
  }[dialect]();
  const tools = { weather: tool({ inputSchema: jsonSchema({ type: "object" }) }) };
  const reading = { text: "", calls: [] };
  for await (const part of streamText({ model, messages, tools, maxRetries: 0, onError() {} }).fullStream) {
    if (part.type === "text-delta") reading.text += part.text;
    else if (part.type === "error" || part.invalid) reading.failure = String(part.error?.message ?? part.error);
    else if (part.type === "tool-call") reading.calls.push([part.toolCallId, part.toolName, part.input]);
    else if (part.type === "finish") {
      reading.output_tokens = part.totalUsage.outputTokens;
      if (part.finishReason === "error") reading.failure ??= "finishReason is error";
    }
  }
  return reading;
}

const [library, ...packages] = process.argv.slice(2);
const versionOf = (name) => JSON.parse(readFileSync(new URL(`node_modules/${name}/package.json`, import.meta.url))).version;
const answer = (value) => process.stdout.write(`${JSON.stringify(value)}\n`);
answer(Object.fromEntries(packages.map((name) => [name, versionOf(name)])));
for await (const line of createInterface({ input: process.stdin })) {
  answer(await { sdks, ai }[library](...JSON.parse(line)).catch((error) => ({ calls: [], failure: String(error) })));
}
