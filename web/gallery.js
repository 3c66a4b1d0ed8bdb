// The Gallery view: the output folder by day, read a page at a time.
import { getGallery } from "./api.js";
import { byId, debounced, make, messageOf } from "./dom.js";
import { openViewer, tile } from "./viewer.js";

/** @typedef {import("./api.js").Picture} Picture */

const view = byId("gallery-view", HTMLElement);
const search = byId("search", HTMLInputElement);
const days = byId("days", HTMLElement);
const end = byId("gallery-end", HTMLElement);

/**
 * One search. An answer that comes for an earlier one is dropped.
 * @type {{words: string, pictures: Picture[], after: string | null, isBusy: boolean}}
 */
let listing = { words: "", pictures: [], after: null, isBusy: false };

/**
 * By its folder's name, which survives copying, or else by the file's time.
 * @param {Picture} picture
 */
function dayOf({ file, modified = 0 }) {
  const [, year, month, day] = file?.match(/(?:^|\/)(\d{4})-?(\d\d)-?(\d\d)\//) ?? [];
  const date = year ? new Date(+year, +month - 1, +day) : new Date(modified * 1000);
  if (date.toDateString() === new Date().toDateString()) return "Today";
  return date.toLocaleDateString(undefined, { dateStyle: "full" });
}

/** @param {Picture} picture */
function addPicture(picture) {
  const day = dayOf(picture);
  if (days.lastChild?.previousSibling?.textContent !== day) {
    days.append(make("h2", {}, day), make("div", { className: "tiles" }));
  }
  const open = () => openViewer(listing.pictures, picture, () => loadMore(true));
  days.lastElementChild?.append(tile(picture, open));
  listing.pictures.push(picture);
}

/** Reads pages until the view is full, or one more for the viewer. */
async function loadMore(isWanted = false) {
  const own = listing;
  const isNearEnd = !view.hidden && end.getBoundingClientRect().top < 2 * innerHeight;
  if (own.isBusy || own.after === null || !(isWanted || isNearEnd)) return;
  own.isBusy = true;
  try {
    const page = await getGallery(own.words, own.after);
    if (own !== listing) return;
    if (own.after === "") days.replaceChildren();
    page.pictures.forEach(addPicture);
    own.after = page.next;
    own.isBusy = false;
    const nothing = own.words ? "No picture matches." : "The pictures you make will be kept here.";
    end.textContent = page.next ? "Looking further…" : own.pictures.length ? "" : nothing;
    loadMore();
  } catch (error) {
    end.textContent = messageOf(error);
    own.isBusy = false;
  }
}

export function refreshGallery() {
  listing = { words: search.value.trim(), pictures: [], after: "", isBusy: false };
  loadMore(true);
}

export function startGallery() {
  search.oninput = debounced(150, refreshGallery);
  view.onscroll = () => loadMore();
}
