const STRETCHES_IN_CARD = 20;

function showFindings(view) {
  const { findings, remarks } = view.stream;
  const groups = [...findings.map((group) => [group, "fault"]), ...remarks.map((group) => [group, "remark"])];
  const list = byId("findings");
  list.replaceChildren(...(findings.length ? [] : [h("p", "empty tone-text", "✓ No findings")]));
  byId("finding-count").textContent = findings.length ? count(findings.flat().length) : "";
  appendSome(list, groups, ([group, tone]) => findingCard(view, group, tone));
}

/** A group of like findings. Each click goes to the next of them. */
function findingCard(view, group, tone) {
  const [{ kind, text, line, offset, diff }] = group;
  const more = group.length > 1 ? ` · ${count(group.length - 1)} more` : "";
  let clicks = 0;
  return button(
    `finding tone-${tone}`,
    () => view.select(view.frameOf(group[clicks++ % group.length])),
    h("span", "chip", kind),
    h("span", "quiet", ` line ${line}, byte ${offset}${more}`),
    h("p", "", text),
    diff && snapshotDiff(stretchesOf(diff)),
  );
}

function snapshotDiff(stretches) {
  const line = (stretch, side) => [
    h("span", `toned tone-${side ? "text" : "fault"}`, side ? "snapshot" : "deltas"),
    h("pre", "", sideOfStretch(stretch, side)),
  ];
  const lines = stretches.slice(0, STRETCHES_IN_CARD).flatMap((stretch) => [line(stretch, 0), line(stretch, 1)]);
  const left = stretches.length - STRETCHES_IN_CARD;
  return [h("div", "diff", lines), left > 0 && h("p", "quiet", `and ${counted(left, "more change")}`)];
}
