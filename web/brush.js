// Painting a mask over the source picture, by pointer or by keyboard.
import { byId } from "./dom.js";

/**
 * @typedef {{x: number, y: number}} Point in the picture's pixels
 * @typedef {{width: number, erases: boolean, points: Point[]}} Stroke
 */

const INK = "#ff2d8a";
/** @type {Record<string, number[]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowUp: [0, -1], ArrowRight: [1, 0], ArrowDown: [0, 1] };

const canvas = byId("mask", HTMLCanvasElement);
const pen = penOf(canvas);
const ring = byId("ring", HTMLElement);
const size = byId("brush", HTMLInputElement);
const eraser = byId("eraser", HTMLButtonElement);

/** @type {ImageData | null} the mask that the strokes lie on */
let ground = null;
/** @type {Stroke[]} */
let strokes = [];
/** @type {Stroke[]} */
let undone = [];
/** @type {Point} */
let spot = { x: 0, y: 0 };

/** @param {HTMLCanvasElement} surface */
function penOf(surface) {
  return /** @type {CanvasRenderingContext2D} */ (surface.getContext("2d"));
}

function brushWidth() {
  return (size.valueAsNumber / 100) * Math.max(canvas.width, canvas.height);
}

/**
 * @param {Stroke} stroke
 * @param {Point[]} points some or all of its own
 */
function trace({ width, erases }, points) {
  Object.assign(pen, { strokeStyle: INK, lineWidth: width, lineCap: "round", lineJoin: "round" });
  pen.globalCompositeOperation = erases ? "destination-out" : "source-over";
  pen.beginPath();
  pen.moveTo(points[0].x - 0.01, points[0].y); // a line of no length draws nothing
  for (const { x, y } of points) pen.lineTo(x, y);
  pen.stroke();
}

function showHistory() {
  byId("undo", HTMLButtonElement).disabled = strokes.length === 0;
  byId("redo", HTMLButtonElement).disabled = undone.length === 0;
}

function redraw() {
  pen.clearRect(0, 0, canvas.width, canvas.height);
  if (ground) pen.putImageData(ground, 0, 0);
  for (const stroke of strokes) trace(stroke, stroke.points);
  showHistory();
}

/** @param {Stroke} stroke */
function begin(stroke = { width: brushWidth(), erases: isErasing(), points: [spot] }) {
  strokes.push(stroke);
  undone = [];
  trace(stroke, stroke.points);
  showHistory();
}

function extend() {
  const stroke = strokes[strokes.length - 1];
  stroke.points.push(spot);
  trace(stroke, stroke.points.slice(-2));
}

function isErasing() {
  return eraser.ariaPressed === "true";
}

/** @param {Point} point */
function moveTo(point) {
  spot = point;
  ring.hidden = false;
  ring.style.left = `${(100 * spot.x) / canvas.width}%`;
  ring.style.top = `${(100 * spot.y) / canvas.height}%`;
  ring.style.width = `${(100 * brushWidth()) / canvas.width}%`;
}

/** @param {PointerEvent} event */
function onPointer({ type, pointerId, button, isPrimary, offsetX, offsetY }) {
  const scale = canvas.width / canvas.clientWidth;
  if (!isPrimary) return;
  moveTo({ x: offsetX * scale, y: offsetY * scale });
  if (type === "pointerdown" && button === 0) {
    canvas.setPointerCapture(pointerId);
    begin();
  } else if (canvas.hasPointerCapture(pointerId) && strokes.length) extend();
}

/** @param {KeyboardEvent} event */
function onCanvasKey(event) {
  const [across, down] = ARROWS[event.key] ?? [0, 0];
  if (!across && !down && event.key !== " ") return;
  event.preventDefault();
  const step = brushWidth() / 2;
  const paints = event.shiftKey || event.key === " ";
  if (paints && !(event.repeat && strokes.length)) begin();
  moveTo({
    x: Math.min(Math.max(spot.x + across * step, 0), canvas.width),
    y: Math.min(Math.max(spot.y + down * step, 0), canvas.height),
  });
  if (paints) extend();
}

/**
 * Undoes or redoes.
 * @param {Stroke[]} from
 * @param {Stroke[]} to
 */
function shift(from, to) {
  to.push(...from.splice(-1));
  redraw();
}

/** @param {KeyboardEvent} event */
function onShortcut({ key, ctrlKey, metaKey, shiftKey, target }) {
  const isTyping = target instanceof Element && target.matches("textarea, input:not([type^=ra])");
  if (isTyping || !canvas.offsetParent) return;
  if (key.toLowerCase() === "z" && (ctrlKey || metaKey)) {
    shift(shiftKey ? undone : strokes, shiftKey ? strokes : undone);
  } else if (key === "[" || key === "]") {
    size.valueAsNumber += key === "[" ? -2 : 2;
    moveTo(spot);
  }
}

/**
 * Marks what the engine would: where the picture, over black, is at least half as bright as at its
 * brightest.
 * @param {HTMLImageElement} picture
 */
function inked(picture) {
  pen.drawImage(picture, 0, 0, canvas.width, canvas.height);
  const { data } = pen.getImageData(0, 0, canvas.width, canvas.height);
  const light = (/** @type {number} */ at) =>
    (data[at] + data[at + 1] + data[at + 2]) * data[at + 3];
  let brightest = 1;
  for (let at = 0; at < data.length; at += 4) brightest = Math.max(brightest, light(at));
  pen.fillStyle = INK;
  pen.fillRect(0, 0, canvas.width, canvas.height);
  const ink = pen.getImageData(0, 0, canvas.width, canvas.height);
  for (let at = 0; at < data.length; at += 4) if (2 * light(at) < brightest) ink.data[at + 3] = 0;
  return ink;
}

/**
 * @param {number} width
 * @param {number} height
 * @param {HTMLImageElement | null} mask to go on from
 */
export function resetMask(width, height, mask) {
  Object.assign(canvas, { width, height });
  ground = mask && inked(mask);
  [strokes, undone] = [[], []];
  spot = { x: width / 2, y: height / 2 };
  redraw();
}

export function hasStrokes() {
  return strokes.length > 0;
}

/** @returns {Promise<Blob | null>} a PNG, white on black */
export function exportMask() {
  const { width, height } = canvas;
  const flat = penOf(Object.assign(document.createElement("canvas"), { width, height }));
  flat.drawImage(canvas, 0, 0);
  for (const [operation, colour] of [["source-in", "white"], ["destination-over", "black"]]) {
    Object.assign(flat, { globalCompositeOperation: operation, fillStyle: colour });
    flat.fillRect(0, 0, width, height);
  }
  return new Promise((resolve) => flat.canvas.toBlob(resolve));
}

export function startBrush() {
  canvas.onpointerdown = canvas.onpointermove = onPointer;
  canvas.onpointerleave = canvas.onblur = () => (ring.hidden = true);
  canvas.onfocus = size.oninput = () => moveTo(spot);
  size.onchange = () => (ring.hidden = true);
  canvas.onkeydown = onCanvasKey;
  addEventListener("keydown", onShortcut);
  eraser.onclick = () => (eraser.ariaPressed = String(!isErasing()));
  byId("undo", HTMLElement).onclick = () => shift(strokes, undone);
  byId("redo", HTMLElement).onclick = () => shift(undone, strokes);
  // As one wide stroke of the eraser, so that it can be undone.
  byId("clear", HTMLElement).onclick = () =>
    begin({ width: 2 * (canvas.width + canvas.height), erases: true, points: [{ x: 0, y: 0 }] });
}
