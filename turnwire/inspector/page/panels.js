const FINDINGS_AT_ONCE = 200;
const EVENTS_IN_DETAIL = 50;

function showFindings(view) {
  const { findings, remarks } = view.stream;
  const groups = [...findings.map((group) => [group, "fault"]), ...remarks.map((group) => [group, "remark"])];
  const list = byId("findings");
  list.replaceChildren(...(findings.length ? [] : [h("p", "empty tone-text", "✓ No findings")]));
  byId("finding-count").textContent = findings.length ? count(findings.flat().length) : "";

  function showFrom(start) {
    const end = start + FINDINGS_AT_ONCE;
    list.append(...groups.slice(start, end).map(([group, tone]) => findingCard(view, group, tone)));
    if (end >= groups.length) return;
    const more = list.appendChild(h("button", "finding", `Show more (${count(groups.length - end)} left)`));
    more.addEventListener("click", () => {
      more.remove();
      showFrom(end);
    });
  }
  showFrom(0);
}

/** A group of like findings. Each click goes to the next of them. */
function findingCard(view, group, tone) {
  const [{ kind, text, line, offset, diff }] = group;
  const more = group.length > 1 ? ` · ${count(group.length - 1)} more` : "";
  const card = h(
    "button",
    `finding tone-${tone}`,
    h("span", "chip", kind),
    h("span", "quiet", ` line ${line}, byte ${offset}${more}`),
    h("p", "", text),
    diff && h("pre", "", diff.before, h("del", "tone-fault", diff.removed), h("ins", "tone-text", diff.added), diff.after),
  );
  let clicks = 0;
  card.addEventListener("click", () => view.select(view.frameOf(group[clicks++ % group.length])));
  return card;
}

function showFrame(view, frame) {
  const { frames, events } = view.stream;
  const given = view.eventsOfFrame[frame];
  const json = (text) => h("pre", "", colourJson(text, { indent: true }));
  const sections = given.slice(0, EVENTS_IN_DETAIL).map((event) => [view.events[event].type, json(events[event])]);
  if (frame < frames.length) sections.unshift([given.length ? "Frame" : "Frame, which gave no event", json(frames[frame])]);
  if (given.length > EVENTS_IN_DETAIL) sections.push([`${count(given.length - EVENTS_IN_DETAIL)} more events`, ""]);
  showDetail(view, frame, sections);
}

function showLane(view, frame, { message, block }) {
  const { blocks, start, end, text, streamed, result, ...facts } = block ?? message;
  const texts = { "Text": text, "Its deltas, joined": streamed, "Result": result?.text, "Shown to the model": result?.shown };
  const sections = Object.entries(texts)
    .filter(([, value]) => value !== undefined)
    .map(([title, value]) => [title, h("pre", "", value)]);
  sections.push([block ? "Block" : "Message", h("pre", "", colourJson(JSON.stringify(facts), { indent: true }))]);
  showDetail(view, frame, sections);
}

function showDetail(view, frame, sections) {
  const { lines, offsets, seconds } = view.stream;
  const time = seconds ? `, at ${seconds[frame].toFixed(3)} s` : "";
  byId("where").textContent = `line ${lines[frame]}, byte ${offsets[frame]}${time}`;
  byId("detail").replaceChildren(...sections.flatMap(([title, body]) => [h("h3", "", title), body]));
  byId("detail").scrollTop = 0;
}
