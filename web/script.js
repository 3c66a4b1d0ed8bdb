// The form's fields for a pipeline script's options, which are read from its source.
import { get } from "./api.js";
import { byId, labelOf, make } from "./dom.js";
import { addPart, changed, complain, control, mode, watchForm } from "./form.js";

/** `option("name")` or `option("name", usual)`, and the comment on its line. */
const OPTION = /\boption\(\s*["']([^"'=]+)["']\s*(?:,\s*["']?([^"')]*)["']?)?\)(?:[ \t]*--(.*))?/g;

const fields = byId("script-options", HTMLElement);
const about = byId("script-about", HTMLElement);

/** The script that the fields belong to, and whether its source has been asked for. */
let owner = { name: "", isAsked: false };

function inputs() {
  return [...fields.querySelectorAll("input")];
}

/** @param {string} option */
function inputFor(option) {
  const known = inputs().find(({ dataset }) => dataset.option === option);
  if (known) return known;
  const input = make("input", { autocomplete: "off" });
  input.dataset.option = option;
  fields.append(make("label", {}, labelOf(option), input));
  return input;
}

function read() {
  return inputs().filter(({ value }) => value).map((i) => `${i.dataset.option}=${i.value}`);
}

/** @param {string[]} lines */
function write(lines) {
  owner = { name: control("script").value, isAsked: false };
  fields.replaceChildren();
  about.textContent = "";
  for (const [option, ...value] of lines.map((line) => line.split("="))) {
    inputFor(option).value = value.join("=");
  }
  return [];
}

async function describe() {
  if (owner.name !== control("script").value) write([]);
  const own = owner;
  if (mode !== "script" || !own.name || own.isAsked) return;
  own.isAsked = true;
  /** @type {{text: string}} */
  const { text } = await get("api/library/scripts", { name: own.name });
  if (own !== owner) return;
  about.textContent = text.match(/^(--[ \t]*\S.*\n)*/)?.[0].replace(/^--/gm, "").trim() ?? "";
  for (const [, option, usual, comment = ""] of text.matchAll(OPTION)) {
    const input = Object.assign(inputFor(option), { placeholder: usual ?? "", title: comment });
    input.parentElement?.classList.toggle("wide", usual === undefined);
    input.required = usual === undefined;
  }
  changed();
}

export function startScript() {
  addPart("script_options", { element: fields, read, write });
  watchForm(() => describe().catch(complain));
}
