// The settings form of Generate and Edit. The page lays out the usual fields, and the server's table
// supplies the rest. A field that is left empty is left to the model.
import { byId, labelOf, lastPart, make, messageOf, offer } from "./dom.js";
import { choicesOf, findEntry, studio, watchStudio } from "./studio.js";

/**
 * @typedef {import("./api.js").Settings} Settings
 * @typedef {import("./api.js").Entry} Entry
 * @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control
 *
 * @typedef {object} Part a setting that takes more than one control
 * @property {HTMLElement} element
 * @property {() => string | string[]} read
 * @property {(value: string[]) => string[]} write gives the names that the server lacks
 */

export const form = byId("form", HTMLFormElement);

/** "generate", or one of Edit's tools. */
export let mode = "generate";

/** @type {Map<string, Part>} */
const parts = new Map();
/** @type {(() => void)[]} */
const watchers = [];

/** @param {string} key */
export function control(key) {
  return /** @type {Control} */ (form.elements.namedItem(key));
}

/** @param {unknown} error */
export function complain(error) {
  byId("form-error", HTMLElement).textContent = messageOf(error);
}

/**
 * @param {string} key
 * @param {Part} part
 */
export function addPart(key, part) {
  parts.set(key, part);
}

/** @param {() => void} watcher runs after each change of a setting or of the mode */
export function watchForm(watcher) {
  watchers.push(watcher);
}

export function changed() {
  // Or a wrong value that is out of sight would hold the form back.
  for (const field of form.querySelectorAll("input, select, textarea")) {
    field.toggleAttribute("disabled", !isInUse(field));
  }
  const more = /** @type {NodeListOf<Control>} */ (form.querySelectorAll("#more :enabled[name]"));
  const count = [...more].filter(({ value }) => value).length;
  byId("more-count", HTMLElement).textContent = count ? `${count} set` : "";
  watchers.forEach((watcher) => watcher());
}

/** @param {Element} element */
function isInUse(element) {
  return !element.closest("[data-in][hidden], [data-not-in][hidden]");
}

/** @param {string} name the caller then says that the form has changed */
export function setMode(name) {
  mode = name;
  for (const element of document.querySelectorAll("[data-in], [data-not-in]")) {
    const lists = (/** @type {string} */ attribute) =>
      element.getAttribute(attribute)?.split(" ").includes(mode);
    element.toggleAttribute("hidden", lists("data-not-in") ?? !lists("data-in"));
  }
}

/**
 * The files that a setting chooses among.
 * @param {string} key
 * @returns {Entry[] | undefined}
 */
function entriesOf(key) {
  const { models, vaes, upscalers, scripts } = studio;
  return { model: models, refiner: models, vae: vaes, hires_upscaler: upscalers, script: scripts }[
    key
  ];
}

function plainKeys() {
  return Object.keys(studio.settings).filter((key) => !parts.has(key) && control(key));
}

/** @param {"all" | "in use"} which the latter are those of the mode */
export function readSettings(which = "in use") {
  /** @type {Settings} */
  const settings = { prompt: "" };
  for (const key of plainKeys()) {
    const field = control(key);
    if (field.value && (which === "all" || isInUse(field))) settings[key] = field.value;
  }
  for (const [key, { element, read }] of parts) {
    if (read().length && (which === "all" || isInUse(element))) settings[key] = read();
  }
  return settings;
}

/**
 * @param {string} key
 * @param {string} value
 * @returns {boolean} whether the server has it
 */
function writeField(key, value) {
  const field = control(key);
  const entries = entriesOf(key);
  const wanted = entries && value ? findEntry(entries, value)?.name : value;
  if (!wanted && key === "model") return !value;
  field.value = wanted ?? "";
  if (!(field instanceof HTMLSelectElement) || field.selectedIndex >= 0) {
    return wanted !== undefined;
  }
  // Samplers go by more names than are listed.
  if (key === "scheduler") field.add(new Option(value, value, true, true));
  else field.selectedIndex = 0;
  return key === "scheduler" || !value;
}

/**
 * @param {Settings} settings
 * @returns {string[]} what they need and the server lacks
 */
export function writeSettings(settings) {
  const missing = [];
  for (const key of plainKeys()) {
    const value = [settings[key] ?? ""].flat().join();
    const text = key === "seed" ? value.replaceAll("\n", ", ") : value;
    if (!writeField(key, text)) missing.push(lastPart(text));
  }
  for (const [key, { write }] of parts) {
    missing.push(...write([settings[key] ?? []].flat().map(String)));
  }
  changed();
  return missing;
}

/**
 * @param {string} key
 * @param {import("./api.js").Schema} schema
 */
function addField(key, schema) {
  const choices = schema.type === "boolean" ? ["true", "false"] : schema.enum;
  const field = choices
    ? make("select", { name: key }, new Option("Auto", ""), ...choices.map((c) => new Option(c)))
    : make("input", {
      name: key,
      type: "maximum" in schema ? "number" : "text",
      placeholder: "Auto",
    });
  byId("more", HTMLElement).append(make("label", {}, labelOf(key), field));
}

/** @param {string} key */
function list(key) {
  return /** @type {HTMLSelectElement} */ (control(key));
}

/** @param {string[]} names */
function named(names) {
  return names.map((name) => ({ name }));
}

function offerFiles() {
  const devices = studio.devices.map(({ name, uri }) => ({ name: `${name} (${uri})`, value: uri }));
  offer(list("model"), choicesOf(studio.models));
  offer(list("vae"), choicesOf(studio.vaes), "Model's own");
  offer(list("refiner"), choicesOf(studio.models), "None");
  offer(list("hires_upscaler"), choicesOf(studio.upscalers), "Auto");
  offer(list("script"), choicesOf(studio.scripts));
  offer(list("device"), devices, "Any");
}

/** After the parts have been added. */
export function startForm() {
  for (const [key, schema] of Object.entries(studio.settings)) {
    if (schema.type === "array" || parts.has(key)) continue;
    if (!control(key)) addField(key, schema);
    if (key !== "prompt") control(key).title = messageOf(schema.description);
    if (schema.maximum === undefined) continue;
    const step = schema.type === "integer" ? 1 : "any";
    Object.assign(control(key), { min: schema.minimum, max: schema.maximum, step });
  }
  const karras = studio.schedulers.filter((name) => /^(DPM|LMS|UniPC)/.test(name));
  const samplers = [...studio.schedulers, ...karras.map((name) => `${name} Karras`)].sort();
  offer(list("scheduler"), named(samplers), "Model's own");
  offer(list("precision"), named(studio.settings.precision?.enum ?? []), "Device's own");
  watchStudio(offerFiles);

  form.oninput = ({ target }) => {
    // Whoever changes the batch or the seed no longer wants that one picture of it.
    if (["seed", "batch_size", "batch_count"].some((key) => control(key) === target)) {
      control("batch_position").value = "";
    }
    changed();
  };
  // A browser cannot point at a wrong value that is folded away.
  form.addEventListener("invalid", ({ target }) => {
    if (target instanceof Element) target.closest("details")?.setAttribute("open", "");
  }, true);
}
