"use strict";
// Elements are built only here, and a string only ever becomes a text node.

const PREVIEW = 300;
const MAX_COLOURED = 100_000;
const INVISIBLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"?(?:\s*:)?|\{\}|\[\]|[{}[\],]|[^"{}[\],]+/gs;

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");

function h(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  for (const child of children.flat()) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
  return element;
}

/** Spells out controls and the marks that reorder text. */
function visible(text) {
  const spell = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replaceAll("\r\n", "\n").replace(INVISIBLE, spell);
}

/** One line's worth of a text. With a search, the part around its first match. */
function preview(text, search) {
  const match = search?.exec(text);
  if (!match) return [oneLine(text.slice(0, PREVIEW))];
  const start = Math.max(match.index - 24, 0);
  const end = match.index + match[0].length;
  const before = (start ? "…" : "") + text.slice(start, match.index);
  return [oneLine(before), h("mark", "", match[0]), oneLine(text.slice(end, end + PREVIEW))];
}

const oneLine = (text) => text.replace(/\r?\n/g, "↵");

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
