// The form's list of LoRAs, each with a weight.
import { byId, iconButton, lastPart, make, offer } from "./dom.js";
import { addPart, changed } from "./form.js";
import { choicesOf, findEntry, studio, titleOf, watchStudio } from "./studio.js";

const field = byId("loras-field", HTMLElement);
const rows = byId("loras", HTMLElement);
const picker = byId("add-lora", HTMLSelectElement);

/**
 * @param {string} name
 * @param {string} weight "WEIGHT" or "TEXT_WEIGHT:UNET_WEIGHT"
 */
function addRow(name, weight) {
  const title = titleOf(name);
  const row = make(
    "div",
    { className: "row", title: name },
    make("span", { className: "line grow" }, title),
    make("input", { value: weight, inputMode: "decimal", ariaLabel: `Weight of ${title}` }),
    iconButton("close", `Remove ${title}`, () => {
      row.remove();
      picker.focus();
      changed();
    }),
  );
  rows.append(row);
}

function read() {
  return [...rows.querySelectorAll("input")].map(
    (input) => `${input.parentElement?.title}:${input.value || 1}`,
  );
}

/** @param {string[]} entries */
function write(entries) {
  rows.replaceChildren();
  return entries.flatMap((entry) => {
    const [, path, weight = "1"] = entry.match(/^(.*?)(?::(-?[\d.]+(?::-?[\d.]+)?))?$/) ?? [];
    const found = findEntry(studio.loras, path);
    if (found) addRow(found.name, weight);
    return found ? [] : [lastPart(path)];
  });
}

export function startLoras() {
  addPart("loras", { element: field, read, write });
  watchStudio(() => {
    offer(picker, choicesOf(studio.loras), "Add a LoRA…");
    field.hidden = studio.loras.length + rows.children.length === 0;
  });
  picker.onchange = () => {
    if (picker.value) addRow(picker.value, "1");
    picker.value = "";
    changed();
  };
}
