// Edit's source picture, with its mask or its margins.
import { upload, urlOf } from "./api.js";
import { exportMask, hasStrokes, resetMask } from "./brush.js";
import { byId, fit, iconButton, make } from "./dom.js";
import { addPart, changed, complain, control, mode, watchForm } from "./form.js";
import { fileOf } from "./studio.js";

const SIDES = ["left", "top", "right", "bottom"];

const easel = byId("easel", HTMLElement);
const source = byId("source", HTMLImageElement);
const margins = byId("margins", HTMLElement);
const marginFields = [...margins.querySelectorAll("input")];

/** The files that the easel shows. */
const shown = { source: "", mask: "" };

/** @param {string} file */
async function load(file) {
  const image = make("img", { src: urlOf("pictures", { file }) });
  await image.decode().catch(() => {
    throw new Error(`the picture ${file} is not in the output folder; choose another`);
  });
  return image;
}

function readMargins() {
  const sizes = marginFields.map(({ value }) => Number(value));
  return sizes.some(Boolean) ? sizes.join() : "";
}

/** @param {string[]} given "N" or "LEFT,TOP,RIGHT,BOTTOM", or nothing */
function writeMargins([text = ""]) {
  const sizes = text.split(",");
  marginFields.forEach((field, i) => (field.value = String(Number(sizes[i] ?? sizes[0]) || "")));
  return [];
}

function layOut() {
  const [left, top, right, bottom] = marginFields.map(({ value }) =>
    mode === "outpaint" ? Math.max(Number(value), 0) : 0
  );
  const { naturalWidth, naturalHeight } = source;
  const whole = [left + naturalWidth + right, top + naturalHeight + bottom];
  fit(easel, whole[0], whole[1]);
  source.style.left = `${(100 * left) / whole[0]}%`;
  source.style.top = `${(100 * top) / whole[1]}%`;
  source.style.width = `${(100 * naturalWidth) / whole[0]}%`;
  byId("source-size", HTMLElement).textContent = whole.join(" × ");
}

/** @param {boolean} isThere */
function showEasel(isThere) {
  easel.hidden = !isThere;
  byId("choose", HTMLElement).hidden = isThere;
  byId("source-bar", HTMLElement).classList.toggle("unseen", !isThere);
}

async function refresh() {
  if (mode === "generate") return; // strokes wait for the way back
  const [file, mask] = ["init_image", "mask"].map((key) => fileOf(control(key).value));
  if (file !== shown.source || mask !== shown.mask) {
    Object.assign(shown, { source: file, mask });
    showEasel(false);
    resetMask(1, 1, null);
    if (!file) return;
    const [picture, ground] = await Promise.all([load(file), mask ? load(mask) : null]);
    if (file !== shown.source || mask !== shown.mask) return;
    source.src = picture.src;
    resetMask(picture.naturalWidth, picture.naturalHeight, ground);
    showEasel(true);
  }
  layOut();
}

/** Makes what was painted the form's mask. Its strokes can still be undone. */
export async function keepMask() {
  const picture = hasStrokes() || shown.mask ? await exportMask() : null;
  if (picture) control("mask").value = shown.mask = await upload(picture);
  changed();
}

/** @param {number} i the side */
function extend(i) {
  const side = i % 2 ? source.naturalHeight : source.naturalWidth;
  const field = marginFields[i];
  field.value = String(Number(field.value) + 32 * Math.max(Math.round(side / 128), 1));
  changed();
}

export function startEasel() {
  addPart("outpaint", { element: margins, read: readMargins, write: writeMargins });
  byId("extenders", HTMLElement).append(
    ...SIDES.map((side, i) => iconButton("plus", `Extend the ${side}`, () => extend(i))),
  );
  source.onload = layOut;
  showEasel(false);
  watchForm(() => refresh().catch(complain));
}
