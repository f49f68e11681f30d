const TICK_SLOTS = 200;

/** A lane for each message and block. The axis is time where the capture has it, and else the order of frames. */
class Timeline {
  constructor(view) {
    this.view = view;
    const { stream } = view;
    this.lanes = stream.messages.flatMap((message, index) => [
      { message, tokens: stream.tokens[index] },
      ...message.blocks.map((block) => ({ block })),
    ]);
    this.deltas = new Map();
    view.events.forEach((event, index) => {
      if (!event.delta) return;
      if (!this.deltas.has(event.block)) this.deltas.set(event.block, new Set());
      this.deltas.get(event.block).add(Math.floor(this.share(stream.origins[index]) * TICK_SLOTS));
    });
    const marks = [0, 0.25, 0.5, 0.75, 1].map((share) =>
      stream.seconds
        ? `${(share * stream.seconds.at(-1)).toFixed(2)} s`
        : `line ${count(stream.lines[Math.round(share * stream.frames.length)])}`,
    );
    byId("axis").replaceChildren(...marks.map((mark) => h("span", "", mark)));
  }

  /** How far along the axis a frame begins, from 0 to 1. */
  share(frame) {
    const { seconds, frames } = this.view.stream;
    const share = seconds ? seconds[frame] / seconds.at(-1) : frame / frames.length;
    return Math.min(share || 0, 1);
  }

  /** The same for its end. In time, a frame is a moment. */
  endShare(place) {
    const frame = this.view.frameOf(place);
    return this.share(this.view.stream.seconds ? frame : frame + 1);
  }

  draw(lane) {
    const element = lane.block ? this.blockLane(lane.block) : this.messageLane(lane);
    element.addEventListener("click", () => this.view.select(this.view.frameOf((lane.block ?? lane.message).start), lane));
    return element;
  }

  messageLane({ message, tokens }) {
    const facts = [message.parent && `subagent of ${message.parent}`, message.stop, ...tokens].filter(Boolean);
    const label = h("div", "label", oneLine(message.model ?? "message"), h("span", "quiet", `  ${facts.join(" · ")}`));
    return h("div", "timeline-row lane-message", label, h("div", "track", this.stretch("span", message.start, message.end)));
  }

  blockLane(block) {
    const title = h("b", "toned", oneLine(block.name ?? block.kind));
    const label = h("div", "label", title, "  ", h("span", "quiet", preview(block.text)));
    const ticks = [...(this.deltas.get(block.block) ?? [])].map((slot) => this.mark("tick", slot / TICK_SLOTS));
    const track = h("div", "track");
    if (block.result) {
      const tone = block.result.is_error ? "tone-fault" : "tone-tool";
      const { place } = block.result;
      track.append(this.stretch(`wait ${tone}`, block.end, place), this.mark(`dot ${tone}`, this.endShare(place)));
    }
    track.append(this.stretch("span", block.start, block.end), ...ticks);
    const fault = this.view.faultOfBlock.get(block.block);
    if (fault) track.append(this.mark("dot tone-fault", this.endShare(fault)));
    const element = h("div", `timeline-row lane-block tone-${block.kind}`, label, track);
    element.classList.toggle("unfinished", block.status !== "complete" || Boolean(block.withdrawn));
    element.classList.toggle("withdrawn", Boolean(block.withdrawn));
    element.classList.toggle("selected", this.view.selectedBlocks.has(block.block));
    return element;
  }

  stretch(className, start, end) {
    const from = this.share(this.view.frameOf(start));
    const element = this.mark(className, from);
    element.style.width = `${(this.endShare(end) - from) * 100}%`;
    return element;
  }

  mark(className, share) {
    const element = h("i", className);
    element.style.left = `min(${share * 100}%, 100% - 4px)`;
    return element;
  }
}
