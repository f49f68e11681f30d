const SIDES = ["A", "B"];

function showComparisonHeading({ differences, details }) {
  const verdict = differences.length
    ? h("b", "toned tone-fault", `≠ ${counted(differences.length, "difference")} in meaning`)
    : h("b", "toned tone-text", "✓ The same in meaning");
  showHeading("Comparison", verdict, details.length > 0 && ` · ${counted(details.length, "detail")}`);
}

/** Two streams' differences, side by side. `open(side, frame)` goes to a frame of one of them. */
function drawComparison({ a, b, differences, details }, views, open) {
  const heads = [a, b].map((source, side) => sideHead(source, views[side], side, open));
  const [list, rest] = [h("div", "differences"), h("div", "differences")];
  appendSome(list, differences, (each) => differenceCard(each, "fault", views, open));
  appendSome(rest, details, (each) => differenceCard(each, "remark", views, open));
  const aside = details.length > 0 && [h("h2", "", "Details, which do not change the meaning"), rest];
  byId("comparison").replaceChildren(h("div", "", h("div", "sides", heads), list, aside));
}

const sideChip = (side) => h("span", `chip tone-${side ? "text" : "fault"}`, SIDES[side]);

function sideHead(source, view, side, open) {
  if (!view) return h("div", "side-head", h("p", "", sideChip(side), " has no such stream"));
  const { dialect, totals } = view.stream;
  const facts = [dialect, ...totals, counted(view.faults.length, "finding")].filter(Boolean);
  const lines = [h("p", "", sideChip(side), " ", h("b", "", source)), h("p", "quiet", facts.join(" · "))];
  return button("side-head", () => open(side), lines);
}

function differenceCard(difference, tone, views, open) {
  const { kind, text, diff } = difference;
  const places = [difference.a, difference.b];
  const cells = (draw) => h("div", "sides", places.map((place, side) => h("div", "side", draw(place, side))));
  const frames = cells((place, side) => place && rawFrame(views[side], place));
  const links = cells((place, side) => [
    sideChip(side),
    " ",
    place
      ? button("link", () => open(side, views[side].frameOf(place)), `line ${place.line}, byte ${place.offset} →`)
      : h("span", "quiet", "not there"),
  ]);
  const changes = h("div", "changes");
  appendSome(changes, diff ? stretchesOf(diff) : [], (stretch) =>
    cells((place, side) => {
      const go = () => open(side, frameOfChange(views[side], place, stretch, side));
      return place && button("change", go, h("pre", "", sideOfStretch(stretch, side)));
    }),
  );
  const title = h("p", "", h("span", `chip tone-${tone}`, kind), " ", text);
  if (!places.some(Boolean)) return h("section", "difference", title);
  return h("section", "difference", title, links, changes, h("details", "", h("summary", "quiet", "Both frames"), frames));
}

function rawFrame(view, place) {
  const raw = view.stream.frames[view.frameOf(place)];
  return raw === undefined ? h("pre", "quiet", "end of input") : jsonBlock(raw);
}

/** The frame whose delta brought a change. Arguments were respelt for the diff, so it is found by its words. */
function frameOfChange(view, place, { before, removed, added, after }, side) {
  const start = view.frameOf(place);
  const blocks = view.stream.lanes.flatMap(({ block }) => (block && view.frameOf(block.start) === start ? [block] : []));
  const deltas = blocks.flatMap((block) => view.deltasOf(block));
  const joined = deltas.map(({ text }) => text).join("");
  const [lead, changed] = [before.replace(/^…/, ""), side ? added : removed];
  for (const [ahead, words] of [[lead, changed + after.replace(/…$/, "")], [lead, changed], ["", changed]]) {
    let at = words ? joined.indexOf(ahead + words) : -1;
    if (at < 0) continue;
    at += ahead.length;
    return deltas.find(({ text }) => (at -= text.length) < 0).frame;
  }
  return start;
}
