// Building the page. Text only ever enters it as text nodes, never as markup.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${type.name} #${id}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {NoInfer<Partial<HTMLElementTagNameMap[K]>>} properties
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function make(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/** @param {string} name a symbol of icons.svg */
export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag)
  );
  svg.ariaHidden = "true";
  use.setAttribute("href", `icons.svg#${name}`);
  svg.append(use);
  return svg;
}

/**
 * @param {string} symbol
 * @param {string} name for screen readers, and as a tip
 * @param {() => void} onclick
 */
export function iconButton(symbol, name, onclick) {
  const properties = { className: "quiet", title: name, ariaLabel: name, onclick };
  return make("button", { type: "button", ...properties }, icon(symbol));
}

/**
 * A row for work that is under way.
 * @param {string} title
 * @param {string} stopName
 * @param {() => void} onStop
 */
export function progressRow(title, stopName, onStop) {
  const status = make("span", { className: "muted" });
  const bar = make("span", { className: "bar" });
  const stop = make("button", { className: "quiet", ariaLabel: stopName }, "Stop");
  stop.onclick = () => {
    stop.disabled = true;
    onStop();
  };
  const name = make("span", { className: "line grow" }, title);
  const element = make("li", { className: "progress" }, name, status, stop, bar);
  /**
   * @param {string} text
   * @param {number} fraction
   */
  const update = (text, fraction) => {
    status.textContent = text;
    bar.style.width = `${100 * fraction}%`;
  };
  return { element, update };
}

/**
 * Keeps what was chosen, if it is still on offer.
 * @param {HTMLSelectElement} select
 * @param {{name: string, value?: string}[]} entries
 * @param {string} [none] the text of a first, empty choice
 */
export function offer(select, entries, none) {
  const options = entries.map(({ name, value }) => new Option(name, value ?? name));
  if (none) options.unshift(new Option(none, ""));
  const isSame = options.every((option, i) => option.isEqualNode(select.options[i]));
  if (isSame && options.length === select.length) return; // or an open list would close
  const chosen = select.value;
  select.replaceChildren(...options);
  select.value = chosen;
  if (select.selectedIndex < 0) select.selectedIndex = 0;
}

/**
 * Makes an element of the class "fitted" as large as its frame allows.
 * @param {HTMLElement} element
 * @param {number} width
 * @param {number} height
 */
export function fit(element, width, height) {
  element.style.setProperty("--width", String(width));
  element.style.setProperty("--height", String(height));
}

/**
 * Runs a task once the calls have paused.
 * @param {number} milliseconds
 * @param {() => void} task
 */
export function debounced(milliseconds, task) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(task, milliseconds);
  };
}

/** @param {number} bytes */
export function sizeText(bytes) {
  if (bytes >= 1e9) return `${(bytes / 1e9).toFixed(1)} GB`;
  return bytes >= 1e6 ? `${Math.round(bytes / 1e6)} MB` : `${Math.ceil(bytes / 1e3)} kB`;
}

/**
 * Says how something went.
 * @param {HTMLElement} element
 * @param {unknown} outcome a text, or an error
 */
export function report(element, outcome) {
  element.className = outcome instanceof Error ? "error" : "muted";
  element.textContent = messageOf(outcome);
}

/** @param {unknown} error */
export function messageOf(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.replace(/^[a-z](?=[a-z]*,? )/, (letter) => letter.toUpperCase()); // not a file's name
}

/**
 * "clip_skip" is "Clip skip".
 * @param {string} key
 */
export function labelOf(key) {
  /** @type {Record<string, string>} */
  const labels = { vae: "VAE", ema: "EMA", loras: "LoRAs", scheduler: "Sampler" };
  return labels[key] ?? key.charAt(0).toUpperCase() + key.slice(1).replaceAll("_", " ");
}

/** @param {string} path */
export function lastPart(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}

/**
 * What this browser remembers. It may refuse to, and the page works on without.
 * @template T
 * @param {string} key
 * @param {T} otherwise
 * @returns {T}
 */
export function recall(key, otherwise) {
  try {
    return JSON.parse(localStorage.getItem(`lamna.1.${key}`) ?? "null") ?? otherwise;
  } catch {
    return otherwise;
  }
}

/**
 * @param {string} key
 * @param {unknown} value
 * @returns {boolean} whether it was kept
 */
export function remember(key, value) {
  try {
    localStorage.setItem(`lamna.1.${key}`, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
