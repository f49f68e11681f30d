/** Each frame beside the events that it gave: a row for each event, or one for a frame that gave none. */
class FrameTable {
  constructor(view) {
    this.view = view;
  }

  /** The rows of every frame that the search finds, in its bytes or in its events. */
  rows(search) {
    const { stream, eventsOfFrame } = this.view;
    return eventsOfFrame.flatMap((events, frame) => {
      const raw = stream.frames[frame];
      if (raw === undefined && !events.length && !this.view.toneOfFrame.has(frame)) return [];
      if (search && !search.test(raw ?? "") && !events.some((event) => search.test(stream.events[event]))) return [];
      return events.length ? events.map((event, index) => ({ frame, event, first: !index })) : [{ frame, first: true }];
    });
  }

  draw({ frame, event, first }) {
    const { stream, selectedFrame, toneOfFrame } = this.view;
    const tone = toneOfFrame.get(frame);
    const cells = [
      h("div", "frame", first && this.framePreview(stream.frames[frame])),
      h("div", "event", event !== undefined && this.eventPreview(this.view.events[event])),
    ];
    for (const cell of cells) cell.classList.toggle("selected", frame === selectedFrame);
    const line = h("div", "number", first && `${stream.lines[frame]}`);
    const row = h("div", `frame-row ${tone ? `flagged tone-${tone}` : ""}`, line, cells);
    row.classList.toggle("silent", event === undefined);
    row.ariaSelected = frame === selectedFrame;
    row.addEventListener("click", () => this.view.select(frame));
    return row;
  }

  framePreview(raw) {
    if (raw === undefined) return h("i", "quiet", "end of input");
    if (this.view.search?.test(raw)) return preview(raw, this.view.search);
    // Deltas all begin alike, so the row skips to what is new. The selection shows the whole frame.
    const delta = raw.indexOf('"delta":');
    const telling = delta > 0 ? `… ${raw.slice(delta)}` : raw.replace(/^(?:event:.*\r?\n)?data: ?/, "");
    return colourJson(preview(telling)[0]);
  }

  eventPreview(event) {
    const { search } = this.view;
    const tone = event.failure || event.status === "cut" ? "fault" : event.type.split(".")[0];
    const found = search && textsOf(event).find(([, text]) => search.test(text));
    return [h("span", `chip tone-${tone}`, event.type), " ", ...preview(found?.[1] ?? gist(event), search)];
  }
}

/** What is most worth knowing of an event, in a line. */
function gist(event) {
  if (event.failure) return `${event.failure.code}: ${event.failure.message}`;
  if (event.type === "native") {
    return [event.data?.subtype, event.data?.type, event.data?.method].find((name) => typeof name === "string") ?? "";
  }
  if (event.delta) return JSON.stringify(event.delta);
  const media = (event.parts ?? []).map((part) => `[${part.media_type ?? part.type}]`);
  const facts = event.type.endsWith(".start")
    ? [event.block, event.name, event.id, event.model, event.native_id, typeof event.input === "string" && event.input]
    : [event.stop, event.status === "cut" && "cut", event.replaced && "replaced", event.blocks?.join(", "), ...media, event.text];
  return facts.filter(Boolean).join(" · ");
}
