// The Models view: the library, downloads, devices and the log.
import { get, post } from "./api.js";
import { byId, make, progressRow, report, sizeText } from "./dom.js";
import { refreshPresets } from "./presets.js";
import { refreshStudio, studio, titleOf, watchStudio } from "./studio.js";

/**
 * @typedef {import("./api.js").Entry} Entry
 * @typedef {{id: string, state: string, done: number, total: number, error?: {message: string}}}
 *   Download
 */

const POLL_MILLISECONDS = 700;
const MOST_LINES = 500;

/** Each kind's heading, and a folder where it is found. */
const KINDS = {
  models: ["Picture models", "checkpoints"],
  chat_models: ["Chat models", "llm"],
  loras: ["LoRAs", "loras"],
  controlnets: ["ControlNets", "controlnet"],
  upscalers: ["Upscalers", "upscale_models"],
  vaes: ["VAEs", "vae"],
  scripts: ["Scripts", "scripts"],
  embeddings: ["Embeddings", "embeddings"],
};

const view = byId("models-view", HTMLElement);
const outcome = byId("download-outcome", HTMLElement);
const log = byId("log", HTMLElement);
const rebuild = byId("rebuild", HTMLButtonElement);

/** @type {ReturnType<typeof progressRow> | null} */
let downloadRow = null;
let lastLine = 0;
let listed = ""; // the library as it is shown

/** @param {unknown} error */
function complain(error) {
  report(byId("models-error", HTMLElement), error);
}

/**
 * @param {string} kind
 * @param {Entry} entry
 */
async function describe(kind, { name, path }) {
  const about = await get(`api/library/${kind}`, { name });
  if (kind === "scripts") return about.text;
  const components = Object.values(about.components ?? {});
  const count = about.parameters ?? components.reduce((sum, c) => sum + (c.parameters ?? 0), 0);
  const size = count && `${(count / 1e6).toLocaleString("en", { maximumFractionDigits: 1 })} M`;
  const facts = [about.family, about.format, about.type, size && `${size} parameters`];
  return [facts.filter(Boolean).join(" · "), about.problem, path !== name && path].filter(Boolean)
    .join("\n");
}

/**
 * @param {string} kind
 * @param {Entry} entry
 */
function entryRow(kind, entry) {
  const { name, path, bytes } = entry;
  const size = bytes === undefined ? path ? "built in" : "downloads when used" : sizeText(bytes);
  const line = [
    make("span", { className: "line grow" }, name),
    make("span", { className: "muted" }, size),
  ];
  if (bytes === undefined) return make("div", { className: "row entry" }, ...line);
  const about = make("p", {});
  const row = make("details", {}, make("summary", { className: "row entry" }, ...line), about);
  const show = (/** @type {unknown} */ answer) => report(about, answer);
  row.ontoggle = () => row.open && describe(kind, entry).then(show, show);
  return row;
}

async function showLibrary() {
  const library = await get("api/library");
  if (listed === JSON.stringify(library)) return;
  listed = JSON.stringify(library);
  byId("library-folder", HTMLElement).textContent = library.folder;
  byId("library", HTMLElement).replaceChildren(
    ...Object.entries(KINDS).map(([kind, [heading, folder]]) => {
      const rows = library[kind].map((/** @type {Entry} */ entry) => entryRow(kind, entry));
      const none = make("p", { className: "muted entry" }, `None. They go in ${folder}/.`);
      return make("div", {}, make("h3", {}, heading), ...(rows.length ? rows : [none]));
    }),
  );
}

/** @param {{path: string, kind: string}} model */
function loadedRow({ path, kind }) {
  const usual = `The default ${kind.replace("_", " ")}`;
  const title = path.startsWith("/") ? titleOf(path) : path || usual;
  const unload = make("button", { ariaLabel: `Unload ${title}` }, "Unload");
  unload.onclick = () => {
    unload.disabled = true;
    post("api/unload", { model: path }).then(refreshStudio).catch(complain);
  };
  return make("div", { className: "row" }, make("span", { className: "line grow" }, title), unload);
}

/** @param {import("./api.js").Device} device */
function deviceRow({ name, uri, state, precision, memory_bytes: bytes, models }) {
  const facts = [uri, precision, bytes ? `${sizeText(bytes)} in use` : ""];
  const title = make("b", { className: "grow" }, name);
  return make(
    "li",
    { className: "stack" },
    make("div", { className: "row" }, title, make("span", { className: `badge ${state}` }, state)),
    make("p", { className: "muted" }, facts.filter(Boolean).join(" · ")),
    ...(models.length ? models.map(loadedRow) : [make("p", {}, "No model is loaded.")]),
  );
}

/** @param {Download} download */
function showDownload({ id, state, done, total, error }) {
  if (state === "running") {
    const stop = () => post("api/download/cancel").catch((fault) => report(outcome, fault));
    downloadRow ??= progressRow(id, "Stop this download", stop);
    if (!downloadRow.element.isConnected) {
      byId("downloading", HTMLElement).append(downloadRow.element);
      report(outcome, "");
    }
    const status = total ? `${sizeText(done)} of ${sizeText(total)}` : "Asking the hub";
    downloadRow.update(status, total ? done / total : 0);
  } else if (downloadRow) {
    downloadRow.element.remove();
    downloadRow = null;
    const text = state === "done"
      ? `Downloaded ${id}.`
      : "Stopped. The next try goes on from here.";
    report(outcome, error ? new Error(error.message) : text);
  }
}

/** @returns {Promise<boolean>} whether anything has happened */
async function showLog() {
  /** @type {{lines: {number: number, time: number, text: string}[]}} */
  const { lines } = await get("api/log", { after: String(lastLine) });
  const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
  for (const { number, time, text } of lines.filter(({ number }) => number > lastLine)) {
    const clock = new Date(time * 1000).toLocaleTimeString(undefined, { hour12: false });
    log.append(make("li", {}, make("time", {}, clock), make("span", {}, text)));
    lastLine = number;
  }
  while (log.children.length > MOST_LINES) log.firstChild?.remove();
  if (follows) log.scrollTop = log.scrollHeight;
  return lines.length > 0;
}

/** @param {{reading: boolean}} index */
function showIndex({ reading }) {
  rebuild.disabled = reading;
  rebuild.textContent = reading ? "Reading the pictures…" : "Rebuild its index";
}

async function poll() {
  if (!view.hidden && !document.hidden) {
    await Promise.all([
      get("api/download").then(showDownload),
      get("api/gallery/index").then(showIndex),
      showLog().then((isNews) => isNews ? refreshStudio() : undefined),
    ]).catch(() => {}); // the header says when the server is away
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

export function refreshModels() {
  refreshPresets();
  Promise.all([refreshStudio(), showLog()]).catch(complain);
}

/** A server that has started again counts its lines anew. */
export function forgetLog() {
  lastLine = 0;
  log.replaceChildren();
}

export function startModels() {
  byId("download-form", HTMLFormElement).onsubmit = (event) => {
    event.preventDefault();
    const id = byId("hub-id", HTMLInputElement).value.trim();
    post("api/download", { id }).then(
      (download) => showDownload({ ...download, state: "running" }), // so that its end is told
      (error) => report(outcome, error),
    );
  };
  rebuild.onclick = () => post("api/gallery/index").then(showIndex, complain);
  watchStudio(() => {
    if (view.hidden) return;
    byId("gallery-folder", HTMLElement).textContent = studio.output;
    const rows = studio.devices.map(deviceRow);
    const none = make("li", { className: "muted" }, "No worker has joined yet.");
    byId("devices", HTMLElement).replaceChildren(...(rows.length ? rows : [none]));
    showLibrary().then(() => complain(""), complain);
  });
  poll();
}
