const { sides, comparisons } = JSON.parse(byId("data").textContent);
const picker = byId("streams");
const made = new Map();
/** The stream on the page, or undefined while it shows a comparison. */
let view;

/** The picked stream of one input. It is read only when it is first needed. */
function viewOf(side) {
  const stream = sides[side][picker.selectedIndex];
  if (stream && !made.has(stream)) made.set(stream, new View(stream));
  return made.get(stream);
}

/** Shows one input's stream, at a frame if one is given. With no side, it shows the comparison. */
function open(side, frame) {
  view = side === undefined ? undefined : viewOf(side);
  document.body.className = view ? "" : "comparing";
  byId("stream").hidden = !view;
  byId("comparison").hidden = Boolean(view);
  [...byId("tabs").children].forEach((tab, index) => (tab.ariaCurrent = index - 1 === (side ?? -1)));
  view?.show();
  if (frame !== undefined) view.select(frame);
  if (frame !== undefined) byId("frames").focus({ preventScroll: true });
  if (!view) showComparisonHeading(comparisons[picker.selectedIndex]);
}

function pick() {
  if (!comparisons.length) return open(0);
  const views = [viewOf(0), viewOf(1)];
  const tabs = views.map((each, side) => Object.assign(button("", () => open(side), `Stream ${SIDES[side]}`), { disabled: !each }));
  byId("tabs").replaceChildren(button("", () => open(), "Comparison"), ...tabs);
  drawComparison(comparisons[picker.selectedIndex], views, open);
  open();
}

const choices = comparisons.length
  ? comparisons.map(({ a, b, differences }) => `${differences.length ? "≠" : "="} ${a} and ${b}`)
  : sides[0].map(({ source, findings }) => `${findings.length ? "✗" : "✓"} ${source}`);
for (const choice of choices) picker.append(h("option", "", choice));
picker.hidden = choices.length < 2;
byId("tabs").hidden = !comparisons.length;
picker.addEventListener("change", pick);
pick();

const closeSelection = () => document.body.classList.remove("selecting");
const stepSelection = (steps) => (view.lane ? view.stepLanes(steps) : view.stepFrames(steps));
byId("search").addEventListener("input", ({ target }) => view.filter(target.value));
byId("scale").addEventListener("click", () => view.showTimeline(!view.timeline.seconds));
byId("previous").addEventListener("click", () => stepSelection(-1));
byId("next").addEventListener("click", () => stepSelection(1));
byId("close").addEventListener("click", closeSelection);
byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
});

/** What a key does where the focus is. The search box keeps the keys that edit it, and the selection those that scroll. */
function actionOf({ key, shiftKey, target }) {
  const inTimeline = target === laneList.element;
  const step = (steps) => () => (inTimeline ? view.stepLanes(steps) : view.stepFrames(steps));
  const page = Math.max((inTimeline ? laneList : frameList).rowsInView - 1, 2);
  const arrows = { ArrowDown: step(1), ArrowUp: step(-1), PageDown: step(page), PageUp: step(-page) };
  const Enter = view.search && step(shiftKey ? -1 : 1);
  const Escape = () => (view.search ? view.filter("") : (closeSelection(), target.id === "search" && target.blur()));
  if (target.id === "search") return { ...arrows, Enter, Escape }[key];
  const shortcuts = {
    Escape,
    "/": () => (byId("search").focus(), byId("search").select()),
    t: () => laneList.element.focus(),
    f: () => frameList.element.focus(),
    n: () => view.nextFinding(),
  };
  if (target.id === "detail") return shortcuts[key];
  const chooses = inTimeline ? () => view.stepLanes(0) : !target.closest("button") && Enter;
  return { ...arrows, ...shortcuts, Home: step(-Infinity), End: step(Infinity), Enter: chooses }[key];
}

document.addEventListener("keydown", (event) => {
  if (!view || event.target === picker || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
});
