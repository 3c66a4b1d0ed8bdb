// Starts the views, and moves between them.
import { startBrush } from "./brush.js";
import { refreshChat, startChat } from "./chat.js";
import { startControls } from "./controls.js";
import { byId, icon, recall, remember, report } from "./dom.js";
import { startEasel } from "./easel.js";
import { startForm } from "./form.js";
import { refreshGallery, startGallery } from "./gallery.js";
import { startHints } from "./hints.js";
import { startJobs } from "./jobs.js";
import { startLive } from "./live.js";
import { startLoras } from "./loras.js";
import { forgetLog, refreshModels, startModels } from "./models.js";
import { startPresets } from "./presets.js";
import { startScript } from "./script.js";
import { startStage } from "./stage.js";
import { refreshStudio, studio, watchStudio } from "./studio.js";
import { startViewer } from "./viewer.js";
import { showWorkspace, startWorkspace } from "./workspace.js";

/** @type {Record<string, {id: string, onShow: () => void}>} */
const VIEWS = {
  "#generate": { id: "workspace", onShow: () => showWorkspace("generate") },
  "#edit": { id: "workspace", onShow: () => showWorkspace("edit") },
  "#gallery": { id: "gallery-view", onShow: refreshGallery },
  "#chat": { id: "chat-view", onShow: refreshChat },
  "#models": { id: "models-view", onShow: refreshModels },
};

const status = byId("status", HTMLElement);

function showView() {
  const hash = location.hash in VIEWS ? location.hash : "#generate";
  const view = byId(VIEWS[hash].id, HTMLElement);
  for (const main of document.querySelectorAll("main")) main.hidden = main !== view;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === hash ? "page" : "false";
  }
  VIEWS[hash].onShow();
  view.scrollTop = 0;
  // On a phone, focus would raise the keyboard over the view.
  const first = view.querySelector("[name=prompt], #search, #say");
  if (first instanceof HTMLElement && matchMedia("(pointer: fine)").matches) {
    first.focus({ preventScroll: true });
  }
}

// The system's choice holds until the user makes another.
function startTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const { classList } = document.documentElement;
  system.onchange = () => classList.toggle("dark", recall("dark", system.matches));
  classList.toggle("dark", recall("dark", system.matches));
  byId("theme", HTMLElement).onclick = () => {
    const isDark = classList.toggle("dark");
    remember("dark", isDark === system.matches ? null : isDark);
  };
}

function addIcons() {
  for (const element of document.querySelectorAll("[data-icon]")) {
    element.prepend(icon(element.getAttribute("data-icon") ?? ""));
    if (element.ariaLabel) element.setAttribute("title", element.ariaLabel);
  }
}

/** @param {unknown} error */
function showTrouble(error) {
  report(status, error);
}

function showDevices() {
  const others = studio.devices.length - 1;
  report(
    status,
    `${studio.device}${others > 0 ? ` and ${others} more` : ""} · ${studio.precision}`,
  );
}

/** @param {boolean} isConnected */
function onConnection(isConnected) {
  if (isConnected) return refreshStudio().catch(showTrouble);
  forgetLog();
  return showTrouble(new Error("reconnecting…"));
}

async function start() {
  await refreshStudio();
  watchStudio(showDevices);
  // The form's parts, the form, and then what reads it.
  [startLoras, startControls, startEasel, startScript, startForm].forEach((step) => step());
  [startHints, startBrush, startLive, startWorkspace].forEach((step) => step());
  [startViewer, startGallery, startChat, startPresets, startModels].forEach((step) => step());
  showView();
  addEventListener("hashchange", showView);
  addEventListener("focus", () => refreshStudio().catch(showTrouble)); // models may have been added
  startJobs(onConnection);
  await startStage();
}

startTheme();
addIcons();
start().catch(showTrouble);
