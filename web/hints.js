// What the form says around its fields: the model's defaults, sizes to pick, and the prompt's tokens.
import { get, post } from "./api.js";
import { byId, debounced, make } from "./dom.js";
import { changed, control, mode, watchForm } from "./form.js";
import { watchStudio } from "./studio.js";

/** @typedef {import("./api.js").Settings} Settings */

const SHAPES = [[1, 1], [4, 3], [3, 4], [16, 9], [9, 16]];
const TOKENS_A_CHUNK = 75;

const shapes = byId("shapes", HTMLElement);
const slider = byId("strength-slider", HTMLInputElement);

/** @type {Map<string, Settings>} by model; empty until the server has answered */
const defaults = new Map();

export function modelDefaults() {
  const model = control("model").value;
  if (!defaults.has(model)) {
    defaults.set(model, {});
    get("api/defaults", { model }).then((answer) => {
      defaults.set(model, answer);
      changed();
    }, () => {}); // a job with that model will say what is wrong
  }
  return defaults.get(model) ?? {};
}

/**
 * That shape, with about as many pixels as the model likes.
 * @param {number[]} shape
 */
function sizeOf([across, down]) {
  const side = Number(modelDefaults().width ?? 512);
  const unit = side >= 512 ? 64 : 32;
  const stretch = Math.sqrt(across / down);
  return [side * stretch, side / stretch].map((size) => String(Math.round(size / unit) * unit));
}

function showDefaults() {
  /** @type {Settings} */
  const usual = {
    ...modelDefaults(),
    ...(mode !== "generate" && { width: "Auto", height: "Auto" }),
    strength: mode === "inpaint" || mode === "outpaint" ? 1 : 0.8,
  };
  for (const key of ["width", "height", "steps", "guidance_scale", "strength"]) {
    control(key).setAttribute("placeholder", String(usual[key] ?? "Auto"));
  }
  slider.value = control("strength").value || String(usual.strength);

  const size = ["width", "height"].map((key) => control(key).value || usual[key]).join();
  shapes.querySelectorAll("button").forEach((button, i) => {
    button.ariaPressed = String(sizeOf(SHAPES[i]).join() === size);
    button.title = sizeOf(SHAPES[i]).join(" × ");
  });
}

async function countTokens() {
  const prompt = control("prompt").value;
  const count = prompt && (await post("api/tokens", { prompt }).catch(() => null));
  if (prompt !== control("prompt").value) return;
  byId("tokens", HTMLElement).textContent = count
    ? `${count.tokens} / ${TOKENS_A_CHUNK * count.chunks} tokens`
    : "";
}

/** @param {number[]} shape */
function shapeButton(shape) {
  const outline = make("i", {});
  const unit = 11 / Math.sqrt(shape[0] * shape[1]);
  [outline.style.width, outline.style.height] = shape.map((side) => `${side * unit}px`);
  const onclick = () => {
    [control("width").value, control("height").value] = sizeOf(shape);
    changed();
  };
  return make("button", { type: "button", onclick }, outline, shape.join(":"));
}

export function startHints() {
  shapes.append(...SHAPES.map(shapeButton));
  slider.oninput = () => (control("strength").value = slider.value);
  watchForm(showDefaults);
  // A model that could not be asked may have been downloaded or mended since.
  watchStudio(() => {
    defaults.forEach((known, model) => known.width || defaults.delete(model));
    showDefaults();
  });

  const countSoon = debounced(150, countTokens);
  let counted = "";
  watchForm(() => {
    if (counted !== control("prompt").value) countSoon();
    counted = control("prompt").value;
  });
}
