// The dialog that shows one picture with its settings, and the tiles that open it.
import { urlOf } from "./api.js";
import { byId, fit, labelOf, make } from "./dom.js";
import { toolButtons, useSettings } from "./workspace.js";

/** @typedef {import("./api.js").Picture} Picture */

const SWIPE = 50; // pixels

const viewer = byId("viewer", HTMLDialogElement);
const image = byId("viewer-picture", HTMLImageElement);
const previous = byId("previous", HTMLButtonElement);
const next = byId("next", HTMLButtonElement);

/** @type {Picture} */
let shown;

/**
 * @param {Picture} picture
 * @param {() => void} onclick
 */
export function tile(picture, onclick) {
  const alt = String(picture.settings.prompt || picture.file);
  const small = make("img", { loading: "lazy", alt, src: urlOf("thumbnails", picture) });
  return make("button", { className: "bare tile", title: alt, onclick }, small);
}

/** @param {Picture} picture */
function showSettings({ settings: { prompt = "", ...rest }, file }) {
  byId("viewer-prompt", HTMLElement).textContent = String(prompt);
  byId("viewer-settings", HTMLElement).replaceChildren(
    ...Object.entries({ ...rest, file: file ?? "not saved" }).flatMap(([key, value]) => {
      const text = [value].flat().join("\n");
      const short = key.endsWith("prompt") ? text : text.replace(/(^|:)\/[^:\n]*\//gm, "$1");
      return [make("dt", {}, labelOf(key)), make("dd", { title: text }, short)];
    }),
  );
}

/**
 * @param {Picture[]} pictures those that the arrows move through
 * @param {Picture} picture
 * @param {() => Promise<void>} [loadMore] lengthens the list
 */
export function openViewer(pictures, picture, loadMore) {
  shown = picture;
  image.src = byId("download", HTMLAnchorElement).href = urlOf("pictures", picture);
  image.alt = String(picture.settings.prompt ?? "");
  showSettings(picture);
  byId("reuse", HTMLButtonElement).disabled = Object.keys(picture.settings).length === 0;
  const link = () =>
    [previous, next].forEach((button, side) => {
      const neighbour = pictures[pictures.indexOf(shown) + (side ? 1 : -1)];
      button.disabled = !neighbour;
      button.onclick = () => openViewer(pictures, neighbour, loadMore);
    });
  link();
  if (next.disabled) loadMore?.().then(link);
  if (!viewer.open) viewer.showModal();
}

/** Closes the viewer, for a button that leads elsewhere. */
function leave() {
  viewer.close();
  return shown;
}

export function startViewer() {
  image.onload = () => fit(image, image.naturalWidth, image.naturalHeight);
  byId("viewer-actions", HTMLElement).append(...toolButtons(leave));
  byId("reuse", HTMLElement).onclick = () => useSettings(leave().settings);
  byId("close", HTMLElement).onclick = leave;
  viewer.onclick = ({ target }) => target === viewer && viewer.close();
  addEventListener("keydown", ({ key }) => {
    if (viewer.open && key === "ArrowLeft") previous.click();
    if (viewer.open && key === "ArrowRight") next.click();
  });

  const frame = byId("viewer-frame", HTMLElement);
  frame.onpointerdown = (down) => {
    frame.onpointerup = ({ pointerType, clientX }) => {
      const way = clientX - down.clientX;
      if (pointerType === "touch" && Math.abs(way) > SWIPE) (way > 0 ? previous : next).click();
    };
  };
}
