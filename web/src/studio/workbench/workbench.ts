// One workload on one machine, whose answer follows every change.

import type { Report, Run } from "../../data";
import { card, type Child, empty, html, pair, table } from "../../dom";
import { count, fileName, si } from "../../format";
import { memory, roofline } from "../../views/device";
import { fabric, hottestLinks, matrix, picture } from "../../views/network";
import { causes, operations, sensitivities } from "../../views/path";
import { breakdown, figures, findings, warnings } from "../../views/summary";
import { timeline } from "../../views/timeline";
import { ask, Latest, type Shown } from "../api";
import { button, command, invitation, problem, tabs } from "../controls";
import { type Bench, keep, state, type State } from "../state";
import { comparison, pin } from "./compare";
import { Inputs, type Rate } from "./inputs";
import { type Outline, program } from "./program";
import { EXAMPLES, machineSettings, requestOf } from "./request";
import { StudyView } from "./study";

export interface Quick {
  run: Run & { model?: { config: Parameters<Inputs["showDefaults"]>[0] } };
  causes: Run["causes"];
  cause_names: string[];
}

interface Drawing {
  description: string;
  rates: Rate[];
  svg: string;
  fabrics: {
    name: string;
    topology: string;
    shape: string;
    devices: number;
    copies: number;
    switches: number;
    links: number;
    bisection_bandwidth: number;
  }[];
}

const TABS: Record<State["tab"], string> = {
  machine: "Machine",
  explain: "Explanation",
  timeline: "Timeline",
  program: "Program",
  compare: "Pinned runs",
  study: "Sweep and search",
};
/** What takes several runs waits so long for the sliders to rest. */
const REST_MS = 250;

function machineView(own: Shown<Drawing>): Child[] {
  const rows = own.fabrics.map((each) => [
    each.name,
    `${each.topology}, ${each.shape}`,
    ...[each.devices, each.copies, each.switches, each.links].map((value) => count(value)),
    si(each.bisection_bandwidth, "B/s"),
  ]);
  const listing = table(["Fabric", "Topology", "Devices>", "Copies>", "Switches>", "Links>", "Bisection>"], rows);
  return [
    card(
      fileName(state.bench.machine),
      own.description,
      rows.length ? listing : empty("One device uses no fabric."),
      rows.length > 0 && picture(own.svg, "The machine's fabrics"),
    ),
    command(own.command),
  ];
}

function explanation({ run, ...report }: Report): Child[] {
  return [
    findings(run),
    pair(sensitivities(run), roofline(report.roofline, run)),
    operations(run),
    pair(matrix(report.traffic), hottestLinks(run)),
    fabric(report.fabric_svg),
  ];
}

export function workbench(): HTMLElement {
  const [answer, detail] = [
    html("div", { class: "stacked answer", "aria-live": "polite" }),
    html("div", { class: "stacked", role: "tabpanel" }),
  ];
  const [inputs, study] = [new Inputs(update), new StudyView()];
  const runs = new Latest((message) => {
    inputs.showError(message);
    [latest, answer.ariaBusy] = [null, "false"];
    answer.replaceChildren(card("This cannot run", "", problem(message)));
    drawDetail();
  });
  const details = new Latest(
    (message) => (
      (detail.ariaBusy = "false"),
      detail.replaceChildren(card("There is nothing to show", "", problem(message)))
    ),
  );
  const rates = new Latest(() => inputs.showRates([]));
  let [latest, resting, ratesFor]: [Shown<Quick> | null, number, string] = [null, 0, ""];
  let explained: { request: string; answer: Shown<{ report: Report }> } | null = null;

  function use(bench: Partial<Bench>): void {
    Object.assign(state.bench, structuredClone(bench));
    inputs.draw();
    update();
  }

  async function views(signal: AbortSignal): Promise<Child[]> {
    const request = requestOf(state.bench);
    if (state.tab === "machine")
      return machineView(await ask("machine", { ...request, devices: latest?.run.devices }, { signal }));
    if (!latest) return [card(TABS[state.tab], "", empty("It needs a workload that runs."))];
    if (state.tab === "program") {
      const outline = await ask<Shown<Outline>>("program", request, { signal });
      return [program(outline), command(outline.command)];
    }
    if (explained?.request !== JSON.stringify(request))
      explained = { request: JSON.stringify(request), answer: await ask("explain", request, { signal }) };
    const { report } = explained.answer;
    const cards =
      state.tab === "explain"
        ? explanation(report)
        : [timeline(report.timeline), pair(memory(report.timeline, report.run), html("div"))];
    return [...cards, command(explained.answer.command)];
  }

  function drawDetail(): void {
    // Drawing it a second time would close what the user has opened meanwhile.
    clearTimeout(resting);
    if (state.tab === "compare" || state.tab === "study") {
      details.cancel();
      detail.ariaBusy = "false";
      if (state.tab === "compare") detail.replaceChildren(comparison(use, drawDetail));
      else if (!study.root.isConnected) detail.replaceChildren(study.root);
      return;
    }
    detail.ariaBusy = "true";
    details.start(async (signal) => {
      const children = await views(signal);
      if (signal.aborted) return;
      detail.replaceChildren(...children.filter((own) => own instanceof Node));
      detail.ariaBusy = "false";
    });
  }

  function show(own: Shown<Quick>, bench: Bench): void {
    const run = { ...own.run, causes: own.causes };
    const title = html("h2", {}, `${fileName(run.file)} on ${fileName(run.machine)}, ${count(run.devices, "device")}`);
    const limit =
      own.cause_names[0] &&
      html("span", { class: "limit" }, "Bottleneck: ", html("b", {}, own.cause_names[0].replace(/^the /, "")));
    const pinning = button("Pin this run", () => (pin(own, bench), choose("compare")), { class: "primary" });
    answer.replaceChildren(
      html("div", { class: "row heading" }, title, limit, pinning),
      figures(run),
      pair(causes(run, own.cause_names), breakdown(run)),
      ...(run.warnings.length ? [warnings(run)] : []),
      command(own.command),
    );
  }

  function update(): void {
    const [bench, request] = [structuredClone(state.bench), requestOf(state.bench)];
    keep();
    clearTimeout(resting);
    details.cancel();
    const machine = { machine: bench.machine, set: machineSettings(bench) };
    if (JSON.stringify(machine) !== ratesFor)
      rates.start(async (signal) => inputs.showRates((await ask<Drawing>("machine", machine, { signal })).rates));
    ratesFor = JSON.stringify(machine);
    if (bench.source === "none" || !request.workload) {
      runs.cancel();
      inputs.showError();
      [latest, answer.ariaBusy] = [null, "false"];
      const examples = Object.entries(EXAMPLES).map(([name, own]) => button(name, () => use(own)));
      answer.replaceChildren(
        invitation(
          "How long will it take, and why?",
          "Fill in a transformer, drop a compiler's dump or a trace on this page, or start from an example.",
          ...examples,
        ),
      );
      return drawDetail();
    }
    answer.ariaBusy = "true";
    runs.start(async (signal) => {
      latest = await ask<Shown<Quick>>("run", request, { signal });
      inputs.showError();
      inputs.showDefaults(latest.run.model?.config ?? {});
      show(latest, bench);
      if (runs.isOutdated) return;
      if (bench.source === "file" && !request.devices && state.bench.fileDevices !== latest.run.devices) {
        state.bench.fileDevices = latest.run.devices;
        keep();
        inputs.drawSliders();
      }
      [answer.ariaBusy, detail.ariaBusy] = ["false", String(state.tab !== "study")];
      resting = setTimeout(drawDetail, REST_MS);
    });
  }

  function choose(tab: State["tab"]): void {
    [...strip.children].at(Object.keys(TABS).indexOf(tab))?.dispatchEvent(new Event("click"));
  }

  const strip = tabs("Views of the run", TABS, state.tab, (tab) => {
    state.tab = tab;
    keep();
    detail.replaceChildren(card(TABS[tab], "", empty("Working…")));
    drawDetail();
  });
  const root = html("div", { class: "workbench" }, inputs.root, html("main", {}, answer, strip, detail));
  root.addEventListener(
    "drop",
    (event) => event.dataTransfer?.files.length && void inputs.upload([...event.dataTransfer.files]),
  );
  window.addEventListener("themechange", () => state.tab === "timeline" && drawDetail());
  update();
  if (state.tab === "compare" || state.tab === "study") drawDetail();
  return root;
}
