// Keeps a stock client for each chat. Each line of stdin is an action in one chat, and gets a report as one line.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { load, State } from "./programs.mjs";

const ai = await load("ai");
const { HttpAgent } = await load("@ag-ui/client");
const [url, token] = process.argv.slice(2);
const headers = { authorization: `Bearer ${token}` };
const THEME = { name: "theme", description: "Set the theme.", parameters: { type: "object" } };
const NO_THEME = "There is no such theme.";
console.error = () => {}; // AG-UI logs each error that it also throws.

function recent(messages) {
  const reply = messages.findLastIndex(({ role }) => role === "assistant");
  return messages.slice(Math.max(0, messages.findLastIndex(({ role }, place) => role === "user" && place < reply)));
}

class Page {
  online = true;
  ran = [];
  fetch = (...request) => (this.online ? fetch(...request) : Promise.reject(new TypeError("Failed to fetch")));

  constructor(id) {
    this.id = id;
    this.sendsLess = id.at(-1) % 3 === 0;
    this.open({ messages: [], interrupts: [] });
  }

  async reload() {
    const response = await fetch(`${url}/${this.route}/${this.id}/messages`, { headers });
    if (response.ok) this.open(await response.json());
  }

  abort() {
    return fetch(`${url}/sessions/${this.id}/abort`, { method: "POST", headers });
  }

  async take({ verb, offline, until, ...fields }) {
    this.online = !offline;
    const taking = this[verb](fields);
    if (!until) await taking;
    else {
      let done = false;
      this.streaming = taking.finally(() => (done = true));
      while (!done && !JSON.stringify(this.messages).includes(until)) await sleep(2);
    }
    return { messages: this.messages, error: this.error ?? null, ran: this.ran };
  }

  settle() {
    return this.streaming;
  }
}

class AiSdkPage extends Page {
  route = "ai-sdk";

  open({ messages }) {
    const less = ({ id, messages, trigger, messageId }) => ({
      body: { id, messages: recent(messages), trigger, messageId },
    });
    const options = { headers, fetch: this.fetch, prepareSendMessagesRequest: this.sendsLess ? less : undefined };
    this.chat = new ai.AbstractChat({
      id: this.id,
      state: new State(messages),
      transport: new ai.DefaultChatTransport({ api: `${url}/ai-sdk`, ...options }),
      sendAutomaticallyWhen: (chat) =>
        ai.lastAssistantMessageIsCompleteWithToolCalls(chat) ||
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat),
      onToolCall: ({ toolCall }) => void (toolCall.toolName === "theme" && this.ran.push(toolCall.toolCallId)),
    });
  }

  get messages() {
    return this.chat.messages;
  }

  get error() {
    return this.chat.error?.message;
  }

  partIn(state) {
    return this.chat.lastMessage.parts.findLast((part) => part.state === state);
  }

  async atRest() {
    do await sleep(2);
    while (["submitted", "streaming"].includes(this.chat.status));
  }

  send = ({ text }) => this.chat.sendMessage({ text });
  edit = ({ id, text }) => this.chat.sendMessage({ text, messageId: id });
  regenerate = ({ id }) => this.chat.regenerate({ messageId: id });
  retry = () => this.chat.sendMessage();
  reconnect = () => this.chat.resumeStream();
  stop = () => this.chat.stop();

  async answer({ approved, reason }) {
    await this.chat.addToolApprovalResponse({ id: this.partIn("approval-requested").approval.id, approved, reason });
    await this.atRest();
  }

  async runTool({ fails }) {
    const result = fails ? { state: "output-error", errorText: NO_THEME } : { output: { dark: true } };
    await this.chat.addToolOutput({ tool: "theme", toolCallId: this.partIn("input-available").toolCallId, ...result });
    await this.atRest();
  }
}

class AgUiPage extends Page {
  route = "ag-ui";

  open({ messages, interrupts }) {
    const options = { url: `${url}/ag-ui`, headers, threadId: this.id, fetch: this.fetch };
    this.agent = new HttpAgent({ ...options, initialMessages: messages });
    this.agent.pendingInterrupts = interrupts;
    this.error = null;
    if (!this.sendsLess) return;
    this.agent.use((input, next) => next.run({ ...input, messages: recent(input.messages) }));
  }

  get messages() {
    return this.agent.messages;
  }

  async run(reply = { status: "cancelled" }) {
    this.error = null;
    const resume = this.agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...reply }));
    const onRunErrorEvent = ({ event }) => void (this.error = event.code);
    await this.agent.runAgent({ resume, tools: [THEME] }, { onRunErrorEvent }).catch((e) => (this.error = e.message));
  }

  send({ text }) {
    this.agent.addMessage({ id: crypto.randomUUID(), role: "user", content: text });
    return this.run();
  }

  edit({ id, text }) {
    const place = this.messages.findIndex((message) => message.id === id);
    const message = this.messages[place];
    this.agent.setMessages([...this.messages.slice(0, place), { ...message, content: text ?? message.content }]);
    return this.run();
  }

  regenerate = this.edit;
  retry = () => this.run();
  answer = (payload) => this.run({ status: "resolved", payload });

  async reconnect() {
    this.agent.url += "/reconnect";
    await this.run();
    this.agent.url = `${url}/ag-ui`;
  }

  async stop() {
    this.agent.abortRun();
    await this.streaming;
    this.error = null;
    this.agent.pendingInterrupts = []; // The client forgets these only when a run finishes.
  }

  runTool({ fails }) {
    const toolCallId = this.messages.findLast((message) => message.toolCalls).toolCalls[0].id;
    const result = fails ? { content: "", error: NO_THEME } : { content: '{"dark":true}' };
    this.agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId, ...result });
    return this.run();
  }
}

const pages = new Map();
for await (const line of createInterface({ input: process.stdin })) {
  const { chat, ...action } = JSON.parse(line);
  if (!pages.has(chat)) pages.set(chat, new (chat.startsWith("ai_sdk") ? AiSdkPage : AgUiPage)(chat));
  pages
    .get(chat)
    .take(action)
    .catch((error) => ({ crash: error.stack }))
    .then((report) => console.log(JSON.stringify({ chat, ...report })));
}
