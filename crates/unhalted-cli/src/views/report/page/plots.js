// Line plots of load, steal, wait time and hardware counters, on the heat map's time axis.

const PLOT_HEIGHT = 46;

/** @type {{name: keyof Row["series"], title: string, unit: string, minimum: number}[]} */
const PLOTS = [
  { name: "busy", title: "Busy", unit: "%", minimum: 100 },
  { name: "steal", title: "Steal", unit: "%", minimum: 5 },
  { name: "wait", title: "Waiting", unit: "%", minimum: 10 },
  { name: "mhz", title: "Frequency", unit: " MHz", minimum: 1 },
  { name: "ipc", title: "IPC", unit: "", minimum: 1 },
];

/** Returns the plots that have data for the selected row, or for all CPUs if no row is selected. @param {View} view */
function getPlots({ data, row }) {
  const cpuRows = data.rows.filter((other) => other.cpu !== undefined);
  return PLOTS.map((plot) => {
    const collectSeries = (/** @type {Row[]} */ rows) => rows.flatMap((other) => other.series[plot.name] ?? []);
    if (row) return { ...plot, series: collectSeries([row]) };
    const series = plot.name === "busy" ? data.totals : collectSeries(cpuRows);
    return { ...plot, series: series.length ? series : collectSeries(data.rows) };
  }).filter((plot) => plot.series.length);
}

/**
 * @param {Data} data
 * @param {Series[]} seriesList
 * @param {number} from
 * @param {number} to
 */
function computeMean(data, seriesList, from, to) {
  let sum = 0, count = 0;
  for (const series of seriesList) {
    const value = aggregateSeries(data, series, from, to);
    if (value >= 0) [sum, count] = [sum + value, count + 1];
  }
  return sum / count;
}

/** @param {View} view */
function drawPlots(view) {
  const { data, theme, from, to } = view, plots = getPlots(view);
  const { context, width } = prepareCanvas("plots", plots.length * PLOT_HEIGHT);
  const nsPerPoint = (2 * (to - from)) / width;
  plots.forEach((plot, index) => {
    const values = Array.from({ length: Math.ceil(width / 2) }, (_, point) => computeMean(data, plot.series, from + point * nsPerPoint, from + (point + 1) * nsPerPoint));
    const maximum = plot.name === "busy" ? 100 : roundUpStep(Math.max(plot.minimum, ...values.filter((value) => value >= 0)));
    const bottom = (index + 1) * PLOT_HEIGHT - 1, plotHeight = PLOT_HEIGHT - 10;
    context.fillStyle = theme.line;
    context.fillRect(LABEL_WIDTH, bottom, width, 1);
    const [line, area] = [new Path2D(), new Path2D()];
    values.forEach((value, point) => {
      if (!(value >= 0)) return;
      const [x, y] = [LABEL_WIDTH + 2 * point, bottom - (plotHeight * value) / maximum];
      if (values[point - 1] >= 0) line.lineTo(x + 1, y);
      else line.moveTo(x, y);
      area.rect(x, y, 2, bottom - y);
    });
    context.fillStyle = context.strokeStyle = plot.name === "steal" ? theme.warn : theme.accent;
    context.lineJoin = "round";
    context.stroke(line);
    context.globalAlpha = 0.22;
    context.fill(area);
    context.globalAlpha = 1;
    drawLabel(context, plot.title, LABEL_WIDTH - 9, bottom - 26, theme.foreground);
    drawLabel(context, `0–${maximum}${plot.unit}`, LABEL_WIDTH - 9, bottom - 11, theme.muted);
  });
}

/**
 * @param {View} view
 * @param {number} time
 * @param {number} nsPerPixel
 */
function getPlotsTooltip(view, time, nsPerPixel) {
  const valueLines = getPlots(view).map((plot) => {
    const value = computeMean(view.data, plot.series, time - nsPerPixel, time + nsPerPixel);
    return `${plot.title} ${value >= 0 ? `${Number(value.toFixed(2))}${plot.unit}` : "unknown"}`;
  });
  return [`${view.row?.label ?? "Mean of the CPUs"} at ${formatTimestamp(time, nsPerPixel)}`, ...valueLines];
}
