// Builds the page, and handles pointer and keyboard input.

/** @type {[Metric, string][]} */
const METRICS = [["busy", "Busy"], ["peak", "Peak"], ["steal", "Steal"], ["irq", "Interrupts"], ["wait", "Waiting"]];
/** The metric to select when a finding of each kind is clicked. @type {Record<string, Metric>} */
const METRIC_BY_FINDING_KIND = { steal: "steal", interrupts: "irq", overload: "wait", "rank-imbalance": "wait" };

/** @param {View} view */
function drawView(view) {
  drawHeatMap(view);
  drawPlots(view);
  drawTaskTable(view);
  const [from, to] = [view.from, view.to].map((time) => formatTimestamp(time, 1).replace(/\.?0+s$/, "s"));
  getElement("range").textContent = `--from ${from} --to ${to}`;
  getElement("grain").textContent = describeResolution(view);
  getElement("legend").style.visibility = shouldDrawSlices(view) && view.data.hasEverySlice && view.data.details.length ? "hidden" : "";
  [...getElement("metrics").children].forEach((button, index) => (button.ariaPressed = `${METRICS[index][0] === view.metric}`));
  [...getElement("findings").querySelectorAll("button")].forEach((card, index) => (card.ariaPressed = `${view.data.findings[index] === view.finding}`));
}

/**
 * @param {MouseEvent} event
 * @param {string[] | null} lines
 */
function showTooltip(event, lines) {
  const tooltip = getElement("tip");
  tooltip.hidden = !lines;
  tooltip.textContent = lines?.map(escapeControlChars).join("\n") ?? "";
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 24))}px`;
  tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 4)}px`;
}

/**
 * @param {View} view
 * @param {(applyChange: () => void) => void} update
 */
function buildHeaderAndControls(view, update) {
  const { data } = view;
  getElement("facts").textContent = escapeControlChars(data.facts.join("  ·  "));
  getElement("command").textContent = data.command && escapeControlChars(`$ ${data.command}`);
  getElement("unchecked").textContent = data.unchecked.length ? `Not checked: ${data.unchecked.join("; ")}.` : "";
  const cards = data.findings.map((finding, index) => {
    const title = createElement("span", "", createElement("b", "", `${index + 1}`), finding.kind, createElement("em", "", formatDuration(finding.cost_ns)));
    const card = createElement("button", `finding${finding.costsTime ? " costs" : ""}`, title, createElement("span", "", finding.message), createElement("span", "note", finding.advice));
    card.onclick = () => update(() => {
      const rows = data.rows.filter((row) => isRowInFinding(row, finding)), metric = METRIC_BY_FINDING_KIND[finding.kind] ?? "busy";
      Object.assign(view, { finding, row: rows[0] ?? null, metric: data.rows.some((row) => row.series[metric]) ? metric : "busy" });
      setViewRange(view, finding.from_ns, finding.to_ns);
      getElement("timeline").scrollIntoView({ block: "nearest", behavior: "smooth" });
    });
    return card;
  });
  const triggers = data.triggers.map((sentence) => createElement("div", "panel", sentence));
  getElement("findings").replaceChildren(...triggers, ...(cards.length ? cards : [createElement("div", "panel", "No findings.")]));
  getElement("metrics").replaceChildren(...METRICS.map(([metric, name]) => Object.assign(createElement("button", "", name), {
    disabled: !data.rows.some((row) => row.series[metric]),
    onclick: () => update(() => (view.metric = metric)),
  })));
}

/**
 * @param {View} view
 * @param {(applyChange: () => void) => void} update
 */
function addInputHandlers(view, update) {
  const timeline = getElement("timeline"), brush = getElement("brush");
  const getPointerPosition = (/** @type {MouseEvent} */ event) => {
    const box = timeline.getBoundingClientRect(), nsPerPixel = (view.to - view.from) / (box.width - LABEL_WIDTH);
    const x = Math.max(LABEL_WIDTH, Math.min(box.width, event.clientX - box.left)), y = event.clientY - box.top;
    const row = y >= HEAT_MAP_TOP ? view.data.rows[Math.floor((y - HEAT_MAP_TOP) / getRowHeight(view.data))] : undefined;
    return { x, nsPerPixel, row, time: view.from + (x - LABEL_WIDTH) * nsPerPixel, isOnPlots: y > getElement("heat").clientHeight };
  };
  /** @type {(factor: number, centreTime: number) => void} */
  const zoom = (factor, centreTime) => update(() => setViewRange(view, centreTime - (centreTime - view.from) * factor, centreTime + (view.to - centreTime) * factor));
  const pan = (/** @type {number} */ offsetNs) => update(() => setViewRange(view, view.from + offsetNs, view.to + offsetNs));
  const reset = () => update(() => Object.assign(view, { from: view.data.from, to: view.data.to, finding: null, row: null }));
  /** @type {ReturnType<typeof getPointerPosition> | null} */
  let dragStart = null;

  timeline.onpointerdown = (event) => {
    dragStart = getPointerPosition(event);
    timeline.setPointerCapture(event.pointerId);
  };
  timeline.onpointermove = (event) => {
    const pointer = getPointerPosition(event);
    brush.hidden = !dragStart || event.shiftKey;
    if (dragStart && event.shiftKey) pan(dragStart.time - pointer.time);
    else if (dragStart) Object.assign(brush.style, { left: `${Math.min(dragStart.x, pointer.x)}px`, width: `${Math.abs(pointer.x - dragStart.x)}px` });
    const lines = pointer.row ? getRowTooltip(view, pointer.row, pointer.time, pointer.nsPerPixel) : pointer.isOnPlots ? getPlotsTooltip(view, pointer.time, pointer.nsPerPixel) : null;
    showTooltip(event, dragStart ? null : lines);
  };
  timeline.onpointerup = (event) => {
    const [start, pointer] = [dragStart, getPointerPosition(event)];
    [dragStart, brush.hidden] = [null, true];
    if (!start || event.shiftKey) return;
    if (Math.abs(pointer.x - start.x) > 4) update(() => setViewRange(view, Math.min(start.time, pointer.time), Math.max(start.time, pointer.time)));
    else if (pointer.row) update(() => (view.row = view.row === pointer.row ? null : pointer.row ?? null));
  };
  timeline.onpointercancel = () => ([dragStart, brush.hidden] = [null, true]);
  timeline.onpointerleave = getElement("offsets").onpointerleave = (event) => showTooltip(event, null);
  timeline.ondblclick = getElement("reset").onclick = reset;
  timeline.addEventListener("wheel", (event) => {
    const { time, nsPerPixel } = getPointerPosition(event);
    // When the view is fully zoomed out, the wheel scrolls the page instead.
    if (event.deltaY > 0 && view.to - view.from >= view.data.to - view.data.from) return;
    event.preventDefault();
    showTooltip(event, null);
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX * nsPerPixel);
    else zoom(Math.exp(Math.max(-1, Math.min(1, event.deltaY / (event.deltaMode ? 10 : 300)))), time);
  }, { passive: false });
  timeline.onkeydown = (event) => {
    const middle = (view.from + view.to) / 2, step = (view.to - view.from) / 5;
    /** @type {Record<string, () => void>} */
    const keyHandlers = { "+": () => zoom(0.5, middle), "=": () => zoom(0.5, middle), "-": () => zoom(2, middle), 0: reset, ArrowLeft: () => pan(-step), ArrowRight: () => pan(step) };
    keyHandlers[event.key]?.();
  };
  getElement("offsets").onpointermove = (event) => {
    const time = getOffsetMapTime(view, event);
    showTooltip(event, time === null ? null : [formatTimestamp(time, 1e6), "Click to go there"]);
  };
  getElement("offsets").onclick = (event) => {
    const time = getOffsetMapTime(view, event);
    if (time !== null) update(() => setViewRange(view, time - 1e8, time + 1e8));
  };
}

async function main() {
  const root = document.documentElement;
  root.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
  const data = await unpackData();
  /** @type {View} */
  const view = { data, from: data.from, to: data.to, metric: "busy", row: null, finding: null, theme: readTheme() };
  let isFramePending = false;
  /** The inputs of the offset map's last drawing. It covers the whole run, so zooming needs no redraw. @type {unknown[]} */
  let lastDrawKey = [];
  const renderFrame = () => {
    isFramePending = false;
    drawView(view);
    const drawKey = [view.row, view.theme, getElement("offsets").clientWidth];
    if (drawKey.some((part, index) => part !== lastDrawKey[index])) drawOffsetMap(view);
    lastDrawKey = drawKey;
  };
  const update = (/** @type {() => void} */ applyChange) => {
    applyChange();
    if (!isFramePending) requestAnimationFrame(renderFrame);
    isFramePending = true;
  };
  buildHeaderAndControls(view, update);
  addInputHandlers(view, update);
  getElement("theme").onclick = () => update(() => {
    root.classList.toggle("dark");
    view.theme = readTheme();
  });
  addEventListener("resize", () => update(() => {}));
  renderFrame();
  document.body.dataset.drawnAt = `${performance.now()}`;
}

main();
