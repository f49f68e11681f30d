// Reads a plan as JSON from stdin, plays each step through a client, and prints one report for each step.
import { AsyncLocalStorage } from "node:async_hooks";
import { text } from "node:stream/consumers";

export const plan = JSON.parse(await text(process.stdin));

// A fetch that logs each SSE payload, since both clients accept a stream that has no closing event.
// With `step.leaveAfter`, the body stops after the first frame that holds that text.
export function watchedFetch(current) {
  return async (url, init) => {
    const { step, report } = current();
    const response = await fetch(step.url ?? url, init);
    Object.assign(report, { status: response.status, headers: Object.fromEntries(response.headers) });
    if (response.status !== 200) return response;
    let rest = "";
    const frames = new TransformStream({
      transform(piece, out) {
        const whole = (rest + piece).split("\n\n");
        rest = whole.pop();
        for (const frame of whole) {
          const data = frame.match(/^data: ?([^\n]*)/m)?.[1];
          if (data) report.chunks.push(data === "[DONE]" ? { type: data } : JSON.parse(data));
          out.enqueue(`${frame}\n\n`);
          if (step.leaveAfter && frame.includes(step.leaveAfter)) return out.terminate();
        }
      },
    });
    const body = response.body.pipeThrough(new TextDecoderStream()).pipeThrough(frames);
    return new Response(body.pipeThrough(new TextEncoderStream()), response);
  };
}

// Each of the plan's chats has a client of its own, and all run at once.
export async function play(makeClient) {
  const running = new AsyncLocalStorage();
  console.warn = console.error = (...words) => running.getStore().report.warnings.push(words.join(" "));
  const chats = plan.chats.map(async (chat) => {
    const reports = [];
    const take = makeClient(watchedFetch(() => running.getStore()), chat);
    for (const step of plan.steps) {
      const report = { chunks: [], warnings: [], errors: [] };
      await running.run({ step, report }, () => take(step, report));
      reports.push(structuredClone(report));
    }
    return reports;
  });
  console.log(JSON.stringify(await Promise.all(chats)));
}
