// Live mode: a picture is drawn after each change, and not saved. One is drawn at a time, so typing
// never piles jobs up, and the seed stays, so Generate saves the picture that is shown.
import { post, readEvents, request } from "./api.js";
import { byId } from "./dom.js";
import { changed, complain, control, form, mode, readSettings, watchForm } from "./form.js";
import { modelDefaults } from "./hints.js";
import { release, showResult } from "./stage.js";

const MOST_STEPS = 8;

const button = byId("live", HTMLButtonElement);

let isDrawing = false;
let drawn = ""; // the settings of the last picture
let lentSeed = ""; // in the seed's field only while the mode is on

function isOn() {
  return button.ariaPressed === "true";
}

/** @param {boolean} isWanted */
function turn(isWanted) {
  const seed = control("seed");
  button.ariaPressed = String(isWanted);
  drawn = "";
  if (isWanted && (!seed.value || seed.value.startsWith("-"))) {
    seed.value = lentSeed = String(Math.floor(Math.random() * 2 ** 32));
  } else if (!isWanted && seed.value === lentSeed) seed.value = lentSeed = "";
  changed();
}

/** @param {import("./api.js").Settings} settings */
async function draw(settings) {
  /** @type {import("./api.js").Job} */
  let job = await post("api/jobs?save=false", settings);
  await readEvents(await request(`api/jobs/${job.id}/events`), (news) => (job = news));
  complain(job.error?.message ?? "");
  if (job.pictures.length && isOn()) showResult(job.pictures[0], "live: Generate saves it");
}

async function follow() {
  if (mode !== "generate") return;
  const steps = control("steps").value || modelDefaults().steps;
  // The default model cannot be asked until a job has downloaded it.
  const isQuick = steps ? Number(steps) <= MOST_STEPS : /turbo/i.test(control("model").value);
  button.disabled = !isQuick && !isOn();
  button.title = isQuick
    ? "Redraw as you type"
    : `Redraws as you type, with a Turbo model or another of up to ${MOST_STEPS} steps`;

  const settings = { ...readSettings(), batch_count: 1, batch_size: 1, batch_position: "" };
  const wanted = JSON.stringify(settings);
  const isValid = !form.querySelector(":invalid");
  if (!isOn() || !isQuick || !isValid || isDrawing || wanted === drawn) return;
  [isDrawing, drawn] = [true, wanted];
  release();
  await draw(settings).catch(complain);
  isDrawing = false;
  follow();
}

export function startLive() {
  button.onclick = () => turn(!isOn());
  addEventListener("pagehide", () => isOn() && turn(false));
  watchForm(follow);
}
