const PREVIEW = 300;
const MOST_MARKS = 500;
const SHOWN_AT_FIRST = 20_000;

/** Finds a text as it was typed, and as JSON spells it: once in a frame or an argument, and twice in both. */
function searchFor(query) {
  if (!query) return null;
  const escaped = (text) => JSON.stringify(text).slice(1, -1);
  const spellings = new Set([escaped(escaped(query)), escaped(query), query]);
  return new RegExp([...spellings].map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|"), "i");
}

/** One line's worth of a text. With a search, the part around its first match. */
function preview(text, search) {
  const match = search?.exec(text);
  if (!match) return [oneLine(text.slice(0, PREVIEW))];
  const start = Math.max(match.index - 12, 0);
  const end = match.index + match[0].length;
  const before = (start ? "…" : "") + text.slice(start, match.index);
  return [oneLine(before), h("mark", "", match[0]), oneLine(text.slice(end, end + PREVIEW))];
}

/** A text with its matches marked. */
function marked(text, search) {
  if (!search) return [text];
  const nodes = [];
  let at = 0;
  for (const match of text.matchAll(new RegExp(search, "gi"))) {
    if (nodes.length >= 2 * MOST_MARKS) break;
    nodes.push(text.slice(at, match.index), h("mark", "", match[0]));
    at = match.index + match[0].length;
  }
  return [...nodes, text.slice(at)];
}

/** A block of text. Of a long one it shows the part around the first match, until the reader asks for the rest. */
function textBlock(text, search) {
  const start = Math.max((search ? text.search(search) : 0) - SHOWN_AT_FIRST / 2, 0);
  const end = start + SHOWN_AT_FIRST;
  const showAll = () => element.replaceWith(h("pre", "", marked(text, search)));
  const rest = (size) => size > 0 && button("link more", showAll, `Show all (${count(size)} more characters)`);
  const element = h("pre", "", rest(start), marked(text.slice(start, end), search), rest(text.length - end));
  return element;
}

/** A block of JSON, indented and coloured, with its matches marked. */
function jsonBlock(text, search) {
  if (text.length > SHOWN_AT_FIRST) return textBlock(text, search);
  const element = h("pre", "", colourJson(text, { indent: true }));
  if (!search?.test(text)) return element;
  const holders = [...element.children].filter((token) => search.test(token.textContent));
  for (const token of holders) token.replaceChildren(h("span", "", marked(token.textContent, search)));
  return holders.length ? element : textBlock(text, search); // The match spans tokens, so they stay as they came.
}
