// Generate and Edit. They share one form, and each keeps its own draft of the settings.
import { request, upload, urlOf } from "./api.js";
import { dropControls, offerFirstControl, parseControl } from "./controls.js";
import { byId, icon, make, offer, recall, remember } from "./dom.js";
import { keepMask } from "./easel.js";
import * as form from "./form.js";
import { choicesOf, fileOf, studio, watchStudio } from "./studio.js";

/**
 * @typedef {import("./api.js").Settings} Settings
 * @typedef {import("./api.js").Picture} Picture
 */

/** @type {Record<string, {name: string, about: string}>} */
const TOOLS = {
  transform: { name: "Transform", about: "Image to image: redraw all of it" },
  inpaint: { name: "Inpaint", about: "Paint a mask, and redraw what is under it" },
  outpaint: { name: "Outpaint", about: "Extend its sides" },
  guide: { name: "ControlNet", about: "Draw a new picture that follows its lines" },
  upscale: { name: "Upscale", about: "Enlarge it" },
  script: { name: "Script", about: "Run a pipeline script" },
};

const TOOL_KEYS = ["init_image", "mask", "outpaint", "controls", "script", "script_options"];

const upscaler = byId("upscaler", HTMLSelectElement);
const upscaleBy = byId("upscale-by", HTMLInputElement);
const tools = byId("tools", HTMLElement);

/** @type {Settings} */
let generateDraft = recall("settings", {});
/** @type {{tool: string, settings: Settings} | null} until Edit is first opened */
let editDraft = recall("edit", null);

/** @type {(() => void)[]} */
const sourceWatchers = [];

/** @param {() => void} watcher runs when Edit gets another picture */
export function watchSource(watcher) {
  sourceWatchers.push(watcher);
}

function keepDraft() {
  const settings = form.readSettings("all");
  if (form.mode === "generate") remember("settings", generateDraft = settings);
  else remember("edit", editDraft = { tool: form.mode, settings });
}

/** @param {string} mode */
function setMode(mode) {
  form.setMode(mode);
  byId("workspace", HTMLElement).classList.toggle("editing", mode !== "generate");
  byId("verb", HTMLElement).textContent = mode === "upscale" ? "Upscale" : "Generate";
  for (const radio of tools.querySelectorAll("input")) radio.checked = radio.value === mode;
  form.complain("");
}

/**
 * @param {string} mode
 * @param {Settings} settings
 * @returns {string[]} what they need and the server lacks
 */
function open(mode, settings) {
  setMode(mode);
  const missing = form.writeSettings(settings);
  location.hash = mode === "generate" ? mode : "edit";
  return missing;
}

/**
 * @param {Settings} settings
 * @param {...string} keys
 * @returns {Settings}
 */
function without(settings, ...keys) {
  return Object.fromEntries(Object.entries(settings).filter(([key]) => !keys.includes(key)));
}

/**
 * What is worth carrying from one picture to the next.
 * @param {Settings} settings
 * @returns {Settings}
 */
function subjectOf({ prompt, negative_prompt, model, vae, loras, device }) {
  return { prompt, negative_prompt, model, vae, loras, device };
}

/** @param {Settings} settings */
function modeOf({ script, outpaint, mask, init_image, controls }) {
  if (script) return "script";
  if (!init_image) return controls ? "guide" : "generate";
  return outpaint ? "outpaint" : mask ? "inpaint" : "transform";
}

function currentEdit() {
  return editDraft ?? { tool: "transform", settings: subjectOf(generateDraft) };
}

/** @param {"generate" | "edit"} view */
export function showWorkspace(view) {
  if ((view === "generate") === (form.mode === "generate")) return;
  const { tool, settings } = currentEdit();
  setMode(view === "edit" ? tool : view);
  form.writeSettings(view === "edit" ? settings : generateDraft);
}

/** What Generate would draw now. */
export function generateSettings() {
  const entries = Object.entries(without(generateDraft, ...TOOL_KEYS));
  const isNumber = (/** @type {string} */ key) => "maximum" in (studio.settings[key] ?? {});
  return Object.fromEntries(entries.map(([key, v]) => [key, isNumber(key) ? Number(v) : v]));
}

/**
 * Keeps the view, and what its tool was given.
 * @param {Settings} settings
 */
export function applySettings(settings) {
  const given = Object.entries(form.readSettings("all")).filter(([key]) => TOOL_KEYS.includes(key));
  if (modeOf(settings) !== "generate") useSettings(settings);
  else useSettings({ ...Object.fromEntries(given), ...settings }, form.mode);
}

/**
 * Opens a picture's record, or a preset, in the view and the tool that it belongs to.
 * @param {Settings} settings
 * @param {string} [keptMode] in place of that
 */
export function useSettings(settings, keptMode) {
  const mode = keptMode ?? modeOf(settings);
  const guide = mode === "guide" && !settings.init_image && settings.controls &&
    parseControl(String([settings.controls].flat()[0])).image;
  // AUTOMATIC1111 records the strength of a hires fix as that of a picture to start from.
  const hires = settings.hires_scale && !settings.init_image &&
    { hires_strength: settings.strength };
  const missing = open(mode, {
    ...(hires || {}),
    ...settings,
    ...(guide && { init_image: guide }),
  });
  const reasons = missing.length ? [`the server lacks ${missing.join(", ")}`] : [];
  const unused = ["mask", "outpaint"].filter((key) => settings[key] && !form.readSettings()[key]);
  if (unused.length && !keptMode) reasons.push(`this tool takes no ${unused.join(" or ")}`);
  if (reasons.length) form.complain(`the picture will differ, because ${reasons.join(", and ")}.`);
}

/**
 * The job takes the picture's own size, until the user chooses another.
 * @param {string} file
 * @param {string} tool
 * @param {Settings} subject
 */
function startFrom(file, tool, subject) {
  const { settings, tool: last } = currentEdit();
  const kept = without(settings, "width", "height", "mask", "outpaint");
  const old = fileOf(String(settings.init_image ?? ""));
  const staying = last === "guide" && tool !== last ? [] : settings.controls ?? [];
  const controls = [staying].flat().map((entry) =>
    String(entry).replace(`:${old}:`, () => `:${file}:`)
  );
  open(tool, { ...kept, ...subject, controls, init_image: file });
  if (tool === "guide") offerFirstControl();
  sourceWatchers.forEach((watcher) => watcher());
  byId("workspace", HTMLElement).scrollTop = 0; // on a phone, the source lies above the result
}

/**
 * @param {Picture} picture
 * @param {string} tool
 */
async function sendTo(picture, tool) {
  const file = picture.file ??
    await upload(await (await request(urlOf("pictures", picture))).blob());
  const subject = picture.settings.model ? subjectOf(picture.settings) : {};
  startFrom(file, tool, { ...subject, seed: "", batch_position: "" });
}

/**
 * A button for each of Edit's tools.
 * @param {() => Picture} pictureOf gives the picture to send there
 */
export function toolButtons(pictureOf) {
  return Object.entries(TOOLS).map(([tool, { name, about }]) => {
    const onclick = () => sendTo(pictureOf(), tool).catch(form.complain);
    const label = make("span", {}, name);
    return make("button", { title: about, ariaLabel: name, onclick }, icon(tool), label);
  });
}

/** The job that the form asks for. */
export async function readJob() {
  const { mode } = form;
  const init_image = form.control("init_image").value;
  if (!init_image && !["generate", "guide", "script"].includes(mode)) {
    throw new Error("choose, drop or paste a picture first");
  }
  if (mode === "upscale") {
    return { init_image, hires_upscaler: upscaler.value, hires_scale: upscaleBy.value };
  }
  if (mode === "inpaint") await keepMask();
  const settings = form.readSettings();
  if (mode === "inpaint" && !settings.mask) throw new Error("paint over what should change first");
  if (mode === "outpaint" && !settings.outpaint) throw new Error("extend at least one side first");
  if (mode === "guide" && !settings.controls) throw new Error("add a ControlNet first");
  if (String(settings.controls).includes("::")) throw new Error("the ControlNet needs a picture");
  return mode === "guide" ? without(settings, "init_image") : settings;
}

/** @param {FileList | null | undefined} files */
function take(files) {
  if (!files?.length) return;
  const subject = form.mode === "generate" ? subjectOf(generateDraft) : {};
  upload(files[0]).then((file) => startFrom(file, currentEdit().tool, subject), (error) => {
    location.hash = form.mode === "generate" ? form.mode : "edit";
    form.complain(error);
  });
}

function takeFiles() {
  const file = byId("file", HTMLInputElement);
  byId("choose", HTMLElement).onclick = byId("replace", HTMLElement).onclick = () => file.click();
  byId("drop-source", HTMLElement).onclick = () => startFrom("", form.mode, {});
  file.onchange = () => {
    take(file.files);
    file.value = "";
  };
  // A word processor copies its text as a picture too.
  document.onpaste = ({ clipboardData: data }) => {
    if (!data?.types.includes("text/rtf")) take(data?.files);
  };
  // A picture that is dragged from the page itself is not meant as an upload.
  document.ondragstart = (event) => event.dataTransfer?.setData("lamna", "own");
  document.ondragover = document.ondrop = (event) => {
    const types = event.dataTransfer?.types ?? [];
    if (!types.includes("Files") || types.includes("lamna")) return;
    event.preventDefault();
    if (event.type === "drop") take(event.dataTransfer?.files);
  };
}

function addTools() {
  for (const [tool, { name, about }] of Object.entries(TOOLS)) {
    const radio = make("input", { type: "radio", name: "tool", value: tool });
    radio.oninput = () => {
      if (form.mode === "guide") dropControls(); // or they would steer the next tool too
      setMode(tool);
      if (tool === "guide") offerFirstControl();
    };
    tools.append(make("label", { title: about }, radio, icon(tool), name));
  }
}

export function startWorkspace() {
  addTools();
  takeFiles();
  watchStudio(() =>
    offer(upscaler, choicesOf(studio.upscalers.filter(({ path }) => path !== "latent").reverse()))
  );
  byId("reset", HTMLElement).onclick = () => {
    const { prompt, init_image, mask, outpaint, script } = form.readSettings("all");
    form.writeSettings({ prompt, init_image, mask, outpaint, script });
  };

  // Before there was an Edit view, Generate's draft could start from a picture.
  if (generateDraft.init_image && !editDraft) {
    remember("edit", editDraft = { tool: modeOf(generateDraft), settings: generateDraft });
  }
  setMode("generate");
  form.writeSettings(generateDraft);
  form.watchForm(keepDraft);
}
