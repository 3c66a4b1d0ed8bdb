// What the server has: its devices, its models and the settings that it takes.
import { get } from "./api.js";
import { lastPart } from "./dom.js";

/** @typedef {import("./api.js").Entry} Entry */

/** @type {import("./api.js").Studio} there before any view starts */
export let studio;

/** @type {(() => void)[]} */
const watchers = [];

export async function refreshStudio() {
  studio = await get("api/studio");
  watchers.forEach((watcher) => watcher());
}

/** @param {() => void} watcher runs now, and after each refresh */
export function watchStudio(watcher) {
  watchers.push(watcher);
  watcher();
}

/** @param {string} path */
export function titleOf(path) {
  return lastPart(path).replace(/\.(safetensors|ckpt|pth?|bin|irpa|gguf|lua)$/, "");
}

/**
 * A picture's record holds a path, perhaps of another machine, or a title alone.
 * @param {Entry[]} entries
 * @param {string} name
 */
export function findEntry(entries, name) {
  return entries.find((entry) => entry.name === name || entry.path === name) ??
    entries.find((entry) => titleOf(entry.name) === titleOf(name));
}

/**
 * Entries for a list, by their titles where those tell them apart.
 * @param {Entry[]} entries
 */
export function choicesOf(entries) {
  const titles = entries.map(({ name, path }) => (name === path ? name : titleOf(name)));
  const isAlone = (/** @type {string} */ title) =>
    titles.indexOf(title) === titles.lastIndexOf(title);
  return entries.map(({ name }, i) => ({
    name: isAlone(titles[i]) ? titles[i] : name,
    value: name,
  }));
}

/** @param {string} path of a picture: within the output folder, or from the root as records are */
export function fileOf(path) {
  return path.startsWith(`${studio.output}/`) ? path.slice(studio.output.length + 1) : path;
}
