const streams = JSON.parse(byId("data").textContent);
const laneList = new VirtualList(byId("timeline"));
const frameList = new VirtualList(byId("frames"));

/** One stream on the page, and what is selected in it. The frame after the last is the end of the input. */
class View {
  constructor(stream) {
    this.stream = stream;
    this.events = stream.events.map((event) => JSON.parse(event));
    this.eventsOfFrame = stream.lines.map(() => []);
    stream.origins.forEach((frame, event) => this.eventsOfFrame[frame].push(event));
    const faults = stream.findings.flat();
    this.faultOfBlock = new Map(faults.map((fault) => [fault.block, fault]));
    this.toneOfFrame = new Map([
      ...stream.remarks.flat().map((remark) => [this.frameOf(remark), "remark"]),
      ...faults.map((fault) => [this.frameOf(fault), "fault"]),
    ]);
    this.selectedBlocks = new Set();
    this.table = new FrameTable(this);

    const timeline = new Timeline(this);
    laneList.show(timeline.lanes, (lane) => timeline.draw(lane));
    this.showHeading();
    showFindings(this);
    this.filter("");
    this.select(faults.length ? this.frameOf(faults[0]) : 0);
  }

  frameOf(place) {
    return place.frame ?? this.stream.frames.length;
  }

  showHeading() {
    const { source, request, dialect, totals, relativeTo } = this.stream;
    const facts = [request, ...totals, relativeTo && `lines and bytes count in ${relativeTo}`].filter(Boolean);
    document.title = `${visible(source)} · turnwire`;
    byId("source").textContent = visible(source);
    byId("totals").replaceChildren(h("span", "chip tone-tool", dialect ?? "no dialect"), h("span", "", ` ${facts.join(" · ")}`));
  }

  filter(query) {
    this.search = query ? new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i") : null;
    const rows = this.table.rows(this.search);
    frameList.show(rows, (row) => this.table.draw(row));
    byId("search").value = query;
    byId("matches").textContent = query ? `${count(rows.filter((row) => row.first).length)} found` : "";
    if (!query) frameList.reveal(this.rowOf(this.selectedFrame));
  }

  rowOf(frame) {
    return frameList.rows.findIndex((row) => row.frame === frame);
  }

  select(frame, lane) {
    this.selectedFrame = frame;
    const blocks = lane ? [lane.block] : this.eventsOfFrame[frame].map((event) => this.events[event]);
    this.selectedBlocks = new Set(blocks.map((each) => each?.block).filter(Boolean));
    if (this.search && this.rowOf(frame) < 0) this.filter("");
    frameList.reveal(this.rowOf(frame));
    laneList.reveal(laneList.rows.findIndex((each) => this.selectedBlocks.has(each.block?.block)));
    if (lane) showLane(this, frame, lane);
    else showFrame(this, frame);
  }

  step(direction) {
    const { rows } = frameList;
    const row =
      direction > 0
        ? rows.find(({ frame }) => frame > this.selectedFrame)
        : rows.findLast(({ frame }) => frame < this.selectedFrame);
    if (row) this.select(row.frame);
  }
}

let view = new View(streams[0]);

const picker = byId("streams");
picker.hidden = streams.length < 2;
for (const { source, findings } of streams) picker.append(h("option", "", `${findings.length ? "✗" : "✓"} ${source}`));
picker.addEventListener("change", () => (view = new View(streams[picker.selectedIndex])));

byId("search").addEventListener("input", ({ target }) => view.filter(target.value));

byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
});

document.addEventListener("keydown", (event) => {
  if (event.target === picker) return;
  if (event.key === "ArrowDown") view.step(1);
  else if (event.key === "ArrowUp") view.step(-1);
  else if (event.key === "/" && event.target !== byId("search")) byId("search").focus();
  else return;
  event.preventDefault();
});
