// Runs that were pinned, side by side.

import { card, html, legend, table } from "../../dom";
import { count, fileName, seconds, si } from "../../format";
import { partsOf, stack } from "../../views/summary";
import type { Shown } from "../api";
import { button, command, input, invitation, row } from "../controls";
import { type Bench, keep, state } from "../state";
import { factorOf } from "./request";
import type { Quick } from "./workbench";

export function pin(own: Shown<Quick>, bench: Bench): void {
  const { time_s, devices, breakdown, peak_memory_bytes, fits } = own.run;
  const moved = Object.entries(bench.powers).filter(([key, power]) => power && key !== "devices");
  const changes = moved.map(([key, power]) => `, ${key.split(".")[1] ?? key} ×${factorOf(power)}`);
  const name = `${fileName(own.run.file)} on ${fileName(own.run.machine)}${changes.join("")}`;
  const bottleneck = own.cause_names[0]?.replace(/^the /, "") ?? "";
  state.pins.push({
    name,
    bench,
    command: own.command,
    bottleneck,
    run: { time_s, devices, breakdown, peak_memory_bytes, fits },
  });
  keep();
}

export function comparison(use: (bench: Bench) => void, redraw: () => void): HTMLElement {
  const { pins } = state;
  const first = pins[0]?.run;
  if (!first)
    return invitation("No run is pinned", "Pin a run, change something, and pin again to see both side by side.");
  const longest = Math.max(...pins.map((own) => own.run.time_s));
  const rows = pins.map((own, place) => [
    input(own.name, (name) => ((own.name = name), keep()), {
      "aria-label": `Name of pinned run ${place + 1}`,
      class: "name",
    }),
    count(own.run.devices),
    seconds(own.run.time_s),
    `${(first.time_s / own.run.time_s || 1).toFixed(2)}×`,
    stack(partsOf(own.run), longest),
    own.bottleneck,
    html("span", own.run.fits ? {} : { class: "bad", title: "It does not fit" }, si(own.run.peak_memory_bytes, "B")),
    row(
      button("Load", () => use(own.bench), { class: "quiet" }),
      button("Remove", () => (pins.splice(place, 1), keep(), redraw()), { class: "quiet" }),
    ),
  ]);
  return card(
    "Pinned runs",
    "Speed-ups are over the first.",
    table(["Run", "Devices>", "Time>", "Speed-up>", "The mean device", "Bottleneck", "Memory>", ""], rows),
    legend(partsOf(first).map(([colour, name]) => [colour, name])),
    html(
      "details",
      {},
      html("summary", {}, "Their commands"),
      html("div", { class: "stacked" }, ...pins.map((own) => command(own.command))),
    ),
  );
}
