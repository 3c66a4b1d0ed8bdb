// The server's API. Paths are relative, so the page also works below a proxy's prefix.

/**
 * @typedef {Record<string, string | number | boolean | string[] | undefined>} Settings
 * @typedef {{file: string | null, url?: string, settings: Settings, modified?: number}} Picture
 * @typedef {{name: string, path: string, bytes?: number}} Entry
 * @typedef {{name: string, text: string, built_in: boolean, notices: string[],
 *            settings?: Settings, error?: {message: string}}} Preset
 *
 * @typedef {object} Device
 * @property {string} uri
 * @property {string} name
 * @property {string} state
 * @property {string} precision
 * @property {number} memory_bytes
 * @property {{path: string, kind: string}[]} models
 *
 * @typedef {object} Schema
 * @property {string | string[]} type
 * @property {string} description
 * @property {number} [minimum]
 * @property {number} [maximum]
 * @property {string[]} [enum]
 *
 * @typedef {object} Studio
 * @property {string} device
 * @property {string} precision
 * @property {string} output
 * @property {Record<string, Schema>} settings
 * @property {string[]} schedulers
 * @property {Entry[]} models
 * @property {Entry[]} vaes
 * @property {Entry[]} loras
 * @property {Entry[]} upscalers
 * @property {Entry[]} controlnets
 * @property {Entry[]} scripts
 * @property {Entry[]} chat_models
 * @property {Device[]} devices
 *
 * @typedef {object} Job
 * @property {string} id
 * @property {"queued" | "running" | "done" | "cancelled" | "failed"} state
 * @property {Settings} settings
 * @property {{phase: string, done: number, total: number, fraction: number,
 *             seconds_left: number}} progress
 * @property {boolean} saves
 * @property {number} preview counts its previews
 * @property {Picture[]} pictures
 * @property {string[]} notices
 * @property {number} seconds
 * @property {{message: string}} [error]
 */

/**
 * A refusal is thrown, with the server's own message, and its status as the cause.
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function request(path, options) {
  const response = await fetch(path, options).catch((error) => {
    if (options?.signal?.aborted) throw error;
    throw new Error("the server does not answer; is it still running?");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  const message = answer?.error?.message ?? `the server answered ${response.status}`;
  throw new Error(message, { cause: response.status });
}

/**
 * @param {string} path
 * @param {Record<string, string>} [query]
 */
export async function get(path, query) {
  return (await request(query ? `${path}?${new URLSearchParams(query)}` : path)).json();
}

/**
 * @param {string} path
 * @param {object} [body] sent as JSON, unless it is a Blob
 */
export async function post(path, body = {}) {
  const data = body instanceof Blob ? body : JSON.stringify(body);
  return (await request(path, { method: "POST", body: data })).json();
}

/**
 * @param {string} q
 * @param {string} after
 * @returns {Promise<{pictures: Picture[], next: string | null}>}
 */
export function getGallery(q, after) {
  return get("api/gallery", { q, after });
}

/**
 * @param {"pictures" | "thumbnails"} kind
 * @param {Pick<Picture, "file" | "url">} picture
 */
export function urlOf(kind, { file, url = "" }) {
  return file ? `api/${kind}/${file.split("/").map(encodeURIComponent).join("/")}` : url;
}

/**
 * @param {Blob} picture
 * @returns {Promise<string>} its name in a job's settings
 */
export async function upload(picture) {
  return (await post("api/inputs", picture)).file;
}

/**
 * Visits the JSON of each server-sent event.
 * @param {Response} response
 * @param {(event: any) => void} visit
 */
export async function readEvents(response, visit) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; reader;) {
    const { value } = await reader.read();
    if (value === undefined) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data: {")) visit(JSON.parse(line.slice(6)));
  }
}
