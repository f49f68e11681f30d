const laneList = new VirtualList(byId("timeline"));
const frameList = new VirtualList(byId("frames"));

/** One stream, and what is selected in it. The frame after the last is the end of the input. */
class View {
  constructor(stream) {
    this.stream = stream;
    this.events = stream.events.map((event) => JSON.parse(event));
    this.eventsOfFrame = stream.lines.map(() => []);
    stream.origins.forEach((frame, event) => this.eventsOfFrame[frame].push(event));
    this.faults = stream.findings.flat();
    this.faultOfBlock = new Map(this.faults.map((fault) => [fault.block, fault]));
    this.toneOfFrame = new Map([
      ...stream.remarks.flat().map((remark) => [this.frameOf(remark), "remark"]),
      ...this.faults.map((fault) => [this.frameOf(fault), "fault"]),
    ]);
    this.selectedFrame = this.faults.length ? this.frameOf(this.faults[0]) : 0;
    this.selectedLanes = [];
    this.table = new FrameTable(this);
  }

  frameOf(place) {
    return place.frame ?? this.stream.frames.length;
  }

  eventAt(place, isIt) {
    return this.eventsOfFrame[this.frameOf(place)].map((event) => this.events[event]).find(isIt);
  }

  /** Each of a block's deltas, with its frame. */
  deltasOf(block) {
    const deltas = [];
    for (let frame = this.frameOf(block.start); frame <= this.frameOf(block.end); frame++) {
      for (const index of this.eventsOfFrame[frame]) {
        const event = this.events[index];
        if (event.delta && event.block === block.block) deltas.push({ frame, text: event.delta });
      }
    }
    return deltas;
  }

  /** Fills the page's panels. */
  show() {
    const { source, request, dialect, totals, relativeTo } = this.stream;
    const facts = [request, ...totals, relativeTo && `lines and bytes count in ${relativeTo}`].filter(Boolean);
    showHeading(source, h("span", "chip tone-tool", dialect ?? "no dialect"), ` ${facts.join(" · ")}`);
    this.showTimeline();
    showFindings(this);
    this.filter("");
    this.select(this.selectedFrame, { open: false });
  }

  showTimeline(inTime) {
    this.timeline = new Timeline(this, inTime);
    laneList.show(this.stream.lanes, (lane) => this.timeline.draw(lane));
  }

  filter(query) {
    this.search = searchFor(query);
    const rows = this.table.rows(this.search);
    this.listed = rows.filter((row) => row.first).map((row) => row.frame);
    this.isAtMatch = false;
    frameList.show(rows, (row) => this.table.draw(row));
    document.body.classList.toggle("searched", Boolean(query));
    byId("search").value = query;
    byId("matches").textContent = query ? `${count(this.listed.length)} found` : "";
    if (!query) frameList.reveal(this.rowOf(this.selectedFrame));
  }

  rowOf(frame) {
    return frameList.rows.findIndex((row) => row.frame === frame);
  }

  select(frame, { lane, open = true } = {}) {
    if (open) document.body.classList.add("selecting"); // On a narrow screen, this brings the selection up.
    if (this.search && this.rowOf(frame) < 0) this.filter("");
    this.selectedFrame = frame;
    this.lane = lane;
    this.selectedLanes = lane ? [lane] : this.lanesOf(frame);
    this.isAtMatch = Boolean(this.search);
    if (this.search) byId("matches").textContent = `${count(this.listed.indexOf(frame) + 1)} of ${count(this.listed.length)}`;
    frameList.reveal(this.rowOf(frame));
    laneList.reveal(this.stream.lanes.indexOf(this.selectedLanes[0]));
    if (lane) showLane(this, frame, lane);
    else showFrame(this, frame);
    if (open) keepAboveSelection();
  }

  selectLane(lane) {
    this.select(this.frameOf(lane.notice?.place ?? (lane.block ?? lane.message).start), { lane });
  }

  /** The lanes of which a frame is a part. Files that were joined repeat their ids, so the place counts too. */
  lanesOf(frame) {
    const events = this.eventsOfFrame[frame].map((event) => this.events[event]);
    const ids = new Set(events.map((event) => event.block ?? event.message));
    const spans = (start, end) => this.frameOf(start) <= frame && frame <= this.frameOf(end);
    return this.stream.lanes.filter(({ message, block, notice }) => {
      if (notice) return this.frameOf(notice.place) === frame;
      if (message) return ids.has(message.message) && spans(message.start, message.end);
      return ids.has(block.block) && spans(block.start, block.result?.place ?? block.end);
    });
  }

  /** Moves among the listed frames. A single step wraps, and after a search the first one goes to an end of the list. */
  stepFrames(steps) {
    const from = this.search && !this.isAtMatch ? -1 : this.listed.indexOf(this.selectedFrame);
    if (this.listed.length) this.select(this.listed[stepped(from, steps, this.listed.length)]);
  }

  stepLanes(steps) {
    const { lanes } = this.stream;
    if (lanes.length) this.selectLane(lanes[stepped(lanes.indexOf(this.selectedLanes[0]), steps, lanes.length)]);
  }

  nextFinding() {
    const frames = [...this.toneOfFrame.keys()].sort((a, b) => a - b);
    if (frames.length) this.select(frames.find((frame) => frame > this.selectedFrame) ?? frames[0]);
  }
}

/** Where `steps` lead from an index, which is -1 for none. A jump stops at the ends. */
function stepped(from, steps, length) {
  if (Math.abs(steps) > 1) return Math.min(Math.max(from + steps, 0), length - 1);
  return (Math.max(from, steps > 0 ? -1 : 0) + steps + length) % length;
}

/** On a narrow screen the selection lies over the foot of the page, and must not hide the row that it shows. */
function keepAboveSelection() {
  const row = document.querySelector(".list:focus [aria-selected=true]");
  const panel = byId("detail-panel");
  if (!row || getComputedStyle(panel).position !== "fixed") return;
  scrollBy(0, Math.max(row.getBoundingClientRect().bottom + ROW_HEIGHT - panel.offsetTop, 0));
}

function showHeading(title, ...facts) {
  document.title = `${visible(title)} · turnwire`;
  byId("source").textContent = visible(title);
  byId("totals").replaceChildren(h("span", "", facts));
}
