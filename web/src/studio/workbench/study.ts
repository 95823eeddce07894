// A sweep or a search, whose plot fills as its rows come.

import { type Axis, chart } from "../../chart";
import { SERIES } from "../../colours";
import { card, html, legend, pair, svg, table, withTip } from "../../dom";
import { count, seconds, si, ticks } from "../../format";
import { ask, Latest, type Line, type Row } from "../api";
import { button, command, field, input, invitation, Notice, row, tabs } from "../controls";
import { keep, state } from "../state";
import { devicesOf, requestOf } from "./request";

const KEYS = [
  "devices",
  "machine",
  "algorithm",
  "device.flops*",
  "device.memory_bandwidth*",
  "fabric.scale_up.bandwidth",
  "fabric.scale_out.bandwidth",
  "train.micro_batch",
  "train.dtype",
  "parallel.tensor",
];
/** A search chooses these. */
const OF_LAYOUT = /^(parallel\.|train\.(micro_batch|recompute))/;
const LISTED = 8;
const DRAW_EVERY_MS = 100;

function keysOf(own: Row | undefined): string[] {
  const all = Object.keys(own ?? {});
  return all.slice(0, Math.max(0, all.indexOf("time_s")));
}

/** For putting values such as `800 Gb/s` and `1.6 Tb/s` in order. */
function magnitude(text: string): number {
  const [, number, prefix = ""] = /^([\d.e+-]+)\s*([pnumkKMGTP](?=\w))?/.exec(text) ?? [];
  return Number(number) * 1000 ** (prefix ? "pnum kMGTP".indexOf(prefix.replace("K", "k")) - 4 : 0);
}

function plot(rows: Row[], isSweep: boolean): HTMLElement {
  const [keys, time] = [keysOf(rows[0]), (own: Row): number => Number(own.time_s)];
  const [across = "", ...others] = keys;
  const values = [...new Set(rows.map((own) => String(own[across])))].sort(
    (a, b) => magnitude(a) - magnitude(b) || a.localeCompare(b),
  );
  const place = (own: Row): number => (isSweep ? values.indexOf(String(own[across])) : Number(own.peak_memory_bytes));
  // A search's best points lie close together, so its axes do not start at zero.
  const spanning = (all: number[], show: Axis["show"], title?: string): Axis => {
    const [low, high] = [isSweep ? 0 : 0.97 * Math.min(...all), (isSweep ? 1.08 : 1.03) * Math.max(...all)];
    return { low, high, ticks: ticks(low, high, 5), show, title };
  };
  const every = Math.ceil(values.length / 7);
  const { root, x, y } = chart(
    "The time of each point",
    isSweep
      ? {
          low: -0.5,
          high: values.length - 0.5,
          ticks: [...values.keys()].filter((own) => own % every === 0),
          show: (own) => values[own] ?? "",
          title: across,
        }
      : spanning(rows.map(place), (own) => si(own, "B"), "peak memory"),
    spanning(rows.map(time), (own) => seconds(own, 3)),
  );
  const series = new Map<string, Row[]>();
  for (const own of rows) {
    const name = isSweep ? others.map((key) => `${key} = ${String(own[key])}`).join(", ") : "";
    (series.get(name) ?? series.set(name, []).get(name))?.push(own);
  }
  const names = [...series.keys()].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const colours = names.map((name, index): [string, string] => [SERIES[index % SERIES.length] ?? "", name]);
  for (const [colour, name] of colours) {
    const own = (series.get(name) ?? []).sort((a, b) => place(a) - place(b));
    if (isSweep)
      root.append(
        svg("polyline", {
          points: own.map((each) => `${x(place(each))},${y(time(each))}`).join(" "),
          fill: "none",
          stroke: colour,
          "stroke-width": 2,
        }),
      );
    for (const each of own) {
      const dot = svg("circle", {
        class: "point",
        cx: x(place(each)),
        cy: y(time(each)),
        r: 4,
        stroke: colour,
        fill: each.fits ? colour : "none",
      });
      root.append(
        withTip(dot, () => [
          seconds(time(each)),
          ...keys.map((key) => `${key} = ${String(each[key])}`),
          each.fits ? null : "does not fit in memory",
        ]),
      );
    }
  }
  return html("div", {}, root, names.length > 1 && legend(colours.slice(0, 12)));
}

export class StudyView {
  readonly root = html("div", { class: "stacked" });
  private readonly results = html("div", { class: "stacked" });
  private readonly notice = new Notice();
  private readonly bar = html("progress", { max: 1, "aria-label": "Progress" });
  private readonly starting = button("Start", () => this.start(), { class: "primary" });
  private readonly cancelling = button("Cancel", () => (this.jobs.cancel(), this.finish("cancelled")));
  private readonly jobs = new Latest((message) => (this.finish("none"), this.notice.show(message)));
  private drawing = 0;

  constructor() {
    const { study } = state;
    const note = html("p", { class: "note" });
    const explain = (): void => {
      note.textContent =
        study.kind === "sweep"
          ? "Runs every combination. Values are a list such as ring,torus, or a range such as 1..64, which doubles."
          : "Finds a model's fastest layouts that fit on this many devices. Any other workload needs a key to vary.";
    };
    const axes = study.vary.map((own, place) =>
      html(
        "div",
        { class: "fields two" },
        field(
          place ? "And" : "Vary",
          input(own[0], (key) => ((own[0] = key), keep()), { list: "study-keys", placeholder: "a key, or nothing" }),
        ).root,
        field(
          place ? "Its values" : "Values",
          input(own[1], (values) => ((own[1] = values), keep())),
        ).root,
      ),
    );
    const kinds = tabs(
      "Kind of study",
      { sweep: "Sweep", search: "Search" },
      study.kind,
      (kind) => ((study.kind = kind), keep(), explain()),
    );
    const suggestions = html("datalist", { id: "study-keys" }, ...KEYS.map((value) => html("option", { value })));
    this.root.append(
      card(
        "Design space",
        "",
        kinds,
        note,
        pair(...axes),
        suggestions,
        this.notice.root,
        row(this.starting, this.cancelling, this.bar),
      ),
      this.results,
    );
    explain();
    // The server ended it when the page went away.
    if (study.status === "running") this.run();
    else this.draw();
  }

  private start(): void {
    const { study, bench } = state;
    const areDevicesVaried = study.vary.some(([key]) => key.toLowerCase() === "devices");
    const request = {
      ...requestOf(bench, areDevicesVaried),
      vary: study.vary.filter(([key]) => key).map(([key, values]) => `${key}=${values}`),
    };
    if (bench.source === "none" || !request.workload) return this.notice.show("Choose a workload first.");
    if (study.kind === "search" && bench.source === "model") {
      Object.assign(request, { devices: devicesOf(bench), set: request.set.filter((own) => !OF_LAYOUT.test(own)) });
    }
    Object.assign(study, { request, shownKind: study.kind });
    this.run();
  }

  private run(): void {
    const { study } = state;
    Object.assign(study, { status: "running", rows: [], command: "" });
    this.bar.removeAttribute("value");
    this.notice.show();
    this.draw();
    const hear = (line: Line): void => {
      if (line.progress !== undefined) this.bar.value = line.progress;
      if (line.row) study.rows.push(line.row);
      study.command = line.command ?? study.command;
      if (line.progress === undefined) this.drawing ||= setTimeout(() => this.draw(), DRAW_EVERY_MS);
    };
    this.jobs.start(async (signal) => {
      const { rows } = await ask<{ rows: Row[] }>(study.shownKind, study.request ?? {}, { signal, hear });
      if (study.shownKind === "sweep") study.rows = rows;
      this.finish("done");
    });
  }

  private finish(status: typeof state.study.status): void {
    state.study.status = status;
    this.draw();
  }

  private draw(): void {
    const { study } = state;
    const isRunning = study.status === "running";
    clearTimeout(this.drawing);
    [this.drawing, this.starting.disabled, this.cancelling.disabled, this.bar.hidden] = [
      0,
      isRunning,
      !isRunning,
      !isRunning,
    ];
    keep();
    if (study.status === "none")
      return this.results.replaceChildren(
        invitation("Nothing has run yet", "Start with the values above, and the plot fills as each point ends."),
      );
    const [rows, failed] = [study.rows.filter((own) => own.time_s !== null), study.rows.filter((own) => own.error)];
    const [keys, best] = [
      keysOf(rows[0]),
      rows.toSorted((a, b) => Number(b.fits) - Number(a.fits) || Number(a.time_s) - Number(b.time_s)),
    ];
    const listing = table(
      [
        ...keys.map((key) =>
          key
            .split(".")
            .slice(-2)
            .join(".")
            .replace(/^(parallel|train)\./, ""),
        ),
        "Time>",
        "Bottleneck",
      ],
      best
        .slice(0, LISTED)
        .map((own) => [
          ...keys.map((key) => String(own[key] ?? "")),
          seconds(Number(own.time_s)),
          own.fits ? String(own.bottleneck ?? "") : "does not fit",
        ]),
    );
    const title = `${count(rows.length, "point")}${{ running: " so far", cancelled: ", then cancelled", done: "" }[study.status]}`;
    const note = failed.length
      ? `${count(failed.length)} failed, the first with: ${String(failed[0]?.error)}`
      : "The table has the fastest. A hollow point does not fit in memory.";
    const views = rows.length ? [plot(rows, study.shownKind === "sweep"), listing] : [];
    this.results.replaceChildren(
      card(title, note, study.shownKind === "sweep" ? pair(...views) : html("div", { class: "stacked" }, ...views)),
      study.command && command(study.command),
    );
  }
}
