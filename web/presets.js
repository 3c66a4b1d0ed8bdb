// Presets: their editor in the Models view, and their list in the form.
import { get, post, request } from "./api.js";
import { byId, offer, report } from "./dom.js";
import { control } from "./form.js";
import { applySettings, generateSettings, useSettings } from "./workspace.js";

/** @typedef {import("./api.js").Preset} Preset */

const picker = byId("preset", HTMLSelectElement);
const list = byId("preset-list", HTMLSelectElement);
const name = byId("preset-name", HTMLInputElement);
const text = byId("preset-text", HTMLTextAreaElement);
const outcome = byId("preset-outcome", HTMLElement);
const remover = byId("preset-delete", HTMLButtonElement);

/** @type {Preset[]} */
let presets = [];
/** What the editor was filled with. Once it holds something else, nothing overwrites it unasked. */
let opened = "";

/** @param {string} wanted */
function find(wanted) {
  return presets.find((preset) => preset.name === wanted);
}

/** @param {string} of */
function pathOf(of) {
  return `api/presets/${encodeURIComponent(of)}`;
}

/** @param {unknown} error */
function complain(error) {
  report(outcome, error);
}

function open() {
  const preset = find(list.value);
  name.value = list.value;
  text.value = preset?.text ?? JSON.stringify(generateSettings(), null, 2);
  opened = text.value;
  remover.disabled = !preset || preset.built_in;
  report(outcome, preset?.error ? new Error(preset.error.message) : "");
}

async function load() {
  presets = (await get("api/presets")).presets;
  offer(picker, presets.filter(({ settings }) => settings), "Apply…");
  offer(list, presets, "New, from Generate");
}

export async function refreshPresets() {
  await load().catch(complain);
  if (text.value === opened && name.value === list.value) open();
}

/**
 * @param {Preset} [preset] whose prompt stands in only for an empty one
 * @param {(settings: import("./api.js").Settings) => void} [take]
 */
function use(preset, take = useSettings) {
  const prompt = control("prompt").value || preset?.settings?.prompt;
  if (preset?.settings) take({ ...preset.settings, prompt });
}

/** @returns {Promise<Preset>} */
async function save() {
  const wanted = name.value.trim();
  if (/[/\\]|^\.|^$/.test(wanted)) throw new Error("give a name without a slash or a first dot");
  const isAnother = wanted !== list.value && find(wanted);
  if (isAnother && !confirm(`Replace the preset ${wanted}?`)) throw new Error("it was not saved");
  const preset = await post(pathOf(wanted), new Blob([text.value]));
  await load();
  list.value = wanted;
  open();
  report(outcome, ["Saved.", ...preset.notices].join(" "));
  return preset;
}

async function remove() {
  if (!confirm(`Delete the preset ${list.value}?`)) return;
  await request(pathOf(list.value), { method: "DELETE" });
  await load();
  open();
}

export function startPresets() {
  picker.onchange = () => {
    const preset = find(picker.value);
    picker.value = "";
    use(preset, applySettings);
  };
  list.onchange = open;
  remover.onclick = () => remove().catch(complain);
  byId("presets", HTMLFormElement).onsubmit = (event) => {
    event.preventDefault();
    save().catch(complain);
  };
  byId("preset-use", HTMLElement).onclick = () => {
    if (text.value === opened && find(list.value)) use(find(list.value));
    else save().then(use, complain);
  };
  refreshPresets();
}
