// The heat map: a row for each CPU and rank, which shows individual slices when zoomed in.

/** The height in pixels above the rows, for the finding markers and the time axis. */
const HEAT_MAP_TOP = 44;

/** @param {Data} data */
function getRowHeight(data) {
  return Math.max(2, Math.min(48, Math.floor(520 / data.rows.length)));
}

/** Returns whether the view's range is short enough for slices to be more informative than means. @param {View} view */
function shouldDrawSlices(view) {
  const { data } = view, maxRangeNs = Math.max(4e8, 150 * data.steps.load, data.hasEverySlice ? Math.min(2.5e9, (data.to - data.from) / 2) : 0);
  return view.to - view.from <= maxRangeNs && ["busy", "peak"].includes(view.metric);
}

/**
 * @param {Row} row
 * @param {Finding} finding
 */
function isRowInFinding(row, finding) {
  return row.cpu === undefined ? finding.ranks.includes(row.rank ?? -1) : row.file === finding.file && finding.cpus.includes(row.cpu);
}

/** @param {View} view */
function drawHeatMap(view) {
  const { data, theme, from, to, metric } = view;
  const height = getRowHeight(data), bottom = HEAT_MAP_TOP + height * data.rows.length;
  const { context, width } = prepareCanvas("heat", bottom + 4);
  const nsPerPixel = (to - from) / width;
  const timeToX = (/** @type {number} */ time) => LABEL_WIDTH + Math.max(0, Math.min(width, (time - from) / nsPerPixel));

  drawGrid(context, theme, [width, data.rows.length || 1], [LABEL_WIDTH, HEAT_MAP_TOP, width, bottom - HEAT_MAP_TOP], (column, row) => {
    const series = data.rows[row]?.series[metric];
    return series ? aggregateSeries(data, series, from + column * nsPerPixel, from + (column + 1) * nsPerPixel, metric === "peak") : NaN;
  });
  data.rows.forEach((row, index) => {
    const top = HEAT_MAP_TOP + index * height;
    if (shouldDrawSlices(view)) drawSlices(view, context, row, timeToX, top, height);
    context.fillStyle = theme.panel;
    if (height >= 8) context.fillRect(LABEL_WIDTH, top + height - 1 - Number(height > 20), width, 1 + Number(height > 20));
    if (view.finding && isRowInFinding(row, view.finding)) {
      context.fillStyle = theme.warn;
      context.fillRect(LABEL_WIDTH - 5, top, 3, height - Number(height >= 8));
    }
    const colour = row === view.row ? theme.accent : theme.muted;
    if (index % 2 ** Math.ceil(Math.log2(Math.ceil(14 / height))) === 0) drawLabel(context, escapeControlChars(row.label), LABEL_WIDTH - 9, top + Math.max(6, height / 2), colour);
  });

  const step = roundUpStep(90 * nsPerPixel);
  for (let tick = Math.ceil(from / step) * step; tick <= to; tick += step) {
    drawLabel(context, formatTimestamp(tick, step), Math.min(timeToX(tick), LABEL_WIDTH + width - context.measureText(formatTimestamp(tick, step)).width / 2), 29, theme.muted, "center");
    context.fillRect(Math.min(timeToX(tick), LABEL_WIDTH + width - 1), HEAT_MAP_TOP - 7, 1, 4);
  }
  context.fillStyle = theme.accent;
  for (const detail of data.hasEverySlice ? [] : data.details) {
    if (detail.to > from && detail.from < to) context.fillRect(timeToX(detail.from), HEAT_MAP_TOP - 4, Math.max(2, timeToX(detail.to) - timeToX(detail.from)), 3);
  }
  context.fillStyle = theme.foreground;
  for (const [time] of data.marks.filter(([time]) => from <= time && time <= to)) context.fillRect(timeToX(time), HEAT_MAP_TOP - 8, 1, bottom - HEAT_MAP_TOP + 8);
  drawFindingMarkers(view, context, timeToX, width);
}

/**
 * @param {View} view
 * @param {CanvasRenderingContext2D} context
 * @param {(time: number) => number} timeToX
 * @param {number} width
 */
function drawFindingMarkers({ data, theme, from, to }, context, timeToX, width) {
  /** @type {number[]} */
  const markerPositions = [];
  data.findings.slice(0, 20).forEach((finding, index) => {
    if (finding.to_ns <= from || finding.from_ns >= to) return;
    let middle = Math.min((timeToX(finding.from_ns) + timeToX(finding.to_ns)) / 2, LABEL_WIDTH + width - 9);
    while (markerPositions.some((other) => Math.abs(other - middle) < 20)) middle -= 20;
    markerPositions.push(middle);
    context.fillStyle = finding.costsTime ? theme.warn : theme.muted;
    context.beginPath();
    context.arc(middle, 10, 9, 0, 7);
    context.fill();
    drawLabel(context, `${index + 1}`, middle, 10.5, theme.panel, "center");
  });
}

/**
 * @param {View} view
 * @param {CanvasRenderingContext2D} context
 * @param {Row} row
 * @param {(time: number) => number} timeToX
 * @param {number} top
 * @param {number} height
 */
function drawSlices({ data, theme, from, to }, context, row, timeToX, top, height) {
  const details = row.details.filter((detail) => detail.to > from && detail.from < to);
  // If only the command's switches were recorded, a shorter band keeps the CPU's total load visible below it.
  const bandHeight = row.cpu === undefined || data.files[row.file].seesAll ? height : Math.ceil(height * 0.65);
  context.fillStyle = `#${[0, 8, 16].map((shift) => ((theme.scale[0] >> shift) & 255).toString(16).padStart(2, "0")).join("")}`;
  // Only traced ranges get the idle colour. Gaps, coarse ranges and CPUs that only a rank's file covers must not look idle.
  for (const detail of details.filter((other) => other.file === row.file || data.files[other.file].seesAll)) {
    for (const [start, end] of detail.traced.filter(([start, end]) => end > from && start < to)) {
      context.fillRect(Math.floor(timeToX(start)), top, Math.ceil(timeToX(end)) - Math.floor(timeToX(start)), bandHeight);
    }
  }
  for (const detail of details) {
    let drawnRight = 0;
    for (let index = findSliceAfter(detail, from); index < detail.ends.length && detail.starts[index] < to; index++) {
      const [first, last] = findRunBounds(detail, index);
      const consumer = data.consumers[detail.consumers[index]], left = timeToX(detail.starts[first]), right = timeToX(detail.ends[last]);
      index = last;
      if (right < drawnRight || (row.cpu === undefined && !consumer.inCommand)) continue;
      context.fillStyle = consumer.colour;
      drawnRight = Math.max(right, left + 0.5);
      context.fillRect(left, top, drawnRight - left - (right - left > 6 ? 1 : 0), bandHeight);
      const maxCharCount = Math.floor((right - left - 8) / 7.5);
      if (bandHeight >= 14 && maxCharCount >= 3) drawLabel(context, escapeControlChars(consumer.thread ?? consumer.name).slice(0, maxCharCount), left + 4, top + bandHeight / 2, "#0b0e14", "left");
    }
  }
}

/**
 * Returns the first and the last index of the slices that form one run with the slice `index`.
 * @param {Detail} detail
 * @param {number} index
 */
function findRunBounds({ flags }, index) {
  let first = index, last = index;
  while (flags[first] & IS_CONTINUATION) first--;
  while (flags[last + 1] & IS_CONTINUATION) last++;
  return [first, last];
}

/**
 * Returns the slice of `row` that contains `time`, or else the nearest within `tolerance`.
 * @param {Data} data
 * @param {Row} row
 * @param {number} time
 * @param {number} tolerance
 */
function findNearestSlice(data, row, time, tolerance) {
  let nearest = null;
  for (const detail of row.details) {
    const next = findSliceAfter(detail, time);
    for (const index of [next, next - 1]) {
      const consumer = data.consumers[detail.consumers[index]], distance = Math.max(0, detail.starts[index] - time, time - detail.ends[index]);
      if (!consumer || (row.cpu === undefined && !consumer.inCommand)) continue;
      if (distance < (nearest?.distance ?? tolerance)) nearest = { detail, index, consumer, distance };
    }
  }
  return nearest;
}

/**
 * Returns the tooltip lines for `row` at `time`: the slice there, or else the series' values.
 * @param {View} view
 * @param {Row} row
 * @param {number} time
 * @param {number} nsPerPixel
 * @returns {string[]}
 */
function getRowTooltip(view, row, time, nsPerPixel) {
  const { data } = view;
  const slice = shouldDrawSlices(view) ? findNearestSlice(data, row, time, nsPerPixel) : null;
  if (slice) {
    const { detail, consumer } = slice, [first, last] = findRunBounds(detail, slice.index);
    const wait = data.files[detail.file].timesWaits ? `, after waiting ${formatDuration(detail.waits[first])}` : "";
    return [
      consumer.thread === null ? consumer.name : `${consumer.thread}, a thread of ${consumer.name}`,
      `pid ${consumer.pid ?? "unknown"} in ${consumer.cgroup ?? "an unknown cgroup"}`,
      `ran ${formatDuration(detail.ends[last] - detail.starts[first])} on CPU ${detail.cpu} from ${formatTimestamp(detail.starts[first], 1000)}${wait}`,
    ];
  }
  const valueLines = /** @type {[keyof Row["series"], string, string][]} */ ([
    ["busy", "busy", "%"], ["peak", `busiest ${formatDuration(Math.max(data.steps.cell, row.resolution))}`, "%"], ["steal", "steal", "%"],
    ["irq", "interrupts", "%"], ["wait", "waiting", "% of a CPU"], ["mhz", "frequency", " MHz"], ["ipc", "IPC", ""],
  ]).flatMap(([name, title, unit]) => {
    const series = row.series[name];
    const value = series ? aggregateSeries(data, series, time - nsPerPixel / 2, time + nsPerPixel / 2, name === "peak") : NaN;
    return value >= 0 ? [`${title} ${name === "irq" && row.isIrqEstimated ? "~" : ""}${Number(value.toFixed(name === "ipc" ? 2 : 1))}${unit}`] : [];
  });
  const marks = data.marks.filter(([markTime]) => Math.abs(markTime - time) <= 3 * nsPerPixel).map(([, text]) => `mark: ${text}`);
  return [`${row.label} at ${formatTimestamp(time, nsPerPixel)}`, ...(valueLines.length ? valueLines : ["no data"]), ...marks];
}

/** Returns the note that states the heat map's time resolution in the current view. @param {View} view */
function describeResolution(view) {
  const { data, from, to } = view;
  const step = ["busy", "peak"].includes(view.metric) ? data.steps.load : data.steps.column;
  const stepNote = `${view.metric === "peak" ? "Peaks" : "Means"} over steps of ${formatDuration(Math.max(step, ...data.rows.map((row) => row.resolution)))}.`;
  if (!data.files.some((file) => file.hasSwitches)) return `${stepNote} The recording has no switches, so there are no slices.`;
  const scopeNote = data.files.some((file) => file.seesAll) ? "" : " of the command's own tasks";
  if (data.hasEverySlice) return shouldDrawSlices(view) ? `Every slice${scopeNote}, coloured by name.` : `${stepNote} Zoom in for single slices${scopeNote}.`;
  const hasSlicesInView = data.details.some((detail) => detail.to > from && detail.from < to);
  if (hasSlicesInView && shouldDrawSlices(view)) return `Slices on the findings' CPUs under the blue bar; elsewhere it is coarse. ${stepNote}`;
  return `${stepNote} It is coarse${data.details.length ? " except under the blue bars" : ""}: a report with --from and --to has every slice.`;
}
