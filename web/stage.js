// The picture that Generate and Edit show, and the strip of recent ones.
import { getGallery, urlOf } from "./api.js";
import { byId, fit, make } from "./dom.js";
import { openViewer, tile } from "./viewer.js";
import { toolButtons, watchSource } from "./workspace.js";

/** @typedef {import("./api.js").Picture} Picture */

const MOST_RECENT = 40;

const image = byId("stage-picture", HTMLImageElement);
const opener = byId("stage-open", HTMLButtonElement);
const actions = byId("stage-actions", HTMLElement);
const strip = byId("strip", HTMLElement);

/** @type {Picture[]} newest first, as in the strip */
const recent = [];
/** @type {Picture | null} a preview may lie over it */
let shown = null;
/** The user has picked a picture from the strip, so jobs leave the stage alone. */
let isHeld = false;

/** @param {string} src "" for nothing */
function display(src) {
  opener.hidden = !src;
  byId("stage-empty", HTMLElement).hidden = Boolean(src);
  if (src && image.getAttribute("src") !== src) image.src = src;
}

/**
 * @param {Picture | null} picture
 * @param {string} [remark]
 */
function show(picture, remark) {
  const { prompt, seed } = picture?.settings ?? {};
  shown = picture;
  display(picture ? urlOf("pictures", picture) : "");
  image.alt = String(prompt ?? "");
  opener.disabled = false;
  actions.classList.toggle("unseen", !picture);
  // Its record's size is that before a hires fix, or margins.
  const caption = () => {
    const size = picture && image.complete && `${image.naturalWidth} × ${image.naturalHeight}`;
    const parts = [size, seed && `seed ${seed}`, remark];
    byId("stage-caption", HTMLElement).textContent = parts.filter(Boolean).join(" · ");
  };
  image.onload = caption;
  if (!picture || image.complete) caption();
  recent.forEach((other, i) => (strip.children[i].ariaPressed = String(other === picture)));
}

/** @param {string} src of a picture in the making, which is skipped while the last one loads */
export function showPreview(src) {
  if (isHeld || !image.complete) return;
  image.onload = null;
  image.alt = byId("stage-caption", HTMLElement).textContent = "Preview";
  opener.disabled = true;
  actions.classList.add("unseen");
  display(src);
}

/**
 * @param {Picture} picture that a job has made
 * @param {string} [remark]
 */
export function showResult(picture, remark) {
  const kept = picture.file ? addRecent(picture) : picture;
  if (!isHeld) show(kept, remark);
}

/** Lets jobs show their pictures again, since the user has asked for one. */
export function release() {
  isHeld = false;
}

/** Takes a preview away. */
export function showAgain() {
  if (opener.disabled) show(shown);
}

/** @param {string[]} notices */
export function showNotices(notices) {
  byId("notices", HTMLElement).replaceChildren(...notices.map((text) => make("li", {}, text)));
}

/**
 * @param {Picture} picture
 * @returns {Picture} as the strip holds it
 */
function addRecent(picture) {
  const known = recent.find(({ file }) => file === picture.file);
  if (known) return known;
  recent.unshift(picture);
  strip.prepend(tile(picture, () => {
    isHeld = true;
    show(picture);
  }));
  if (recent.length > MOST_RECENT) {
    recent.pop();
    strip.lastChild?.remove();
  }
  return picture;
}

export async function startStage() {
  image.addEventListener("load", () => fit(opener, image.naturalWidth, image.naturalHeight));
  image.onerror = showAgain; // a preview goes with its job, or with the server
  opener.onclick = () => shown && openViewer(recent.includes(shown) ? recent : [shown], shown);
  actions.append(...toolButtons(() => /** @type {Picture} */ (shown)));
  watchSource(() => {
    show(null);
    showNotices([]);
  });
  show(null);
  const { pictures } = await getGallery("", "");
  pictures.slice(0, 16).reverse().forEach(addRecent);
  show(recent[0] ?? null);
}
