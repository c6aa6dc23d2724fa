// The sub-second offset map: a column for each second, with the offset within that second on the vertical axis.
// Periodic work appears as stripes.

const OFFSET_MAP_HEIGHT = 270;
const OFFSET_GRID_HEIGHT = OFFSET_MAP_HEIGHT - 28;

/** @param {View} view */
function getOffsetMapLayout({ data, row }) {
  const series = row ? [row.series.busy] : data.totals.length ? data.totals : data.rows.map((other) => other.series.busy);
  const firstSecond = Math.floor(data.from / 1e9), secondCount = Math.max(1, Math.ceil(data.to / 1e9) - firstSecond);
  const step = series[0]?.step ?? 1e9, secondsPerColumn = Math.ceil(secondCount / 500);
  return { series, firstSecond, secondsPerColumn, columnCount: Math.ceil(secondCount / secondsPerColumn), rowCount: Math.min(200, Math.floor(1e9 / step)) };
}

/** @param {View} view */
function drawOffsetMap(view) {
  const { data, theme } = view, { series, firstSecond, secondsPerColumn, columnCount, rowCount } = getOffsetMapLayout(view);
  const { context, width } = prepareCanvas("offsets", OFFSET_MAP_HEIGHT);
  getElement("chosen").textContent = escapeControlChars(view.row?.label ?? "the mean of all CPUs");
  if (rowCount < 10) {
    getElement("offsets-note").textContent = "This is too coarse here. A report on a shorter range (--from, --to) has it.";
    return;
  }
  const percents = Array.from({ length: rowCount * columnCount }, (_, index) => {
    const start = (firstSecond + (index % columnCount) * secondsPerColumn + Math.floor(index / columnCount) / rowCount) * 1e9;
    const knownValues = Array.from({ length: secondsPerColumn }, (_, second) => computeMean(data, series, start + second * 1e9, start + (second + 1 / rowCount) * 1e9))
      .filter((value) => value >= 0);
    return start < data.from || start >= data.to ? NaN : knownValues.reduce((sum, value) => sum + value, 0) / knownValues.length;
  });
  const maximum = percents.reduce((maximum, value) => (value > maximum ? value : maximum), 1);
  drawGrid(context, theme, [columnCount, rowCount], [LABEL_WIDTH, 6, width, OFFSET_GRID_HEIGHT], (column, row) => (100 * percents[row * columnCount + column]) / maximum);
  for (let quarter = 0; quarter <= 4; quarter++) drawLabel(context, `+${250 * quarter} ms`, LABEL_WIDTH - 9, 6 + (OFFSET_GRID_HEIGHT * quarter) / 4, theme.muted);
  const step = Math.max(1, roundUpStep((60 * columnCount * secondsPerColumn) / width));
  for (let second = Math.ceil(firstSecond / step) * step; second < firstSecond + columnCount * secondsPerColumn; second += step) {
    const x = LABEL_WIDTH + (width * (second - firstSecond + 0.5)) / (columnCount * secondsPerColumn);
    if (x < LABEL_WIDTH + width - 12) drawLabel(context, `${second}s`, x, OFFSET_MAP_HEIGHT - 9, theme.muted, "center");
  }
  getElement("offsets-note").textContent =
    `Each column is ${secondsPerColumn > 1 ? `${secondsPerColumn} seconds, laid over each other` : "a second"}; regular work makes stripes. The colours end at ${Math.round(maximum)}% busy.`;
}

/**
 * Returns the time under the pointer, or null if the pointer is outside the grid.
 * @param {View} view
 * @param {MouseEvent} event
 */
function getOffsetMapTime(view, event) {
  const { firstSecond, secondsPerColumn, columnCount } = getOffsetMapLayout(view), width = getElement("offsets").clientWidth - LABEL_WIDTH;
  const column = Math.floor((columnCount * (event.offsetX - LABEL_WIDTH)) / width), offset = (event.offsetY - 6) / OFFSET_GRID_HEIGHT;
  return column < 0 || offset < 0 || offset > 1 ? null : (firstSecond + column * secondsPerColumn + offset) * 1e9;
}
