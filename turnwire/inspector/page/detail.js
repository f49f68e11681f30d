// The selection. What a model or a tool wrote comes first, as text, and the JSON that carried it after.

const EVENTS_IN_DETAIL = 50;
const MOST_ARGUMENTS = 50;
const DRAWABLE = /^image\/(png|jpeg|gif|webp)$/;
const TITLE_OF_TEXT = { "tool.result": "Result", "reasoning.end": "Reasoning", "tool_call.end": "Arguments" };

function showFrame(view, frame) {
  const { search, stream } = view;
  const all = view.eventsOfFrame[frame];
  const matches = (event) => Boolean(search?.test(stream.events[event]));
  const given = all.length > EVENTS_IN_DETAIL ? all.toSorted((a, b) => matches(b) - matches(a)) : all;
  const shown = given.slice(0, EVENTS_IN_DETAIL);
  const sections = shown.flatMap((event) => contentOf(view.events[event], search));
  if (frame < stream.frames.length) {
    sections.push([all.length ? "Frame" : "Frame, which gave no event", jsonBlock(stream.frames[frame], search)]);
  }
  const unlike = shown.filter((event) => stream.events[event] !== stream.frames[frame]); // In a log, they are the same.
  sections.push(...unlike.map((event) => [view.events[event].type, jsonBlock(stream.events[event], search)]));
  if (all.length > shown.length) sections.push([counted(all.length - shown.length, "more event"), ""]);
  showDetail(view, frame, sections);
}

function showLane(view, frame, { message, block, notice }) {
  const { blocks, start, end, text, streamed, result, ...facts } = block ?? message ?? notice;
  const ending = block && view.eventAt(end, (event) => event.block === block.block && event.status);
  const answer = result && view.eventAt(result.place, (event) => event.type === "tool.result" && event.block === block.block);
  const sections = text === undefined ? [] : contentOf(ending ?? { text }, view.search);
  if (streamed !== undefined) sections.push(["Its deltas, joined", textBlock(streamed, view.search)]);
  if (result) sections.push(...contentOf(answer ?? { type: "tool.result", text: result.text }, view.search));
  if (!notice) sections.push([block ? "Block" : "Message", jsonBlock(JSON.stringify(facts))]);
  showDetail(view, frame, sections);
}

function showDetail(view, frame, sections) {
  const { lines, offsets, seconds } = view.stream;
  const time = seconds ? `, at ${seconds[frame].toFixed(3)} s` : "";
  const detail = byId("detail");
  byId("where").textContent = `line ${lines[frame]}, byte ${offsets[frame]}${time}`;
  detail.replaceChildren(...sections.flatMap(([title, body]) => [h("h3", "", title), body]));
  const match = detail.querySelector("mark");
  detail.scrollTop = match ? match.offsetTop - detail.clientHeight / 3 : 0;
}

/** The texts and the media in an event, each with a title. */
function contentOf(event, search) {
  const texts = textsOf(event).map(([title, text]) => [title, (title === "Arguments" && event.input ? jsonBlock : textBlock)(text, search)]);
  const parts = [event.parts, event.type?.startsWith("turn.") && event.input].filter(Array.isArray).flat();
  const media = parts.filter((part) => part.type !== "text").map((part) => [titleOfPart(part), mediaBlock(part)]);
  const isEmpty = event.type === "tool.result" && !texts.length && !media.length;
  return isEmpty ? [["Result", h("pre", "quiet", "(empty)")]] : [...texts, ...media];
}

/** What an event says in words, without JSON's escapes. Each string in a call's arguments is a text of its own. */
function textsOf(event) {
  const { type = "", text, shown, input, failure, summary } = event;
  const texts = [[TITLE_OF_TEXT[type] ?? "Text", text], ["Shown to the model", shown], ["Summary", summary]];
  texts.push(["Failure", failure?.message]);
  if (type === "tool_call.end") {
    const escaped = [...stringsIn(input, "")].filter(([, value]) => !text.includes(value));
    texts.unshift(...escaped.slice(0, MOST_ARGUMENTS).map(([path, value]) => [`Argument “${path}”`, value]));
  } else if (Array.isArray(input)) texts.push(...input.map((part) => ["Input", part.text]));
  else texts.push(["Input", input]);
  return texts.filter(([, value]) => value && typeof value === "string");
}

function* stringsIn(value, path) {
  if (typeof value === "string") yield [path, value];
  else if (value && typeof value === "object") {
    for (const [key, each] of Object.entries(value)) yield* stringsIn(each, path ? `${path}.${key}` : key);
  }
}

const titleOfPart = ({ type, name, media_type }) => [type === "image" ? "Image" : "File", name, media_type].filter(Boolean).join(" · ");

/** Only an image that the stream itself holds is drawn. A URL stays text, so the page fetches nothing. */
function mediaBlock({ media_type, data, url, file_id }) {
  if (typeof data !== "string") return h("pre", "", String(url ?? file_id ?? ""));
  const size = () => h("pre", "quiet", counted(Math.floor((data.replaceAll("=", "").length * 3) / 4), "byte"));
  if (!DRAWABLE.test(media_type) || /[^A-Za-z0-9+/=]/.test(data)) return size();
  const image = Object.assign(h("img", ""), { alt: media_type, src: `data:${media_type};base64,${data}` });
  image.addEventListener("error", () => image.replaceWith(size()));
  return image;
}
