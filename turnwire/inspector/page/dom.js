"use strict";
// Elements are built only here, and a string only ever becomes a text node.

const MAX_COLOURED = 100_000;
const AT_ONCE = 200;
const INVISIBLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"?(?:\s*:)?|\{\}|\[\]|[{}[\],]|[^"{}[\],]+/gs;

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const oneLine = (text) => text.replace(/\r?\n/g, "↵");

function h(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  for (const child of children.flat(2)) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
  return element;
}

function button(className, onClick, ...children) {
  const element = h("button", className, ...children);
  element.addEventListener("click", onClick);
  return element;
}

/** Spells out controls and the marks that reorder text. */
function visible(text) {
  const spell = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replaceAll("\r\n", "\n").replace(INVISIBLE, spell);
}

/** Draws the first of many items, and a button for the next. */
function appendSome(parent, items, draw, start = 0) {
  const end = start + AT_ONCE;
  parent.append(...items.slice(start, end).map(draw));
  if (end >= items.length) return;
  const showMore = () => {
    more.remove();
    appendSome(parent, items, draw, end);
  };
  const more = parent.appendChild(button("link more", showMore, `Show more (${count(items.length - end)} left)`));
}

/** Colours JSON, and indents it if asked. It works on tokens, so broken JSON and long numbers stay as they came. */
function colourJson(text, { indent = false } = {}) {
  if (text.length > MAX_COLOURED) return [text];
  const nodes = [];
  let depth = 0;
  const newline = (change) => (indent ? `\n${"  ".repeat(Math.min(Math.max((depth += change), 0), 20))}` : "");
  for (const [raw] of text.matchAll(JSON_TOKEN)) {
    const token = indent && depth ? raw.trim() : raw;
    if (token === "{" || token === "[") nodes.push(token + newline(1));
    else if (token === "}" || token === "]") nodes.push(newline(-1) + token);
    else if (token === ",") nodes.push(token + newline(0));
    else if (token.startsWith('"') && token.endsWith(":")) nodes.push(h("span", "key", token, indent && " "));
    else if (token.startsWith('"')) nodes.push(h("span", "string", token));
    else nodes.push(h("span", /^\s*(-?\d|true|false|null)/.test(token) ? "literal" : "key", token));
  }
  return nodes;
}

/** A diff's stretches, in their order. */
const stretchesOf = (diff) => [diff, ...(diff.more ?? [])];

/** What one side has of a stretch: side 0 what was removed, and side 1 what was added. */
function sideOfStretch({ before, removed, added, after }, side) {
  return [before, side ? h("ins", "tone-text", added) : h("del", "tone-fault", removed), after];
}
