// The critical path, and what would shorten it.

import { GREY, ofCause } from "../colours";
import type { Run } from "../data";
import { card, type Child, empty, html, swatch, table } from "../dom";
import { count, ending, fileName, percent, seconds } from "../format";

const LISTED = 10;
const LEAST_SHARE = 0.0005;

/** Each row has a name, a length from 0 to 1, a colour and its figures. */
function bars(rows: [Child, number, string, string, string][]): HTMLElement {
  const cells = rows.flatMap(([name, length, colour, ...figures]) => [
    html("span", {}, name),
    html(
      "span",
      { class: "track" },
      html("span", { style: `background:${colour};width:${percent(Math.max(0, length))}` }),
    ),
    ...figures.map((figure) => html("span", { class: "number" }, figure)),
  ]);
  return rows.length ? html("div", { class: "bars" }, ...cells) : empty("The run takes no time.");
}

export function causes(run: Run, names: string[]): HTMLElement {
  const longest = run.causes[0]?.time_s ?? 1;
  const rows = run.causes
    .filter((own) => own.time_s >= LEAST_SHARE * run.time_s)
    .map((own, index): Parameters<typeof bars>[0][0] => {
      const name = (names[index] ?? own.cause).replace(/^the /, "");
      return [name, own.time_s / longest, ofCause(own.cause), seconds(own.time_s), percent(own.time_s / run.time_s)];
    });
  return card("Critical path, by cause", "The chain of work that the end of the run waits for.", bars(rows));
}

export function sensitivities(run: Run): HTMLElement {
  const changes = [
    ...Object.entries(run.speedup_if_doubled).map(([key, speedup]) => ({ key, speedup, how: " × 2" })),
    ...Object.entries(run.speedup_if_halved).map(([key, speedup]) => ({ key, speedup, how: " ÷ 2" })),
    ...(run.speedup_without_faults ? [{ key: "", speedup: run.speedup_without_faults, how: "no faults" }] : []),
  ].sort((a, b) => b.speedup - a.speedup);
  const most = Math.max(0.1, (changes[0]?.speedup ?? 1) - 1);
  const rows = changes.map(({ key, speedup, how }, index): Parameters<typeof bars>[0][0] => {
    const [name, colour] = [html("span", {}, key && html("code", {}, key), how), index === 0 ? "#2f8f6b" : GREY];
    return [name, (speedup - 1) / most, colour, seconds(run.time_s / speedup), `${speedup.toFixed(2)}×`];
  });
  return card("What would help", "Each row is another run, with one resource changed.", bars(rows));
}

export function operations(run: Run): HTMLElement {
  const steps = run.critical_path.toSorted((a, b) => b.time_s - a.time_s);
  const listing = (own: typeof steps): HTMLElement =>
    table(
      ["Time>", "Share>", "Runs>", "Cause", "Operation", steps.some((step) => step.location) ? "Line" : ""],
      own.map((step) => [
        seconds(step.time_s),
        percent(step.time_s / run.time_s),
        count(step.count),
        html("span", { class: "whole" }, swatch(ofCause(step.cause)), `${step.fabric ?? ""} ${step.cause}`.trim()),
        html(
          "span",
          {},
          html("code", { title: step.source ?? step.name }, ending(step.source ?? step.name, 64)),
          step.kind !== "compute" && ` ${step.kind}`,
        ),
        step.location && html("span", { class: "whole", title: step.location }, fileName(step.location)),
      ]),
    );
  const rest = steps.slice(LISTED);
  const more =
    rest.length > 0 && html("details", {}, html("summary", {}, `Show ${count(rest.length)} more`), listing(rest));
  return card("Critical path, by operation", "", listing(steps.slice(0, LISTED)), more);
}
