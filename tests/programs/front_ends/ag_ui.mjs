// @ag-ui/client's HttpAgent, whose verifier checks every run. See clients.py for the plan.
import { plan, play } from "./harness.mjs";
import { load } from "./programs.mjs";

const { HttpAgent } = await load("@ag-ui/client");

function resolved(interrupt, answer) {
  const payload = interrupt.reason === "tool_call" ? { approved: answer } : answer;
  return { interruptId: interrupt.id, status: "resolved", payload };
}

await play((fetch, { url, session }) => {
  const { headers, messages } = plan;
  const agent = new HttpAgent({ url, headers, fetch, threadId: session, initialMessages: messages });
  return async (step, report) => {
    let resume;
    if (step.forget) agent.setMessages([]);
    if (step.say) {
      agent.addMessage({ id: crypto.randomUUID(), role: "user", content: step.say });
      resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" }));
    } else if (step.answers) {
      resume = agent.pendingInterrupts.map((interrupt, place) => resolved(interrupt, step.answers[place]));
    } else {
      agent.pendingInterrupts = [];
    }
    await agent.runAgent({ resume }).catch((error) => report.errors.push(error.message));
    Object.assign(report, { messages: agent.messages, waiting: agent.pendingInterrupts });
  };
});
