// The view state, and the drawing and formatting helpers that all charts share.

/**
 * @typedef {"busy" | "peak" | "steal" | "irq" | "wait"} Metric
 * @typedef {{foreground: string, muted: string, line: string, panel: string, accent: string, warn: string, scale: Uint32Array}} Theme
 * @typedef {{data: Data, from: number, to: number, metric: Metric, row: Row | null, finding: Finding | null, theme: Theme}} View
 */

/** The width in pixels of the label column at the left of every chart. */
const LABEL_WIDTH = 92;
const MIN_VIEW_NS = 2000;

/** @returns {Theme} */
function readTheme() {
  const style = getComputedStyle(document.documentElement);
  const [foreground, muted, line, panel, accent, warn, scale] = ["ink", "quiet", "line", "panel", "accent", "warn", "scale"]
    .map((name) => style.getPropertyValue(`--${name}`).trim());
  const stops = scale.split(" ");
  /** @type {HTMLElement} */ (getElement("legend").children[1]).style.background = `linear-gradient(to right, ${stops})`;
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(101, 1).getContext("2d"));
  const gradient = context.createLinearGradient(0.5, 0, 100.5, 0);
  stops.forEach((colour, index) => gradient.addColorStop(index / (stops.length - 1), colour));
  context.fillStyle = gradient;
  context.fillRect(0, 0, 101, 1);
  return { foreground, muted, line, panel, accent, warn, scale: new Uint32Array(context.getImageData(0, 0, 101, 1).data.buffer) };
}

/**
 * Clears the canvas `id`, and sizes it for the device pixel ratio so that it is not blurred.
 * @param {string} id
 * @param {number} height
 */
function prepareCanvas(id, height) {
  const canvas = /** @type {HTMLCanvasElement} */ (getElement(id));
  const width = canvas.clientWidth;
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: "12px system-ui, sans-serif", textBaseline: "middle", imageSmoothingEnabled: false });
  return { context, width: Math.max(1, width - LABEL_WIDTH) };
}

/**
 * Draws a grid of percentages into `box`. Unknown values are striped, to distinguish them from 0%.
 * @param {CanvasRenderingContext2D} context
 * @param {Theme} theme
 * @param {[number, number]} size
 * @param {[number, number, number, number]} box
 * @param {(column: number, row: number) => number} getPercent
 */
function drawGrid(context, theme, [columns, rows], box, getPercent) {
  const image = new ImageData(columns, rows);
  const pixels = new Uint32Array(image.data.buffer);
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) {
      const value = getPercent(column, row);
      pixels[row * columns + column] = value >= 0 ? theme.scale[Math.min(100, Math.round(value))] : column % 6 < 2 ? 0x70888888 : 0;
    }
  }
  const grid = new OffscreenCanvas(columns, rows);
  grid.getContext("2d")?.putImageData(image, 0, 0);
  context.drawImage(grid, ...box);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {string} colour
 * @param {CanvasTextAlign} align
 */
function drawLabel(context, text, x, y, colour, align = "right") {
  Object.assign(context, { fillStyle: colour, textAlign: align });
  context.fillText(text, x, y, align === "right" ? LABEL_WIDTH - 10 : undefined);
}

/** Formats nanoseconds with three significant digits. @param {number} time */
function formatDuration(time) {
  const [unit, size] = /** @type {[string, number][]} */ ([["h", 3.6e12], ["min", 6e10], ["s", 1e9], ["ms", 1e6], ["µs", 1e3]])
    .find(([, size]) => time >= size * 0.9995) ?? ["ns", 1];
  return `${Number((time / size).toPrecision(3))} ${unit}`;
}

/**
 * Formats `time` in seconds, with enough decimals to distinguish multiples of `step`.
 * @param {number} time
 * @param {number} step
 */
function formatTimestamp(time, step) {
  return `${(time / 1e9).toFixed(Math.min(9, Math.max(0, Math.ceil(9 - Math.log10(step) - 1e-6))))}s`;
}

/** Rounds `minimum` up to 1, 2 or 5 times a power of ten. @param {number} minimum */
function roundUpStep(minimum) {
  const power = 10 ** Math.floor(Math.log10(minimum));
  return power * ([1, 2, 5].find((digit) => digit * power >= minimum) ?? 10);
}

/** Escapes control and format characters, which could reorder or hide text. @param {string} text */
function escapeControlChars(text) {
  return text.replace(/[\p{Cc}\p{Cf}\u2028\u2029]/gu, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/**
 * Creates an element. String children become escaped text nodes, so task names cannot inject HTML.
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children.map((child) => (typeof child === "string" ? escapeControlChars(child) : child)));
  return element;
}

/**
 * Sets the view's time range, clamped to the recording. The bounds are rounded so that the range label is exact.
 * @param {View} view
 * @param {number} from
 * @param {number} to
 */
function setViewRange(view, from, to) {
  const length = Math.min(Math.max(to - from, MIN_VIEW_NS), view.data.to - view.data.from);
  const start = Math.max(view.data.from, Math.min((from + to - length) / 2, view.data.to - length));
  const unit = 10 ** Math.floor(Math.log10(length / 1000));
  const roundToUnit = (/** @type {number} */ time) => Math.round(time / unit) * unit;
  view.from = start <= view.data.from ? view.data.from : Math.max(view.data.from, roundToUnit(start));
  view.to = start + length >= view.data.to ? view.data.to : Math.min(view.data.to, roundToUnit(start + length));
}
