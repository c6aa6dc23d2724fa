// The task table for the view's time range. Its sums match `report --from --to`, and estimates are marked with a tilde.

const MAX_TASK_ROWS = 11;
/** The maximum rounding error of a load series, as a fraction of the time that it covers. */
const LOAD_ROUNDING_ERROR = 0.0025;

/** @typedef {Map<number, [number, number, number]>} ConsumerTimes Run, wait and throttled time by consumer. The wait includes the throttled time. */

/**
 * Returns the details that hold all task time of the view, or null if the page lacks some.
 * @param {View} view
 */
function getCoveringDetails({ data, from, to, row }) {
  if (data.isComplete) return row?.details ?? data.details;
  if (row && row.cpu === undefined) return null;
  const rows = row ? [row] : data.rows.filter((other) => other.cpu !== undefined);
  const files = data.files.filter((file) => file.from < to && from < file.to && (!row || file.host === data.files[row.file].host));
  const coveringDetails = rows.map((other) => other.details.find((detail) => detail.from <= from && to <= detail.to && data.files[detail.file] === files[0]));
  return files.length === 1 && coveringDetails.every((detail) => detail !== undefined) ? coveringDetails : null;
}

/**
 * Returns each consumer's time in the view, and whether that is an estimate.
 * @param {View} view
 * @returns {[ConsumerTimes, boolean]}
 */
function sumTimesInView(view) {
  const { data, from, to, row } = view;
  /** @type {ConsumerTimes} */
  const times = new Map();
  /** @type {(start: number, end: number, consumer: number, run: number, wait: number, throttled?: number) => void} */
  const addProrated = (start, end, consumer, run, wait, throttled = 0) => {
    const overlapRatio = (Math.min(to, end) - Math.max(from, start)) / (end - start);
    if (!(overlapRatio > 0) || (row && row.cpu === undefined && !data.consumers[consumer].inCommand)) return;
    const sums = times.get(consumer) ?? [0, 0, 0];
    sums[0] += run * overlapRatio;
    sums[1] += wait * overlapRatio;
    sums[2] += throttled * overlapRatio;
    times.set(consumer, sums);
  };
  const addSpan = (/** @type {Span} */ span) => addProrated(span.from, span.to, span.consumer, span.run, span.wait, span.throttled);
  const details = getCoveringDetails(view);
  if (!details) {
    const step = row ? data.steps.rowBucket : data.steps.bucket;
    (row?.getBuckets() ?? data.buckets).forEach(addSpan);
    return [times, [from, to].some((edge) => edge < data.to && Math.round(edge - data.from) % step !== 0)];
  }
  for (const detail of details) {
    detail.spans.forEach(addSpan);
    // A slice after the view can end a wait that began in it.
    for (let index = findSliceAfter(detail, from); index < detail.ends.length; index++) {
      const start = detail.starts[index], end = detail.ends[index], wait = detail.waits[index];
      if (start - wait >= to || !(detail.flags[index] & IS_COUNTED)) continue;
      addProrated(start, end, detail.consumers[index], end - start - detail.irqAndStealTimes[index], 0);
      addProrated(start - wait, start, detail.consumers[index], 0, wait);
    }
  }
  return [times, false];
}

/**
 * Returns a line for each process, by descending run time. Processes under 1% of a CPU are summed by name, because
 * many short-lived ones could otherwise saturate a CPU without appearing in the table.
 * @param {View} view
 * @param {ConsumerTimes} times
 */
function groupByProcess({ data, from, to }, times) {
  /** @typedef {{consumer: Consumer, run: number, wait: number, throttled: number, count: number}} Line */
  /** @type {(lines: Line[], getKey: (line: Line) => string, isSameProcess: boolean) => Line[]} */
  const mergeLines = (lines, getKey, isSameProcess) => [...Map.groupBy(lines.sort((a, b) => b.run - a.run), getKey).values()]
    .map((group) => group.reduce((a, b) => ({ ...a, run: a.run + b.run, wait: a.wait + b.wait, throttled: a.throttled + b.throttled, count: isSameProcess ? 1 : a.count + b.count })));
  const consumers = [...times].map(([index, [run, wait, throttled]]) => ({ consumer: data.consumers[index], run, wait, throttled, count: 1 }));
  const processes = mergeLines(consumers, (line) => `${line.consumer.process}`, true);
  const isSmall = (/** @type {Line} */ line) => line.run < (to - from) / 100 || line.consumer.pid === null;
  const lines = mergeLines(processes, (line) => (isSmall(line) ? `name ${line.consumer.name}` : `${line.consumer.process}`), false);
  return lines.sort((a, b) => b.run - a.run || b.wait - a.wait);
}

/**
 * Integrates a series of percentages over the view's range, and returns nanoseconds.
 * @param {View} view
 * @param {Series | undefined} series
 */
function integrateSeries({ data, from, to }, series) {
  if (!series) return 0;
  let sum = 0;
  for (let index = Math.floor((from - data.from) / series.step); data.from + index * series.step < to; index++) {
    const start = data.from + index * series.step, value = series.values[index] ?? series.unknown;
    if (value !== series.unknown) sum += value * (Math.min(to, start + series.step) - Math.max(from, start));
  }
  return (sum * series.scale) / 100;
}

/**
 * Returns estimates of the busy time that belongs to no task, each with its label.
 * @param {View} view
 * @param {number} taskTime
 * @returns {[string, number][]}
 */
function estimateRemainders(view, taskTime) {
  const { data } = view, cpuRows = (view.row ? [view.row] : data.rows).filter((row) => row.cpu !== undefined);
  const sumSeries = (/** @type {"busy" | "irq"} */ name) => cpuRows.reduce((total, row) => total + integrateSeries(view, row.series[name]), 0);
  const hasLoss = data.findings.some((finding) => finding.kind === "gap");
  if (!hasLoss && cpuRows.every((row) => !row.isIrqEstimated)) return [["(interrupts)", sumSeries("irq")]];
  const nonTaskTime = Math.max(0, sumSeries("busy") - taskTime), interrupts = Math.min(sumSeries("irq"), nonTaskTime), unattributed = nonTaskTime - interrupts;
  const seesAllTasks = !hasLoss && cpuRows.every((row) => data.files[row.file].seesAll);
  const isSignificant = !seesAllTasks && unattributed > LOAD_ROUNDING_ERROR * cpuRows.length * (view.to - view.from);
  return [["(interrupts)", interrupts], ["(unattributed)", isSignificant ? unattributed : 0]];
}

/** @param {View} view */
function drawTaskTable(view) {
  const { data, row } = view, [times, isEstimate] = sumTimesInView(view), lines = groupByProcess(view, times);
  const step = formatDuration(row ? data.steps.rowBucket : data.steps.bucket);
  getElement("tasks-note").textContent = escapeControlChars(`on ${row?.label ?? "all CPUs"}${isEstimate ? `; an estimate from steps of ${step}` : ""}`);
  getElement("throttled-heading").hidden = !data.hasThrottledTime;
  const estimatePrefix = isEstimate ? "~" : "";
  /** @type {(name: (Node | string)[], prefix: string, run: number, pid?: string, waitText?: string, throttledText?: string, cgroup?: string) => HTMLElement} */
  const createTableRow = (name, prefix, run, pid = "", waitText = "", throttledText = "", cgroup = "") => {
    const cells = [pid, prefix + formatDuration(run), `${prefix}${((100 * run) / (view.to - view.from)).toFixed(1)}%`, waitText, ...(data.hasThrottledTime ? [throttledText] : []), cgroup];
    return createElement("tr", "", createElement("td", "", ...name), ...cells.map((cell) => createElement("td", "", cell)));
  };
  const sumRun = (/** @type {{run: number}[]} */ taskLines) => taskLines.reduce((sum, line) => sum + line.run, 0);
  // A starved process has little run time, so the longest waiters are listed too.
  const longestWaiters = lines.slice(MAX_TASK_ROWS).filter((line) => line.wait > lines[MAX_TASK_ROWS - 1].run).sort((a, b) => b.wait - a.wait);
  const listed = [...lines.slice(0, MAX_TASK_ROWS), ...longestWaiters.slice(0, 3)];
  const tableRows = listed.map(({ consumer, run, wait, throttled, count }) => {
    const swatch = createElement("i", ""), file = data.files[consumer.file];
    swatch.style.background = consumer.colour;
    const waitText = file.hasWaits ? `${estimatePrefix || (file.timesWaits ? "" : ">")}${formatDuration(Math.max(0, Math.round(wait - throttled)))}` : "–";
    const throttledPrefix = file.isThrottledWaitEstimated && throttled > 0 ? "~" : estimatePrefix;
    const throttledText = file.hasThrottledWaits ? throttledPrefix + formatDuration(throttled) : "–";
    return createTableRow([swatch, consumer.name], estimatePrefix, run, count > 1 ? "several" : `${consumer.pid ?? "–"}`, waitText, throttledText, consumer.cgroup ?? "–");
  });
  if (lines.length > listed.length) tableRows.push(createTableRow([`(${lines.length - listed.length} more)`], estimatePrefix, sumRun(lines) - sumRun(listed)));
  for (const [name, time] of estimateRemainders(view, sumRun(lines))) if (time > 0) tableRows.push(createTableRow([name], "~", time));
  getElement("tasks").replaceChildren(...tableRows);
}
