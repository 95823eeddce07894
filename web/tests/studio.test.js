// Both journeys of the studio, in headless Chromium on the real server. SCREENSHOTS names a folder for pictures of them.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { browser, ROOT } from "./browser.js";
import { serve } from "./server.js";

const UNITS = { ns: 1e-9, µs: 1e-6, us: 1e-6, ms: 1e-3, s: 1 };
const LATE_MS = 150;
const MARKUP = "<img src=x onerror=alert(1)>";
const SCALE = `// ${MARKUP}\n__kernel void scale(__global const float *from, __global float *to) { to[get_global_id(0)] = 2 * from[get_global_id(0)]; }\n`;

/** Requires that the page neither fails nor asks another server for anything. */
async function visit(context, files, settings = {}) {
  const server = await serve(context, files);
  const [page, faults] = [await browser.newPage({ viewport: { width: 1440, height: 1000 }, ...settings }), []];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => faults.push(message.text()));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on(
    "request",
    (request) =>
      /^(data|blob):/.test(request.url()) || request.url().startsWith(server.url) || faults.push(request.url()),
  );
  context.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  // Every answer is late, so that a test which does not wait for one fails on a quick machine too.
  await page.route("**/api/*", (route) => sleep(LATE_MS).then(() => route.continue().catch(() => {})));
  await page.goto(server.url);
  const click = (name, role = "button") => page.getByRole(role, { name, exact: true }).click();
  const settle = async (picture) => {
    await page.waitForFunction(() => !document.querySelector("[aria-busy=true]"));
    assert.doesNotMatch(await page.locator("body").innerText(), /NaN|undefined|Infinity/);
    if (picture && process.env.SCREENSHOTS) {
      await sleep(600);
      await page.screenshot({ path: join(process.env.SCREENSHOTS, `${picture}.png`), fullPage: true });
    }
  };
  return { ...server, page, click, settle, field: (label) => page.getByLabel(label, { exact: true }) };
}

async function secondsIn(locator) {
  const [number, unit] = (await locator.innerText()).split(/\s/);
  return Number(number) * UNITS[unit];
}

/** The time in `part`, which the command under it must give too. */
async function reproduced({ reproduce, settle }, part, time) {
  await part.locator(time).waitFor();
  await settle();
  const [shown, result] = [
    await secondsIn(part.locator(time)),
    reproduce(await part.locator(".command code").innerText()),
  ];
  assert.ok(Math.abs(shown / result.time_s - 1) < 1e-3, `${shown} against ${result.time_s}`);
  return result;
}

const answerOf = (studio) => reproduced(studio, studio.page.locator(".answer"), ".tile.first b");
const scheduleOf = (studio, policy) =>
  reproduced(
    studio,
    studio.page.locator(".schedule", { has: studio.page.getByRole("heading", { name: policy, exact: true }) }),
    ".makespan",
  );

test("a model follows the sliders, is pinned and explained, and outlasts a reload", async (context) => {
  const studio = await visit(context);
  const { page, click, settle, field } = studio;
  await page.getByAltText("The machine's fabrics").waitFor();
  await settle("workbench-empty");
  await click("Llama 3 70B on 1,024 H100s");
  const first = await answerOf(studio);
  assert.equal(first.devices, 1024);
  await settle("workbench");
  await click("Pin this run");

  await field("scale_out links").fill("-4");
  assert.ok((await answerOf(studio)).time_s > 1.05 * first.time_s);
  assert.match(await page.locator(".limit").innerText(), /Bottleneck: \w/);
  await click("Pin this run");
  await click("Reset");
  await field("Matrix rate").press("End");
  assert.ok((await answerOf(studio)).time_s < 0.7 * first.time_s);
  await field("Devices").press("ArrowRight");
  const last = await answerOf(studio);
  assert.equal(last.devices, 2048);
  await settle("pins");

  await page.reload();
  assert.equal((await answerOf(studio)).time_s, last.time_s);
  assert.equal(await page.getByRole("button", { name: "Load" }).count(), 2);
  await page.getByRole("button", { name: "Load" }).first().click();
  assert.equal((await answerOf(studio)).time_s, first.time_s);

  await click("Program", "tab");
  await settle();
  const loop = page.locator(".tree details details").first();
  assert.equal(await loop.locator(".line").count(), 1);
  await loop.locator("summary").click();
  await loop.locator(".branch .line").first().waitFor();
  await settle("program");
  await click("Explanation", "tab");
  await page.getByRole("heading", { name: "In short" }).waitFor();
  await settle("explanation");
  await page.keyboard.press("ArrowRight");
  await page.locator("canvas").first().waitFor();
  await settle("timeline");

  await field("Tensor").fill("7");
  await page
    .locator(".field", { has: field("Tensor") })
    .getByRole("alert")
    .waitFor();
  await settle("workbench-error");
});

test("a dropped dump is swept, a long sweep is cancelled, and a search ends", async (context) => {
  const studio = await visit(context, {}, { colorScheme: "dark" });
  const { page, click, settle, field, reproduce } = studio;
  const dropped = await page.evaluateHandle(
    (text) => {
      const own = new window.DataTransfer();
      own.items.add(new window.File([text], "it's <b>a $step.hlo"));
      return own;
    },
    readFileSync(join(ROOT, "examples/step.hlo"), "utf8"),
  );
  await page.locator(".workbench").dispatchEvent("drop", { dataTransfer: dropped });
  assert.equal((await answerOf(studio)).file, "uploads/it's <b>a $step.hlo");
  assert.match(await page.locator(".answer h2").first().innerText(), /^it's <b>a \$step.hlo on dgx-h100, 8 devices/);
  await field("Devices").fill("4");
  assert.equal((await answerOf(studio)).devices, 128);
  await settle("dark");

  await click("Sweep and search", "tab");
  await click("Start");
  await page.getByRole("heading", { name: "6 points", exact: true }).waitFor();
  assert.equal(await page.locator(".point").count(), 6);
  const { rows } = reproduce(await page.locator("[role=tabpanel] .command code").innerText());
  const best = await secondsIn(page.locator("[role=tabpanel] tbody tr").first().locator("td").nth(1));
  assert.ok(Math.abs(best / Math.min(...rows.map((own) => own.time_s)) - 1) < 1e-3);
  await settle("sweep");

  await field("And").fill("seed");
  await field("Its values").fill([...Array(1500).keys()].join());
  await click("Start");
  await page.getByRole("heading", { name: /^[1-9]\d+ points so far/ }).waitFor();
  await click("Cancel");
  await page.getByRole("heading", { name: /points, then cancelled/ }).waitFor();

  await click("Transformer", "tab");
  await field("Data").fill("8");
  await field("Batch").fill("16");
  await field("And").fill("");
  await field("Vary").fill("devices");
  await field("Values").fill("8,32");
  await click("Start");
  await page.getByRole("heading", { name: "2 points", exact: true }).waitFor();
  assert.equal(await page.locator(".point").count(), 2);
  await field("Vary").fill("");
  await click("Search", "tab");
  await click("Start");
  await page.getByRole("heading", { name: /^\d+ points$/ }).waitFor();
  const layouts = reproduce(await page.locator("[role=tabpanel] .command code").innerText()).rows;
  const fastest = await secondsIn(page.locator("[role=tabpanel] tbody tr").first().locator("td").nth(-2));
  assert.ok(Math.abs(fastest / layouts[0].time_s - 1) < 1e-3);
  await settle("search");
});

test("a kernel graph is drawn, edited, saved, scheduled and pinned", async (context) => {
  const studio = await visit(context);
  const { page, click, settle, field } = studio;
  const [nodes, edges] = [page.locator(".node"), page.locator(".edge")];
  const port = (node, side) => nodes.nth(node).locator(`.port.${side}`).first();
  await click("Kernel graphs", "tab");
  await field("Search").fill("softmax");
  await click("Preview softmax");
  await page.getByText("__kernel").waitFor();
  await settle("editor-empty");
  await field("Search").fill("");
  for (const [place, name] of ["matmul", "softmax", "transpose"].entries()) {
    await click(`Add ${name}`);
    await nodes.nth(place).waitFor();
  }
  await port(0, "outputs").dragTo(port(1, "inputs"));
  await port(1, "outputs").press("Enter");
  await port(2, "inputs").press("Enter");
  await port(2, "outputs").dragTo(port(0, "inputs"));
  await page.getByText("That would close a cycle: 2 → 0 → 1 → 2.").waitFor();
  assert.deepEqual([await edges.count(), await page.locator(".edge.unequal").count()], [2, 0]);

  await nodes.nth(2).locator(".title").click();
  await field("dataset").fill("oops(");
  await field("dataset").press("Tab");
  await page
    .locator(".field", { has: field("dataset") })
    .getByRole("alert")
    .waitFor();
  await field("GPUs").fill("2");
  await field("Runs on").getByText("gpu1").waitFor({ state: "attached" });
  assert.equal(await field("dataset").inputValue(), "oops(");
  await field("GPUs").fill("1");
  await field("dataset").fill("256");
  await field("dataset").press("Tab");
  await page.locator(".edge.unequal").waitFor();
  await settle("editor-mismatch");
  await click("Undo");
  assert.equal(await page.locator(".edge.unequal").count(), 0);
  await click("JSON", "tab");
  const text = page.getByLabel("Its spec");
  await text.fill(JSON.stringify({ ...JSON.parse(await text.inputValue()), localWorkSize: "[4, 4]" }));
  await text.press("Tab");
  await page.getByRole("button", { name: "Redo", disabled: true }).waitFor();
  await click("Form", "tab");
  assert.equal(await field("In a group").inputValue(), "[4, 4]");

  const before = await nodes.nth(1).boundingBox();
  await nodes.nth(1).press("ArrowDown");
  assert.ok((await nodes.nth(1).boundingBox()).y > before.y);
  await nodes.nth(1).press("Delete");
  assert.deepEqual([await nodes.count(), await edges.count()], [2, 0]);
  await page.keyboard.press("Control+z");
  await click("Lay out");
  const lefts = await nodes.evaluateAll((all) => all.map((own) => own.offsetLeft));
  assert.ok(lefts[0] < lefts[1] && lefts[1] < lefts[2]);

  const save = async () => (await click("Save"), page.getByText("Saved", { exact: true }).waitFor());
  await save();
  await field("graphsage").check();
  const free = await scheduleOf(studio, "heft");
  assert.equal((await scheduleOf(studio, "graphsage")).tasks.length, 3);
  await nodes.nth(0).locator(".title").click();
  await field("Runs on").selectOption("gpu");
  await save();
  const pinned = await scheduleOf(studio, "heft");
  assert.ok(pinned.time_s > free.time_s);
  assert.match(pinned.tasks.find((own) => own.id === "0").device, /^gpu/);

  await page.reload();
  assert.equal((await scheduleOf(studio, "heft")).time_s, pinned.time_s);
  await click("Clear");
  await field("Open").selectOption("graph.dag");
  await nodes.nth(2).waitFor();
  assert.equal((await scheduleOf(studio, "heft")).time_s, pinned.time_s);

  await click("Clear");
  await click("Attention");
  await nodes.nth(3).locator(".title").click();
  await settle("editor");
  await click("Theme: auto");
  await click("Theme: light");
  await settle("editor-dark");
});

test("a folder's own kernel has ports, and its source stays text", async (context) => {
  const studio = await visit(context, { "mine/scale.cl": SCALE });
  const { page, click, field } = studio;
  await click("Kernel graphs", "tab");
  await field("From").selectOption("mine");
  await click("Preview scale");
  await page.getByText(MARKUP).first().waitFor();
  await click("Add to the graph");
  await field("Input from of node 0").waitFor();
  await field("Output to of node 0").waitFor();
  await page.keyboard.press("Control+s");
  await page.getByText("Saved", { exact: true }).waitFor();
  assert.equal((await scheduleOf(studio, "heft")).tasks[0].kernel, "scale");
});

test("every example runs, and a drawing of version 1 opens as it was", async (context) => {
  const drawing = readFileSync(join(ROOT, "crates/windtunnel/tests/fixtures/drawing-version-1.dag"));
  const studio = await visit(context, { "old.dag": drawing });
  const { page, click, field } = studio;
  await page.locator(".answer button").nth(2).waitFor();
  for (const name of await page.locator(".answer button").allInnerTexts()) {
    await click(name);
    assert.ok((await answerOf(studio)).fits, name);
    await click("File", "tab");
  }
  await click("Kernel graphs", "tab");
  await click("An image filter");
  await page.locator(".edge").nth(3).waitFor({ state: "attached" });
  assert.equal(await page.locator(".edge.unequal").count(), 0);
  await field("Open").selectOption("old.dag");
  await page.getByText("Saved", { exact: true }).waitFor();
  const places = await page
    .locator(".node")
    .evaluateAll((all) => all.map((own) => `${own.offsetLeft},${own.offsetTop}`));
  assert.deepEqual(places, ["40,120", "320,48"]);
  assert.deepEqual(
    (await scheduleOf(studio, "all-gpu")).tasks.map((own) => own.device),
    ["gpu", "cpu"],
  );
});

test("a folder of traces is offered as one workload", async (context) => {
  const trace = JSON.parse(readFileSync(join(ROOT, "examples/trace.json"), "utf8"));
  const ofRank = (rank) => JSON.stringify({ ...trace, distributedInfo: { ...trace.distributedInfo, rank } });
  const studio = await visit(
    context,
    Object.fromEntries([...Array(8).keys()].map((own) => [`job/${own}.json`, ofRank(own)])),
  );
  await studio.click("File", "tab");
  await studio.field("In the studio's folder").selectOption("job");
  const { devices, warnings } = await answerOf(studio);
  assert.deepEqual([devices, warnings.some((own) => own.code === "one-rank")], [8, false]);
});
