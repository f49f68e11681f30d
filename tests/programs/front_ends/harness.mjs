// Reads a plan as JSON from stdin, plays each step through a client, and prints one report for each step.
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const programs = createRequire(new URL("../../../.programs/package.json", import.meta.url));

export const load = (name) => import(pathToFileURL(programs.resolve(name)));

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

export async function play(makeClient) {
  const reports = [];
  let current;
  console.warn = console.error = (...words) => current.report.warnings.push(words.join(" "));
  const take = makeClient(watchedFetch(() => current));
  for (const step of plan.steps) {
    current = { step, report: { chunks: [], warnings: [], errors: [] } };
    await take(step, current.report);
    reports.push(structuredClone(current.report));
  }
  console.log(JSON.stringify(reports));
}
