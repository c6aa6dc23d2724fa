// Drives a report's page in Chromium: `node page.mjs check|compare|hover|tasks|time|shoot PAGE [SCREENSHOT [dark]]`.

import assert from "node:assert/strict";
import { execFileSync, execSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const [action, file, screenshotPath, colourScheme] = process.argv.slice(2);
const browser = await chromium.launch({
  executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, colorScheme: colourScheme ?? "light" });
const pageErrors = [];
page.on("console", (message) => pageErrors.push(`console: ${message.text()}`));
page.on("pageerror", (error) => pageErrors.push(`error: ${error.stack}`));
page.on("dialog", (dialog) => pageErrors.push(`dialog: ${dialog.message()}`));
page.on("request", (request) => request.url().startsWith("file:") || pageErrors.push(`request: ${request.url()}`));

const waitForFrame = () => page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))));
const getText = async (selector) => waitForFrame().then(() => page.locator(selector).first().innerText());
const getViewRange = async () => (await getText("#range")).match(/[\d.]+/g).map(Number);
const getCanvasImage = (selector) => page.locator(selector).evaluate((canvas) => canvas.toDataURL());

/** Expects the page of tests/cli/report.rs: four CPUs, and on CPU 1 a task with a malicious name from 200 to 230 ms of every second. */
async function checkInteractions() {
  const maliciousName = "</script><img src=x onerror=alert(1)>\\u{1b}[2J";
  assert.ok((await getText(".finding")).includes(maliciousName) && (await getText("#tasks")).includes(maliciousName));
  assert.deepEqual(await getViewRange(), [0, 8]);
  const initialImage = await getCanvasImage("#heat");

  await page.click(".finding");
  assert.deepEqual(await getViewRange(), [0.185, 0.245]);
  assert.notEqual(await getCanvasImage("#heat"), initialImage);
  assert.match(await getText("#tasks"), /7\s+30 ms\s+50\.0%/);
  const heat = await page.locator("#heat").boundingBox();
  const [x, y] = [heat.x + heat.width / 2, heat.y + 44 + 72];
  await page.mouse.move(x, y);
  assert.ok((await getText("#tip")).startsWith(maliciousName) && (await getText("#tip")).includes("ran 30 ms on CPU 1 from 0.200000s"));
  await page.mouse.move(x, y + 48);
  assert.match(await getText("#tip"), /CPU 2 at 0\.21\d+s\nbusy 0%/);

  await page.mouse.wheel(0, -300);
  const [from, to] = await waitForFrame().then(getViewRange);
  assert.ok(from > 0.195 && to < 0.235, `${from} ${to}`);
  await page.click("#reset");
  await page.mouse.move(x, y);
  await page.mouse.down();
  await page.mouse.move(heat.x + heat.width - 1, y);
  await page.mouse.up();
  assert.ok((await getViewRange())[0] > 3.5 && (await getViewRange())[1] > 7.9);
  await page.keyboard.press("0");
  assert.deepEqual(await getViewRange(), [0, 8]);

  await page.locator("#offsets").click({ position: { x: 100, y: 6 + 242 * 0.215 } });
  assert.match(await getText("#tasks"), /30 ms\s+15\.0%/);
  const lightImage = await getCanvasImage("#offsets");
  await page.click("#theme");
  assert.notEqual(await waitForFrame().then(() => getCanvasImage("#offsets")), lightImage);
  assert.equal(await page.locator("img").count(), 0);
}

const NANOSECONDS = { ns: 1, µs: 1e3, ms: 1e6, s: 1e9, min: 6e10 };

function parseDuration(text) {
  const [, value, unit] = text.match(/([\d.]+) (\S+)/);
  return value * NANOSECONDS[unit];
}

/** Returns the sums of the times of each name in `rows`, where each row is `[name, ...times]`. */
function sumByName(rows) {
  const sums = new Map();
  for (const [name, ...times] of rows) sums.set(name, times.map((time, index) => time + (sums.get(name)?.[index] ?? 0)));
  return sums;
}

/** Runs `report` for the page's range and the row `rowLabel`, and returns the run, wait and throttled time by process name. */
async function runReport(rowLabel) {
  const [, kind, number] = rowLabel.match(/^on (\w+) ?(\d*)/);
  const selection = { all: ["run.uhr"], CPU: ["run.uhr", "-C", number], command: ["run.uhr"], rank: ["run.uhr"] }[kind];
  const range = (await getText("#range")).split(" ");
  const readReport = (files) => JSON.parse(execFileSync(process.env.U, ["report", "--format", "json", ...files, ...range]));
  if (kind === "rank" || kind === "command") {
    const command = readReport(selection).commands[Number(number)];
    return new Map([["all", [command.run_ns, command.wait_ns]]]);
  }
  return sumByName(readReport(selection).processes.map((process) => [process.name, process.run_ns, process.wait_ns, process.throttled_ns ?? 0]));
}

/** Compares the table in the current view with the report. Returns whether the table is marked as an estimate. */
async function compareView(cpuCount) {
  const note = await getText("#tasks-note"), expected = await runReport(note);
  const cells = await page.locator("#tasks tr").evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));
  const taskCells = cells.filter(([name]) => !["(interrupts)", "(unattributed)"].includes(name));
  const getName = (name) => (expected.has("all") ? "all" : name);
  const hasThrottledColumn = await page.locator("#throttled-heading").isVisible();
  const actualTimes = sumByName(taskCells.map(([name, , run, , runnable, throttledText]) => {
    const throttled = hasThrottledColumn && /\d/.test(throttledText) ? parseDuration(throttledText) : 0;
    return [getName(name), parseDuration(run), runnable ? parseDuration(runnable) + throttled : NaN, throttled];
  }));
  const isEstimate = note.includes("estimate"), hasMore = taskCells.some(([name]) => name.endsWith(" more)"));
  assert.ok(taskCells.every(([, , run]) => run.startsWith("~") === isEstimate), note);
  // An estimate is off by at most a step at each edge, and exact times by the rounding of steal within a slice.
  const tolerance = cpuCount * (isEstimate ? 2 * parseDuration(note.split("steps of ")[1]) : 50e3);
  const context = `${await getText("#range")} ${note}: ${JSON.stringify([cells, [...expected]])}`;
  const assertClose = (actual, expectedValue, scale = 1) => assert.ok(Math.abs(actual - expectedValue) <= 0.006 * expectedValue + scale * tolerance, `${actual} is not ${expectedValue} in ${context}`);
  const sumRun = (times) => [...times.values()].reduce((sum, [run]) => sum + run, 0);
  assertClose(sumRun(actualTimes), sumRun(expected));
  for (const [name, [run, wait, throttled]] of expected) {
    if (hasMore && !actualTimes.has(name)) continue;
    const [actualRun, actualWait, actualThrottled] = actualTimes.get(name) ?? [0, 0, 0];
    // In a truncated table, one name's time can be split between a listed process and the "more" row.
    if (hasMore && (actualRun < run || Number.isNaN(actualWait))) continue;
    assertClose(actualRun, run);
    assertClose(actualWait, wait, isEstimate ? 10 : 1);
    if (throttled !== undefined) assertClose(actualThrottled, throttled, isEstimate ? 10 : 1);
  }
  return isEstimate;
}

/** Zooms to seeded random ranges and rows of the page of `run.uhr`. Prints the counts of exact and of estimated views. */
async function compareRandomViews() {
  let state = 12345;
  const getRandom = () => (state = (state * 48271) % 2147483647) / 2147483647;
  const fullReport = JSON.parse(execFileSync(process.env.U, ["report", "--format", "json", "run.uhr"]));
  const rowCount = fullReport.cpus.length + fullReport.commands.length, counts = [0, 0];
  for (let round = 0; round < 16; round++) {
    await page.click("#reset");
    await page.locator("#heat").scrollIntoViewIfNeeded();
    const heat = await page.locator("#heat").boundingBox(), row = round % (rowCount + 1);
    const rowHeight = (heat.height - 48) / rowCount;
    await page.mouse.move(heat.x + 92 + getRandom() * (heat.width - 93), heat.y + 44 + (Math.min(row, rowCount - 1) + 0.5) * rowHeight);
    if (row < rowCount) await page.mouse.down().then(() => page.mouse.up());
    for (let step = round < 2 ? 0 : 1 + Math.floor(getRandom() * 8); step > 0; step--) await page.mouse.wheel(0, -200 - 100 * getRandom());
    await waitForFrame();
    counts[Number(await compareView(fullReport.cpus.length))]++;
  }
  console.log(JSON.stringify(counts));
}

/** Expects a 300 ms page of one CPU, which switches from `first` to `second` at 150 ms and has 100 waiting tasks at 250 ms. */
async function checkTooltips() {
  await page.locator("#heat").scrollIntoViewIfNeeded();
  const hoverAt = async (fraction, offsetPixels) => {
    const heat = await page.locator("#heat").boundingBox();
    await page.mouse.move(heat.x + 92 + fraction * (heat.width - 92) + offsetPixels, heat.y + 60);
    return getText("#tip");
  };
  assert.match(await hoverAt(0.5, -0.6), /^first/);
  assert.match(await hoverAt(0.5, 0.6), /^second/);
  await page.getByRole("button", { name: "Waiting" }).click();
  assert.match(await hoverAt(250 / 300, 0), /waiting (9999|10000)\.?\d?% of a CPU/);
}

/** Prints, in milliseconds, the time to the first frame, and the median and maximum frame time while zooming in and out. */
async function measureFrameTimes() {
  const frameTimes = await page.evaluate(async () => {
    const [timeline, times] = [document.getElementById("timeline"), []];
    for (let step = 0; step < 60; step++) {
      await new Promise(requestAnimationFrame);
      const start = performance.now();
      timeline.dispatchEvent(new WheelEvent("wheel", { deltaY: step < 30 ? -80 : 80, clientX: 130, clientY: 400 }));
      await new Promise(requestAnimationFrame);
      times.push(performance.now() - start);
    }
    return times.sort((a, b) => a - b);
  });
  console.log(await page.evaluate(() => document.body.dataset.drawnAt), frameTimes[30], frameTimes[59]);
}

async function takeScreenshot() {
  if (process.env.FINDING) await page.locator(".finding").nth(process.env.FINDING - 1).click();
  await waitForFrame();
  await page.screenshot({ path: screenshotPath, fullPage: true });
}

async function printTaskTable() {
  console.log(await getText("#tasks"));
}

const ACTIONS = { check: checkInteractions, compare: compareRandomViews, hover: checkTooltips, tasks: printTaskTable, time: measureFrameTimes, shoot: takeScreenshot };

try {
  await page.goto(pathToFileURL(file).href);
  await page.waitForSelector("body[data-drawn-at]", { timeout: 20_000 });
  await ACTIONS[action]();
} finally {
  await browser.close();
  assert.deepEqual(pageErrors, []);
}
