// The form's ControlNets, each with a preview of the hint that it will see.
import { post, upload, urlOf } from "./api.js";
import { byId, debounced, iconButton, lastPart, make, offer, report } from "./dom.js";
import { addPart, changed, complain, control, mode, watchForm } from "./form.js";
import { choicesOf, fileOf, findEntry, studio, titleOf, watchStudio } from "./studio.js";

/**
 * @typedef {object} Unit
 * @property {string} model
 * @property {string} image "" follows the source picture
 * @property {Record<string, HTMLInputElement | HTMLSelectElement>} fields
 * @property {() => void} refresh
 */

const HINTS = { canny: "Its edges", scribble: "Its strokes", given: "As it is" };
const MODES = { balanced: "Balanced", prompt: "Prompt", controlnet: "ControlNet" };

const field = byId("controls-field", HTMLElement);
const cards = byId("controls", HTMLElement);
const picker = byId("add-control", HTMLSelectElement);

/** @type {Unit[]} */
let units = [];

function source() {
  return fileOf(control("init_image").value);
}

/** @param {string} entry "MODEL:IMAGE[:WEIGHT][:KEY=VALUE]..." */
export function parseControl(entry) {
  const pieces = entry.split(":");
  /** @type {Record<string, string>} */
  const options = {};
  while (pieces.length > 2 && /^(\w+=.*|-?[\d.]+)$/.test(pieces[pieces.length - 1])) {
    const [value, key = "weight"] = (pieces.pop() ?? "").split("=").reverse();
    options[key] = value.toLowerCase();
  }
  const image = fileOf(pieces.pop() ?? "");
  return { model: pieces.join(":"), image, options };
}

/** @param {Record<string, string>} names */
function choice(names) {
  return make("select", {}, ...Object.entries(names).map(([key, name]) => new Option(name, key)));
}

/**
 * @param {number} usual
 * @param {number} most
 */
function number(usual, most) {
  const range = { min: "0", max: String(most), step: "any" };
  return make("input", { type: "number", placeholder: String(usual), ...range });
}

/**
 * Asks again only when the hint would differ, and drops an answer that comes too late.
 * @param {Unit} unit
 * @param {HTMLImageElement} preview
 * @param {HTMLElement} problem
 */
function previewer(unit, preview, problem) {
  const question = () => {
    const { hint, low, high } = unit.fields;
    const limits = { low: Number(low.value || 100), high: Number(high.value || 200) };
    return { image: unit.image || source(), hint: hint.value, ...limits };
  };
  let asked = "";
  return debounced(100, async () => {
    const { image, hint } = question();
    const own = JSON.stringify(question());
    if (own === asked) return;
    asked = own;
    const answer = image && hint !== "given"
      ? await post("api/hints", question()).catch((error) => error)
      : { file: image };
    if (own !== asked) return;
    report(problem, answer instanceof Error ? answer : "");
    preview.hidden = !answer.file;
    if (answer.file) preview.src = urlOf("pictures", answer);
  });
}

/** @param {Unit} unit */
function ownPictureButton(unit) {
  const chooser = make("input", { type: "file", accept: "image/png,image/jpeg,image/webp" });
  chooser.onchange = async () => {
    if (chooser.files?.length) unit.image = await upload(chooser.files[0]).catch(complain) ?? "";
    changed();
  };
  return iconButton("upload", "Give it a picture of its own", () => chooser.click());
}

/**
 * @param {string} model
 * @param {string} image
 * @param {Record<string, string>} options
 */
function addUnit(model, image, options) {
  /** @type {Unit["fields"]} */
  const fields = {
    weight: number(1, 10),
    hint: choice(HINTS),
    mode: choice(MODES),
    start: number(0, 1),
    end: number(1, 1),
    low: number(100, 2000),
    high: number(200, 2000),
  };
  for (const [key, value] of Object.entries({ hint: "given", ...options })) {
    if (fields[key]) fields[key].value = value;
  }
  const labelled = (/** @type {Record<string, string>} */ names) =>
    Object.entries(names).map(([key, name]) => make("label", {}, name, fields[key]));
  const edges = labelled({ low: "Low threshold", high: "High threshold" });
  const preview = make("img", { alt: `The hint of ${titleOf(model)}`, hidden: true });
  const problem = make("p", {});

  /** @type {Unit} */
  const unit = { model, image, fields, refresh() {} };
  const previewSoon = previewer(unit, preview, problem);
  unit.refresh = () => {
    for (const label of edges) label.hidden = fields.hint.value !== "canny";
    previewSoon();
  };
  const remove = iconButton("close", `Remove ${titleOf(model)}`, () => {
    units = units.filter((other) => other !== unit);
    card.remove();
    picker.focus();
    changed();
  });
  const title = make("b", { className: "line grow", title: model }, titleOf(model));
  const more = labelled({ start: "From (0 to 1)", end: "Until", mode: "Favours" });
  const card = make(
    "div",
    { className: "unit" },
    make("div", { className: "row wide" }, title, ownPictureButton(unit), remove),
    preview,
    make("div", { className: "stack" }, ...labelled({ hint: "Follows", weight: "Weight" })),
    make(
      "details",
      { className: "wide" },
      make("summary", {}, "Details"),
      make("div", { className: "fields" }, ...edges, ...more),
    ),
    problem,
  );
  units.push(unit);
  cards.append(card);
}

/** @param {string} model whose name tells what it was trained on */
function addNew(model) {
  addUnit(model, "", { hint: model.match(/canny|scribble/i)?.[0].toLowerCase() ?? "given" });
  changed();
}

/** For whoever has asked for ControlNets, and need not ask twice. */
export function offerFirstControl() {
  const { controlnets } = studio;
  const first = controlnets.find(({ name }) => /canny/i.test(name)) ?? controlnets[0];
  if (first && units.length === 0) addNew(first.name);
}

export function dropControls() {
  units = [];
  cards.replaceChildren();
}

function read() {
  return units.map(({ model, image, fields: { weight, ...rest } }) => {
    const options = Object.entries(rest).filter(([, { value }]) => value)
      .map(([key, { value }]) => `${key}=${value}`);
    return [model, image || source(), weight.value || 1, ...options].join(":");
  });
}

/** @param {string[]} entries */
function write(entries) {
  dropControls();
  return entries.map(parseControl).flatMap(({ model, image, options }) => {
    const found = findEntry(studio.controlnets, model);
    if (found) addUnit(found.name, image === source() ? "" : image, options);
    return found ? [] : [lastPart(model)];
  });
}

export function startControls() {
  addPart("controls", { element: field, read, write });
  const refresh = () => {
    const isBare = studio.controlnets.length === 0;
    const first = isBare ? "None in the models folder" : "Add a ControlNet…";
    offer(picker, choicesOf(studio.controlnets), first);
    field.classList.toggle("idle", isBare && units.length === 0 && mode !== "guide");
    units.forEach((unit) => unit.refresh());
  };
  watchStudio(refresh);
  watchForm(refresh);
  picker.onchange = () => {
    if (picker.value) addNew(picker.value);
    picker.value = "";
  };
}
