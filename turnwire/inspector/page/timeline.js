const TICK_SLOTS = 200;
const DEEPEST = 6;

/** A lane for each message, block and notice. The axis is time where the capture has it, or the order of frames. */
class Timeline {
  constructor(view, inTime = true) {
    this.view = view;
    const { stream } = view;
    const isTimed = stream.seconds?.at(-1) > 0;
    this.seconds = isTimed && inTime ? stream.seconds : null;
    this.ticks = new Map();
    byId("scale").hidden = !isTimed;
    byId("scale").textContent = this.seconds ? "by time" : "by line";
    const marks = this.seconds ? timeMarks(this.seconds.at(-1)) : this.lineMarks();
    byId("axis").replaceChildren(...marks.map(([share, label]) => placed(h("span", "", label), share)));
    byId("timeline").style.setProperty("--step", `${(marks[1]?.[0] ?? 1) * 100}%`);
  }

  lineMarks() {
    const { lines, frames } = this.view.stream;
    const step = Math.ceil(frames.length / 4);
    const shown = [0, 1, 2, 3].map((index) => index * step).filter((frame) => frame < frames.length);
    return shown.map((frame) => [this.share(frame), `${frame ? "" : "line "}${count(lines[frame])}`]);
  }

  /** How far along the axis a frame begins, from 0 to 1. */
  share(frame) {
    const share = this.seconds ? this.seconds[frame] / this.seconds.at(-1) : frame / this.view.stream.frames.length;
    return Math.min(share || 0, 1);
  }

  /** The same for its end. In time, a frame is a moment. */
  endShare(place) {
    const frame = this.view.frameOf(place);
    return this.share(this.seconds ? frame : frame + 1);
  }

  draw(lane) {
    const element = lane.block ? this.blockLane(lane) : lane.message ? this.messageLane(lane) : this.noticeLane(lane);
    const isSelected = this.view.selectedLanes.includes(lane);
    element.classList.add("timeline-row");
    element.classList.toggle("selected", isSelected);
    element.classList.toggle("nested", lane.depth > 0);
    element.ariaSelected = isSelected;
    element.style.setProperty("--depth", Math.min(lane.depth, DEEPEST));
    element.addEventListener("click", () => this.view.selectLane(lane));
    return element;
  }

  messageLane({ message, tokens }) {
    const facts = [message.parent && "subagent", message.stop, ...tokens].filter(Boolean);
    const label = h("div", "label", oneLine(message.model ?? "message"), h("span", "quiet", `  ${facts.join(" · ")}`));
    return h("div", "lane-message", label, h("div", "track", this.stretch("span", message.start, message.end)));
  }

  noticeLane({ notice }) {
    const { text, place, attempt, retry } = notice;
    const title = h("b", "toned", retry || /\b(retrying|reconnecting)\b/i.test(text) ? "↺ retry" : attempt ? "failed" : "notice");
    const label = h("div", "label", title, "  ", h("span", "quiet", preview(text)));
    const marks = [attempt && this.stretch("span", attempt, place), retry && this.stretch("wait", place, retry)];
    const track = h("div", "track", marks, placed(h("i", "dot"), this.endShare(place)));
    return h("div", "lane-notice unfinished tone-remark", label, track);
  }

  blockLane(lane) {
    const { block, media } = lane;
    const title = h("b", "toned", oneLine(block.name ?? block.kind));
    const held = media.length > 0 && h("span", "chip tone-tool", block.result.parts[0].type);
    const label = h("div", "label", title, "  ", held && [held, " "], h("span", "quiet", preview(block.text)));
    const track = h("div", "track");
    if (block.result) {
      const tone = block.result.is_error ? "tone-fault" : "tone-tool";
      const { place } = block.result;
      track.append(this.stretch(`wait ${tone}`, block.end, place), placed(h("i", `dot ${tone}`), this.endShare(place)));
    }
    track.append(this.stretch("span", block.start, block.end));
    track.append(...this.slotsOf(lane).map((slot) => placed(h("i", "tick"), slot / TICK_SLOTS)));
    const fault = this.view.faultOfBlock.get(block.block);
    if (fault) track.append(placed(h("i", "dot tone-fault"), this.endShare(fault)));
    const element = h("div", `lane-block tone-${block.kind}`, label, track);
    element.classList.toggle("unfinished", block.status !== "complete" || Boolean(block.withdrawn));
    element.classList.toggle("withdrawn", Boolean(block.withdrawn));
    return element;
  }

  /** Where a block's deltas came. However many it has, they fill only so many slots. */
  slotsOf(lane) {
    if (!this.ticks.has(lane)) {
      const slots = this.view.deltasOf(lane.block).map(({ frame }) => Math.floor(this.share(frame) * TICK_SLOTS));
      this.ticks.set(lane, [...new Set(slots)]);
    }
    return this.ticks.get(lane);
  }

  stretch(className, start, end) {
    const from = this.share(this.view.frameOf(start));
    const element = placed(h("i", className), from);
    element.style.width = `${(this.endShare(end) - from) * 100}%`;
    return element;
  }
}

function placed(element, share) {
  element.style.left = `min(${share * 100}%, 100% - 4px)`;
  return element;
}

/** Up to five round times, each with its share of the axis, in the unit that suits the whole. */
function timeMarks(seconds) {
  const [unit, perSecond] = seconds < 1 ? ["ms", 1000] : seconds < 600 ? ["s", 1] : ["min", 1 / 60];
  const whole = seconds * perSecond;
  const power = 10 ** Math.floor(Math.log10(whole / 4));
  const step = power * [1, 2, 2.5, 5, 10].find((factor) => power * factor >= whole / 4.6);
  const times = [0, 1, 2, 3, 4].map((index) => index * step).filter((time) => time < 0.88 * whole);
  return times.map((time) => [time / whole, `${Number(time.toPrecision(6))} ${unit}`]);
}
