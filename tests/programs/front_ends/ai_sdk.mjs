// The AI SDK's chat, as useChat runs it, with readUIMessageStream beside it. See clients.py for the plan.
import { plan, play } from "./harness.mjs";
import { load, State } from "./programs.mjs";

const { AbstractChat, DefaultChatTransport, readUIMessageStream, validateUIMessages } = await load("ai");

const waitingIn = (message) =>
  (message?.parts ?? []).filter((part) => part.state === "approval-requested").map((part) => part.approval);

async function read(chunks, message) {
  const stream = ReadableStream.from(chunks.filter(({ type }) => type !== "[DONE]"));
  for await (message of readUIMessageStream({ stream, message }));
  return message;
}

await play((fetch, { url, session }) => {
  const transport = new DefaultChatTransport({ api: url, headers: plan.headers, fetch });
  const chat = new AbstractChat({ id: session, transport, state: new State(plan.messages) });
  return async (step, report) => {
    let continued;
    if (step.forget) chat.messages = [];
    if (step.say) {
      await chat.sendMessage({ text: step.say });
    } else if (step.answers) {
      for (const [place, { id, descriptor }] of waitingIn(chat.lastMessage).entries()) {
        const answer = step.answers[place];
        const response = descriptor.kind === "approval" ? { approved: answer } : { approved: true, reason: answer };
        await chat.addToolApprovalResponse({ id, ...response });
      }
      continued = structuredClone(chat.lastMessage);
      await chat.sendMessage();
    } else {
      await chat.resumeStream();
    }
    if (chat.error) report.errors.push(chat.error.message);
    await validateUIMessages({ messages: chat.messages }).catch((error) => report.warnings.push(error.message));
    const { messages, lastMessage } = chat;
    Object.assign(report, { messages, waiting: waitingIn(lastMessage), read: await read(report.chunks, continued) });
  };
});
