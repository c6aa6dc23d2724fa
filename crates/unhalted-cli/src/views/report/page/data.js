// Decodes the data that html.rs embeds in the page. Times are nanoseconds from the start of the recordings.

/**
 * @typedef {[number, number]} Part A byte offset and a length in the blob.
 * @typedef {"steal" | "irq" | "wait" | "mhz" | "ipc"} SeriesName
 * @typedef {{kind: string, message: string, advice: string, cost_ns: number, from_ns: number, to_ns: number, show: string,
 *   cpus: number[], ranks: number[], file: number, costsTime: boolean}} Finding
 * @typedef {{facts: string[], command: string, from: number, to: number, findings: Finding[], unchecked: string[],
 *   steps: Record<"cell" | "load" | "total" | "column" | "bucket" | "rowBucket", number>, marks: [number, string][], triggers: string[],
 *   files: RecordingFile[], hasEverySlice: boolean, hasThrottledTime: boolean, isComplete: boolean, bulk: Part}} Head
 * @typedef {Record<"host" | "from" | "to", number> & Record<"seesAll" | "hasSwitches" | "timesWaits" | "hasWaits" |
 *   "hasThrottledWaits" | "isThrottledWaitEstimated", boolean>} RecordingFile
 * @typedef {{values: Uint8Array | Uint16Array, step: number, unknown: number, scale: number}} Series
 * @typedef {{name: string, pid: number | null, cgroup: string | null, inCommand: boolean, file: number, process: number,
 *   thread: string | null, colour: string}} Consumer
 * @typedef {{from: number, to: number, consumer: number, run: number, wait: number, throttled: number}} Span Times that are
 *   spread evenly over a range. Over all spans and slices of a consumer, `throttled` is a part of `wait`.
 * @typedef {{file: number, cpu: number | null, from: number, to: number, traced: [number, number][], starts: Float64Array,
 *   ends: Float64Array, consumers: Uint32Array, waits: Float64Array, irqAndStealTimes: Float64Array, flags: Uint32Array, spans: Span[]}} Detail
 * @typedef {{label: string, file: number, cpu?: number, rank?: number | null, resolution: number, details: Detail[],
 *   isIrqEstimated?: boolean, getBuckets: () => Span[], series: {busy: Series, peak: Series} & Partial<Record<SeriesName, Series>>}} Row
 * @typedef {Head & {rows: Row[], totals: Series[], details: Detail[], consumers: Consumer[], buckets: Span[]}} Data
 */

/** The Okabe-Ito palette, which is safe for colour blindness, extended with lighter and darker variants. */
const TASK_COLOURS = ["#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#0072b2", "#d55e00", "#b8a900", "#8e7cc3", "#6fcfb0", "#a6761d"];
/** The bits of `Detail.flags`. */
const [IS_CONTINUATION, IS_COUNTED] = [1, 2];

/** @param {string} id */
function getElement(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {Uint8Array} bytes */
function createVarintReader(bytes) {
  let position = 0;
  const read = () => {
    let number = 0;
    for (let multiplier = 1; ; multiplier *= 128) {
      const byte = bytes[position++];
      number += (byte & 127) * multiplier;
      if (byte < 128) return number;
    }
  };
  return { read, hasMore: () => position < bytes.length };
}

/**
 * @param {Pick<Detail, "file" | "cpu" | "from" | "to" | "traced"> & {count: number}} header
 * @param {Uint8Array} sliceBytes
 * @param {Uint8Array} spanBytes
 * @returns {Detail}
 */
function unpackDetail(header, sliceBytes, spanBytes) {
  const [starts, ends, waits, irqAndStealTimes] = [0, 1, 2, 3].map(() => new Float64Array(header.count));
  const [consumers, flags] = [0, 1].map(() => new Uint32Array(header.count));
  const { read } = createVarintReader(sliceBytes);
  for (let index = 0, end = header.from; index < header.count; index++) {
    starts[index] = end + read();
    ends[index] = end = starts[index] + read();
    consumers[index] = read();
    waits[index] = read();
    irqAndStealTimes[index] = read();
    flags[index] = read();
  }
  const spans = [], reader = createVarintReader(spanBytes);
  while (reader.hasMore()) {
    const from = reader.read();
    spans.push({ from, to: from + reader.read(), consumer: reader.read(), run: reader.read(), wait: reader.read(), throttled: reader.read() });
  }
  return { ...header, starts, ends, consumers, waits, irqAndStealTimes, flags, spans };
}

/**
 * @param {Head} head
 * @param {Uint8Array} bytes
 * @param {number} step
 * @returns {Span[]}
 */
function unpackBuckets(head, bytes, step) {
  const spans = [], { read, hasMore } = createVarintReader(bytes);
  for (let from = head.from; hasMore(); from += step) {
    const to = Math.min(from + step, head.to);
    for (let count = read(); count > 0; count--) spans.push({ from, to, consumer: read(), run: read(), wait: read(), throttled: read() });
  }
  return spans;
}

/**
 * Assigns colours to names in order of run time, so that the most visible tasks get distinct colours.
 * @param {[string, number | null, string | null, boolean, number, number, string | null][]} entries
 * @param {Span[]} buckets
 * @returns {Consumer[]}
 */
function createConsumers(entries, buckets) {
  const runTimeByName = new Map(entries.map(([name]) => [name, 0]));
  for (const { consumer, run } of buckets) runTimeByName.set(entries[consumer][0], (runTimeByName.get(entries[consumer][0]) ?? 0) + run);
  const colourByName = new Map([...runTimeByName].sort((a, b) => b[1] - a[1]).map(([name], rank) => [name, TASK_COLOURS[rank % TASK_COLOURS.length]]));
  return entries.map(([name, pid, cgroup, inCommand, file, process, thread]) => ({ name, pid, cgroup, inCommand, file, process, thread, colour: colourByName.get(name) ?? "" }));
}

/** @returns {Promise<Data>} */
async function unpackData() {
  /** @type {Head} */
  const head = JSON.parse(getElement("head").textContent ?? "");
  const text = atob(getElement("blob").textContent ?? "");
  const compressed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) compressed[index] = text.charCodeAt(index);
  const blob = await new Response(new Blob([compressed]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  const getBytes = (/** @type {Part} */ [start, length]) => new Uint8Array(blob, start, length);
  const bulk = JSON.parse(new TextDecoder().decode(getBytes(head.bulk)));

  /** @type {(part: Part, step: number) => Series} */
  const createLoadSeries = (part, step) => ({ values: getBytes(part), step, unknown: 255, scale: 0.5 });
  /** @type {Detail[]} */
  const details = bulk.details.map((/** @type {any} */ header) => unpackDetail(header, getBytes(header.slices), getBytes(header.spans)));
  const byFile = Map.groupBy(details, (detail) => detail.file);
  const byCpu = Map.groupBy(details, (detail) => `${head.files[detail.file].host} ${detail.cpu}`);
  const rows = bulk.rows.map((/** @type {any} */ row) => {
    /** @type {Row["series"]} */
    const series = { busy: createLoadSeries(row.load, head.steps.load), peak: createLoadSeries(row.peak[1] ? row.peak : row.load, head.steps.load) };
    for (const name of /** @type {SeriesName[]} */ (Object.keys(row.series)).filter((name) => row.series[name])) {
      const { part: [start, length], unit } = row.series[name];
      series[name] = { values: new Uint16Array(blob, start, length / 2), step: head.steps.column, unknown: 65535, scale: unit };
    }
    const rowDetails = row.cpu === undefined ? byFile.get(row.file) : byCpu.get(`${head.files[row.file].host} ${row.cpu}`);
    return { ...row, series, details: rowDetails ?? [], getBuckets: () => unpackBuckets(head, getBytes(row.buckets), head.steps.rowBucket) };
  });
  const totals = bulk.totals.map((/** @type {Part} */ part) => createLoadSeries(part, head.steps.total));
  const buckets = unpackBuckets(head, getBytes(bulk.buckets), head.steps.bucket);
  return { ...head, rows, totals, details, buckets, consumers: createConsumers(bulk.consumers, buckets) };
}

/**
 * Returns the mean of a series between `from` and `to`, or its maximum if `useMaximum` is set. NaN means unknown.
 * @param {Data} data
 * @param {Series} series
 * @param {number} from
 * @param {number} to
 */
function aggregateSeries(data, { values, step, unknown, scale }, from, to, useMaximum = false) {
  // Rounding assigns each step to exactly one of two adjacent ranges.
  let first = Math.round((from - data.from) / step), last = Math.round((to - data.from) / step);
  if (last <= first) last = (first = Math.floor(((from + to) / 2 - data.from) / step)) + 1;
  let sum = 0, count = 0, maximum = 0;
  for (let index = Math.max(first, 0), end = Math.min(last, values.length); index < end; index++) {
    const value = values[index];
    if (value === unknown) continue;
    sum += value;
    count++;
    if (value > maximum) maximum = value;
  }
  return count ? scale * (useMaximum ? maximum : sum / count) : NaN;
}

/**
 * Returns the index of the first slice that ends after `time`.
 * @param {Detail} detail
 * @param {number} time
 */
function findSliceAfter({ ends }, time) {
  let low = 0, high = ends.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (ends[middle] > time) high = middle;
    else low = middle + 1;
  }
  return low;
}
