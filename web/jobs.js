// Submitting jobs, and the queue as the server reports it.
import { get, post } from "./api.js";
import { byId, progressRow } from "./dom.js";
import { complain, form } from "./form.js";
import { modelDefaults } from "./hints.js";
import { release, showAgain, showNotices, showPreview, showResult } from "./stage.js";
import { refreshStudio } from "./studio.js";
import { readJob } from "./workspace.js";

/** @typedef {import("./api.js").Job} Job */

/** @type {Record<string, string>} */
const PHASES = {
  download: "Downloading",
  prepare: "Preparing",
  load: "Loading the model",
  encode: "Reading the prompt",
  decode: "Finishing",
};

/** @type {Map<string, ReturnType<typeof addRow>>} the jobs that are under way */
const rows = new Map();

/** @param {Job} job */
function statusOf({ state, progress: { phase, done, total, seconds_left: left } }) {
  if (state === "queued") return "Waiting";
  if (phase === "download" && total) return `Downloading, ${Math.floor((100 * done) / total)} %`;
  const text = PHASES[phase] ?? `Step ${done} of ${total}`;
  if (left < 1) return text;
  return `${text} · ${left < 90 ? `${Math.round(left)} s` : `${Math.round(left / 60)} min`} left`;
}

/** @param {Job} job */
function addRow({ id, settings }) {
  const stop = () => post(`api/jobs/${id}/cancel`).catch(complain);
  const row = progressRow(String(settings.prompt ?? "Upscale"), "Stop this job", stop);
  byId("queue", HTMLElement).append(row.element);
  return { ...row, pictures: 0, preview: 0 };
}

/** @param {Job} job */
function onJob(job) {
  const isActive = job.state === "queued" || job.state === "running";
  if (isActive && job.saves && !rows.has(job.id)) rows.set(job.id, addRow(job));
  const row = rows.get(job.id);
  if (!row) return; // it is a live one, or ended before this page was opened

  const fresh = job.pictures.slice(row.pictures);
  fresh.forEach((picture) => showResult(picture));
  row.pictures = job.pictures.length;
  if (isActive) {
    if (job.preview > row.preview && fresh.length === 0) {
      showPreview(`api/jobs/${job.id}/preview?n=${job.preview}`);
    }
    row.preview = job.preview;
    row.update(statusOf(job), job.progress.fraction);
    return;
  }

  row.element.remove();
  rows.delete(job.id);
  if (job.error) complain(job.error.message);
  const last = job.pictures.at(-1);
  if (job.state !== "done" || !last) return showAgain();
  showNotices(job.notices);
  if (!modelDefaults().width) refreshStudio().catch(complain); // its model can be asked now
  showResult(last, `${job.seconds.toFixed(job.seconds < 1 ? 2 : 1)} s`);
}

async function submit() {
  complain("");
  /** @type {Job} */
  const job = await post("api/jobs", await readJob());
  release();
  byId("result-pane", HTMLElement).scrollIntoView({ block: "nearest" }); // on a phone
  // The stream may have told of a quick job's end already, or may never have seen it under way.
  if (!rows.has(job.id)) {
    rows.set(job.id, addRow(job));
    const now = await get(`api/jobs/${job.id}`);
    if (rows.has(job.id)) onJob(now);
  }
}

/** @param {(isConnected: boolean) => void} onConnection */
export function startJobs(onConnection) {
  form.onsubmit = (event) => {
    event.preventDefault();
    submit().catch(complain);
  };
  addEventListener("keydown", (event) => {
    const isAsked = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (!isAsked || byId("workspace", HTMLElement).hidden) return;
    event.preventDefault();
    form.requestSubmit();
  });

  const events = new EventSource("api/events");
  events.onmessage = ({ data }) => onJob(JSON.parse(data));
  events.onopen = () => onConnection(true);
  events.onerror = () => {
    // The stream begins with every job when it opens again.
    rows.forEach(({ element }) => element.remove());
    rows.clear();
    onConnection(false);
  };
}
