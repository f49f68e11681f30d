// The npm packages in .programs/, and the state that React would keep for a chat.
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const programs = createRequire(new URL("../../../.programs/package.json", import.meta.url));

export const load = (name) => import(pathToFileURL(programs.resolve(name)));

export class State {
  status = "ready";
  snapshot = (value) => structuredClone(value);
  pushMessage = (message) => void this.messages.push(structuredClone(message));
  replaceMessage = (place, message) => void (this.messages[place] = structuredClone(message));

  constructor(messages) {
    this.messages = structuredClone(messages);
  }
}
