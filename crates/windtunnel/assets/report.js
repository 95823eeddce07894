"use strict";
(() => {
  // src/dom.ts
  function fill(element, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
    element.append(...children.filter((child) => Boolean(child)));
    return element;
  }
  function html(tag, attributes = {}, ...children) {
    return fill(document.createElement(tag), attributes, children);
  }
  function svg(tag, attributes = {}, ...children) {
    return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
  }
  function card(title, note, ...children) {
    return html(
      "section",
      { class: "card" },
      html("h2", {}, title),
      note && html("p", { class: "note" }, note),
      ...children
    );
  }
  function empty(text) {
    return html("p", { class: "empty" }, text);
  }
  function table(headers, rows) {
    const line = (tag, cells) => html(
      "tr",
      {},
      ...cells.map((cell, column) => html(tag, headers[column]?.endsWith(">") ? { class: "number" } : {}, cell))
    );
    const head = line(
      "th",
      headers.map((header) => header.replace(/>$/, ""))
    );
    return html(
      "div",
      { class: "wide" },
      html("table", {}, html("thead", {}, head), html("tbody", {}, ...rows.map((row) => line("td", row))))
    );
  }
  function swatch(colour) {
    return html("span", { class: "swatch", style: `background:${colour}` });
  }
  function legend(entries) {
    return html("div", { class: "legend" }, ...entries.map(([colour, name]) => html("span", {}, swatch(colour), name)));
  }
  var tip = html("div", { class: "tip", role: "tooltip" });
  function withTip(element, describe) {
    element.addEventListener("pointerleave", () => tip.remove());
    element.addEventListener("pointermove", (own) => {
      const event = own;
      const lines = describe(event).filter(Boolean);
      if (lines.length === 0) return tip.remove();
      tip.replaceChildren(...lines.map((line, index) => html(index === 0 ? "b" : "div", {}, line)));
      document.body.append(tip);
      const below = event.clientY + 16;
      tip.style.left = `${Math.max(4, Math.min(event.clientX + 14, window.innerWidth - tip.offsetWidth - 20))}px`;
      tip.style.top = `${below + tip.offsetHeight > window.innerHeight ? event.clientY - tip.offsetHeight - 8 : below}px`;
    });
    return element;
  }

  // src/format.ts
  function scaled(value, units, digits) {
    const [factor, unit] = units.find(([factor2]) => value >= factor2 * 0.99995) ?? units.at(-1) ?? [1, ""];
    return `${Number((value / factor).toPrecision(digits))} ${unit}`.trim();
  }
  function si(value, unit) {
    const prefixes = ["E", "P", "T", "G", "M", "k", ""];
    return scaled(
      value,
      prefixes.map((prefix, index) => [1e3 ** (6 - index), prefix + unit]),
      4
    );
  }
  function seconds(value, digits = 4) {
    return value === 0 ? "0 s" : scaled(
      value,
      [
        [1, "s"],
        [1e-3, "ms"],
        [1e-6, "µs"],
        [1e-9, "ns"]
      ],
      digits
    );
  }
  function percent(share) {
    return `${(100 * (share || 0)).toFixed(1)}%`;
  }
  function count(value, noun = "") {
    return `${Math.round(value).toLocaleString("en-US")} ${noun}${noun && value !== 1 ? "s" : ""}`.trim();
  }
  function ending(text, room) {
    return text.length <= room ? text : `…${text.slice(text.length - room + 1)}`;
  }
  function fileName(path) {
    return path.split(/[/\\]/).filter(Boolean).at(-1) ?? path;
  }
  function ticks(low, high, most) {
    const unit = 10 ** Math.floor(Math.log10((high - low) / most));
    const step = unit * ([1, 2, 5].find((factor) => (high - low) / (factor * unit) <= most) ?? 10);
    const first = Math.ceil(low / step);
    return high > low ? Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, index) => (first + index) * step) : [low];
  }

  // src/chart.ts
  var [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [540, 320, 84, 522, 12, 276];
  function scale(axis, from, to) {
    const own = axis.isLog ? Math.log : Number;
    return (value) => from + (to - from) * (own(value) - own(axis.low)) / (own(axis.high) - own(axis.low) || 1);
  }
  function logAxis(values, show, title) {
    const low = Math.floor(Math.log10(Math.min(...values)));
    const high = Math.max(low + 1, Math.ceil(Math.log10(Math.max(...values))));
    const step = Math.ceil((high - low) / 7);
    const ticks2 = Array.from({ length: Math.floor((high - low) / step) + 1 }, (_, index) => 10 ** (low + step * index));
    return { low: 10 ** low, high: 10 ** high, ticks: ticks2, show, isLog: true, title };
  }
  function chart(label, across, up) {
    const [x, y] = [scale(across, LEFT, RIGHT), scale(up, BOTTOM, TOP)];
    const root = svg(
      "svg",
      { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
      ...up.ticks.flatMap((tick) => [
        svg("path", { class: "grid", d: `M${LEFT} ${y(tick)}H${RIGHT}` }),
        svg("text", { x: LEFT - 8, y: y(tick) + 4, "text-anchor": "end" }, up.show(tick))
      ]),
      ...across.ticks.flatMap((tick) => [
        svg("path", { class: "grid", d: `M${x(tick)} ${TOP}V${BOTTOM}` }),
        svg("text", { x: x(tick), y: BOTTOM + 17, "text-anchor": "middle" }, across.show(tick))
      ]),
      svg("text", { x: (LEFT + RIGHT) / 2, y: HEIGHT - 6, "text-anchor": "middle" }, across.title)
    );
    return { root, x, y };
  }

  // src/colours.ts
  var CAUSES = {
    matrix: "#3f76b8",
    vector: "#6a9bd8",
    measured: "#3f76b8",
    memory: "#7fc4d8",
    launch: "#8e6bb8",
    delay: "#8e6bb8",
    interference: "#5aa785",
    bandwidth: "#e8892b",
    latency: "#f2c14e",
    contention: "#c8443c",
    straggler: "#b0578d"
  };
  var GREY = "#9aa5b1";
  function ofCause(cause) {
    return CAUSES[cause] ?? GREY;
  }
  var ACTIVITIES = {
    compute: "#3f76b8",
    copy: "#7fc4d8",
    communication: "#e8892b",
    waiting: "#9aa5b155",
    delay: "#8e6bb8",
    skipped: "#5aa785"
  };
  var SERIES = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];

  // src/views/device.ts
  var [LEAST_SHARE, LEAST_FLOPS_PER_BYTE, LEAST_FLOPS_PER_S] = [2e-3, 0.01, 1e9];
  function roofline({ kernels: all, roofs, memory_bandwidth, unplaced_s }, run2) {
    const longest = all[0]?.time_s ?? 1;
    const kernels = all.filter(
      (own) => own.time_s >= LEAST_SHARE * longest && own.flops >= Math.max(LEAST_FLOPS_PER_BYTE * own.bytes, LEAST_FLOPS_PER_S * own.time_s)
    );
    if (kernels.length === 0)
      return card("Roofline", "", empty("No kernel states its bytes and a notable number of FLOPs."));
    const peak = Math.max(...roofs.map(([, rate]) => rate));
    const intensities = kernels.map((own) => own.flops / own.bytes);
    const across = logAxis(
      [...intensities, 2 * peak / memory_bandwidth, peak / memory_bandwidth / 30],
      (own) => si(own, ""),
      "FLOPs for each byte of memory traffic"
    );
    const rates = [...kernels.map((own) => own.flops / own.time_s), 1.5 * peak, across.low * memory_bandwidth];
    const up = logAxis(rates, (own) => si(own, "FLOP/s"));
    const { root, x, y } = chart("Roofline", across, up);
    for (const [index, [name, rate]] of roofs.entries()) {
      const ridge = Math.max(across.low, rate / memory_bandwidth);
      root.append(
        svg("path", {
          class: "roof",
          d: `M${x(across.low)} ${y(Math.min(rate, across.low * memory_bandwidth))}L${x(ridge)} ${y(rate)}H${x(across.high)}`
        }),
        svg(
          "text",
          { x: x(across.high) - 4, y: y(up.low) - 8 - 15 * (roofs.length - 1 - index), "text-anchor": "end" },
          `${name} roof: ${si(rate, "FLOP/s")}`
        )
      );
    }
    for (const own of kernels) {
      const [intensity, rate] = [own.flops / own.bytes, own.flops / own.time_s];
      const fill2 = ofCause(own.is_matrix ? "matrix" : "interference");
      const dot = svg("circle", {
        class: "kernel",
        cx: x(intensity),
        cy: y(rate),
        r: 2.5 + 9 * Math.sqrt(own.time_s / longest),
        fill: fill2
      });
      const figures2 = `${si(rate, "FLOP/s")}, ${si(own.bytes / own.time_s, "B/s")}`;
      root.append(
        withTip(dot, () => [
          own.name,
          own.location,
          `${seconds(own.time_s)}, ${percent(own.time_s / run2.time_s)} of the run`,
          figures2
        ])
      );
    }
    const undrawn_s = all.filter((own) => !kernels.includes(own)).reduce((sum, own) => sum + own.time_s, unplaced_s);
    const unplaced = undrawn_s > 1e-3 * run2.time_s ? ` Not drawn: ${seconds(undrawn_s)} of kernels that are tiny, only move data, or state no bytes.` : "";
    const key = legend([
      [ofCause("matrix"), "with matrix products"],
      [ofCause("interference"), "without"]
    ]);
    return card(
      "Roofline",
      `A dot's area grows with its time. The slope is ${si(memory_bandwidth, "B/s")}.${unplaced}`,
      root,
      key
    );
  }
  function memory(timeline2, run2) {
    const all = timeline2.groups.flatMap(({ title, memory: memory2 }) => memory2 ? [{ title, points: memory2.points }] : []);
    if (all.length === 0) return card("Memory over time", "", empty("The workload says nothing of its memory."));
    const drawn = all.length <= SERIES.length ? all : SERIES.flatMap((_, index) => all[Math.round(index * (all.length - 1) / (SERIES.length - 1))] ?? []);
    const isCapacityNear = run2.memory_capacity_bytes < 8 * run2.peak_memory_bytes;
    const high = 1.1 * Math.max(run2.peak_memory_bytes, isCapacityNear ? run2.memory_capacity_bytes : 0);
    const { root, x, y } = chart(
      "Memory over time",
      { low: 0, high: timeline2.end_s, ticks: ticks(0, timeline2.end_s, 6), show: seconds, title: "time" },
      { low: 0, high, ticks: ticks(0, high, 6), show: (own) => si(own, "B") }
    );
    if (isCapacityNear) {
      root.append(
        svg("path", {
          class: "roof",
          "stroke-dasharray": "5 4",
          d: `M${x(0)} ${y(run2.memory_capacity_bytes)}H${x(timeline2.end_s)}`
        }),
        svg("text", { x: x(timeline2.end_s) - 4, y: y(run2.memory_capacity_bytes) - 5, "text-anchor": "end" }, "capacity")
      );
    }
    drawn.forEach(({ points }, index) => {
      const steps = points.map(([time, bytes], place) => place ? `H${x(time)}V${y(bytes)}` : `M${x(time)} ${y(bytes)}`);
      root.append(
        svg("path", {
          d: `${steps.join("")}H${x(timeline2.end_s)}`,
          fill: "none",
          stroke: SERIES[index] ?? "",
          "stroke-width": 1.5
        })
      );
    });
    const note = `The peak is ${si(run2.peak_memory_bytes, "B")}, of ${si(run2.memory_capacity_bytes, "B")} on a device.`;
    return card("Memory over time", note, root, legend(drawn.map(({ title }, index) => [SERIES[index] ?? "", title])));
  }

  // src/views/network.ts
  var [LEFT2, TOP2, SIDE] = [76, 8, 330];
  var RANGE = 1e4;
  function shade(share) {
    return `hsl(${48 - 48 * share} ${92 - 14 * share}% ${76 - 46 * share}%)`;
  }
  function matrix({ bytes, devices_per_row, devices }) {
    const cells = bytes.flatMap((row, from) => row.map((sent, to) => ({ from, to, sent }))).filter((own) => own.sent >= 0.5);
    if (cells.length === 0) return card("Traffic matrix", "", empty("Nothing is sent."));
    const most = Math.max(...cells.map((own) => own.sent));
    const least = Math.min(most / 10, Math.max(most / RANGE, Math.min(...cells.map((own) => own.sent))));
    const size = SIDE / bytes.length;
    const name = (row) => devices_per_row === 1 ? `device ${row}` : `devices ${row * devices_per_row}–${Math.min(devices, (row + 1) * devices_per_row) - 1}`;
    const root = svg("svg", { class: "chart", viewBox: "0 0 540 382", role: "img", "aria-label": "Traffic matrix" });
    root.append(svg("rect", { class: "well", x: LEFT2, y: TOP2, width: SIDE, height: SIDE }));
    for (const { from, to, sent } of cells) {
      const fill2 = shade(Math.max(0, Math.log(sent / least) / Math.log(most / least)));
      const cell = svg("rect", {
        class: "cell",
        x: LEFT2 + to * size,
        y: TOP2 + from * size,
        width: size,
        height: size,
        fill: fill2
      });
      root.append(withTip(cell, () => [si(sent, "B"), `from ${name(from)}`, `to ${name(to)}`]));
    }
    const every = 2 ** Math.max(0, Math.ceil(Math.log2(bytes.length / (devices > 9999 ? 4 : 8))));
    for (let row = 0; row < bytes.length; row += every) {
      const [along, label] = [(row + 0.5) * size, count(row * devices_per_row)];
      root.append(
        svg("text", { x: LEFT2 - 6, y: TOP2 + along + 4, "text-anchor": "end" }, label),
        svg("text", { x: LEFT2 + along, y: TOP2 + SIDE + 16, "text-anchor": "middle" }, label)
      );
    }
    const steps = Array.from({ length: 30 }, (_, step) => step);
    root.append(
      svg("text", { x: LEFT2 + SIDE / 2, y: TOP2 + SIDE + 36, "text-anchor": "middle" }, "receiver"),
      svg("text", { transform: `translate(14 ${TOP2 + SIDE / 2}) rotate(-90)`, "text-anchor": "middle" }, "sender"),
      ...steps.map(
        (step) => svg("rect", { class: "cell", x: 428, y: TOP2 + 11 * step, width: 12, height: 11, fill: shade(1 - step / 29) })
      ),
      ...[0, 0.5, 1].map(
        (share) => svg("text", { x: 446, y: TOP2 + 9 + (SIDE - 10) * share }, si(most * (least / most) ** share, "B"))
      )
    );
    return card(
      "Traffic matrix",
      `Bytes in the whole run${devices_per_row > 1 ? `, between blocks of ${count(devices_per_row, "device")}` : ""}.`,
      root
    );
  }
  function hottestLinks(run2) {
    const rows = run2.hottest_links.map((own) => [
      percent(own.utilization),
      si(own.bytes, "B"),
      own.fabric,
      `${own.src} → ${own.dst}`,
      count(own.alike)
    ]);
    const listing = rows.length ? table(["Busy>", "Data>", "Fabric", "Link", "Such links>"], rows) : empty("No link is used.");
    return card("Hottest links", "One direction each. Numbers are devices.", listing);
  }
  function fabric(picture) {
    const image = picture && html("img", {
      class: "fabric",
      alt: "The fabrics, coloured by load",
      src: `data:image/svg+xml,${encodeURIComponent(picture)}`
    });
    return card("Fabric, by load", "", image ?? empty("One device uses no fabric."));
  }

  // src/views/path.ts
  var LISTED = 10;
  var LEAST_SHARE2 = 5e-4;
  function bars(rows) {
    const cells = rows.flatMap(([name, length, colour, ...figures2]) => [
      html("span", {}, name),
      html(
        "span",
        { class: "track" },
        html("span", { style: `background:${colour};width:${percent(Math.max(0, length))}` })
      ),
      ...figures2.map((figure) => html("span", { class: "number" }, figure))
    ]);
    return rows.length ? html("div", { class: "bars" }, ...cells) : empty("The run takes no time.");
  }
  function causes(run2, names) {
    const longest = run2.causes[0]?.time_s ?? 1;
    const rows = run2.causes.filter((own) => own.time_s >= LEAST_SHARE2 * run2.time_s).map((own, index) => {
      const name = (names[index] ?? own.cause).replace(/^the /, "");
      return [name, own.time_s / longest, ofCause(own.cause), seconds(own.time_s), percent(own.time_s / run2.time_s)];
    });
    return card("Critical path, by cause", "The chain of work that the end of the run waits for.", bars(rows));
  }
  function sensitivities(run2) {
    const changes = [
      ...Object.entries(run2.speedup_if_doubled).map(([key, speedup]) => ({ key, speedup, how: " × 2" })),
      ...Object.entries(run2.speedup_if_halved).map(([key, speedup]) => ({ key, speedup, how: " ÷ 2" })),
      ...run2.speedup_without_faults ? [{ key: "", speedup: run2.speedup_without_faults, how: "no faults" }] : []
    ].sort((a, b) => b.speedup - a.speedup);
    const most = Math.max(0.1, (changes[0]?.speedup ?? 1) - 1);
    const rows = changes.map(({ key, speedup, how }, index) => {
      const [name, colour] = [html("span", {}, key && html("code", {}, key), how), index === 0 ? "#2f8f6b" : GREY];
      return [name, (speedup - 1) / most, colour, seconds(run2.time_s / speedup), `${speedup.toFixed(2)}×`];
    });
    return card("What would help", "Each row is another run, with one resource changed.", bars(rows));
  }
  function operations(run2) {
    const steps = run2.critical_path.toSorted((a, b) => b.time_s - a.time_s);
    const listing = (own) => table(
      ["Time>", "Share>", "Runs>", "Cause", "Operation", steps.some((step) => step.location) ? "Line" : ""],
      own.map((step) => [
        seconds(step.time_s),
        percent(step.time_s / run2.time_s),
        count(step.count),
        html("span", { class: "whole" }, swatch(ofCause(step.cause)), `${step.fabric ?? ""} ${step.cause}`.trim()),
        html(
          "span",
          {},
          html("code", { title: step.source ?? step.name }, ending(step.source ?? step.name, 64)),
          step.kind !== "compute" && ` ${step.kind}`
        ),
        step.location && html("span", { class: "whole", title: step.location }, fileName(step.location))
      ])
    );
    const rest = steps.slice(LISTED);
    const more = rest.length > 0 && html("details", {}, html("summary", {}, `Show ${count(rest.length)} more`), listing(rest));
    return card("Critical path, by operation", "", listing(steps.slice(0, LISTED)), more);
  }

  // src/views/summary.ts
  function figures(run2) {
    const tile = (name, value, note, kind = "") => html("div", { class: `tile ${kind}` }, html("span", {}, name), html("b", {}, value), html("span", {}, note));
    const [own, capacity] = [run2.throughput, si(run2.memory_capacity_bytes, "B")];
    return html(
      "div",
      { class: "tiles" },
      tile("Time", seconds(run2.time_s), `likely ${run2.time_range_s.map((end) => seconds(end, 3)).join(" to ")}`, "first"),
      own?.tokens_per_s !== void 0 && tile("Tokens a second", si(own.tokens_per_s, ""), `MFU ${percent(own.mfu)}`),
      tile(
        "FLOP utilisation",
        percent(run2.flop_utilization),
        `${si(run2.flops / run2.time_s || 0, "FLOP/s")} on each device`
      ),
      tile(
        "Peak memory",
        si(run2.peak_memory_bytes, "B"),
        run2.fits ? `of ${capacity}` : `does not fit in ${capacity}`,
        run2.fits ? "" : "bad"
      ),
      tile("Sent", si(run2.bytes_sent, "B"), `by ${count(run2.devices, "device")}`)
    );
  }
  function withCode(text) {
    return text.split("`").map((part, index) => index % 2 ? html("code", {}, part) : part);
  }
  function findings(run2) {
    return card(
      "In short",
      "",
      html("ul", { class: "findings" }, ...run2.findings.map((own) => html("li", {}, ...withCode(own))))
    );
  }
  function breakdown(run2) {
    const parts = [
      [ACTIVITIES.compute, "compute", run2.breakdown.compute_s],
      [ACTIVITIES.communication, "exposed communication", run2.breakdown.exposed_communication_s],
      [GREY, "idle", run2.breakdown.idle_s]
    ];
    const widths = parts.map(
      ([colour, , time]) => html("span", { style: `background:${colour};width:${percent(time / run2.time_s)}` })
    );
    return card(
      "The mean device",
      "",
      html("div", { class: "stack" }, ...widths),
      legend(parts.map(([colour, name, time]) => [colour, `${name}: ${seconds(time)}, ${percent(time / run2.time_s)}`]))
    );
  }
  function warnings(run2) {
    const rows = run2.warnings.map((own) => [
      html("code", { class: "whole" }, own.code),
      html("span", {}, ...withCode(own.message), own.location && ` (${own.location})`),
      own.time_share === void 0 ? "" : percent(own.time_share)
    ]);
    return card(
      "Warnings",
      "",
      rows.length ? table(["Code", "What the result rests on", "Of the time>"], rows) : empty("None: nothing had to be guessed.")
    );
  }
  function inputs(run2) {
    const groups = /* @__PURE__ */ new Map();
    for (const [key, value] of Object.entries(run2.inputs)) {
      const words = key.split(".");
      const group = words.splice(0, words.length === 1 ? 0 : ["fabric", "fault", "processor"].includes(words[0] ?? "") ? 2 : 1).join(".") || "run";
      groups.set(group, [...groups.get(group) ?? [], html("dt", {}, words.join(".")), html("dd", {}, value)]);
    }
    const lists = [...groups].map(([name, entries]) => html("div", {}, html("h3", {}, name), html("dl", {}, ...entries)));
    const summary = html("summary", {}, `Show all ${Object.keys(run2.inputs).length} values, defaults included`);
    return card("Resolved inputs", "", html("details", {}, summary, html("div", { class: "inputs" }, ...lists)));
  }

  // src/views/timeline-canvas.ts
  var GUTTER = 128;
  var [HEADING, LANE, COUNTER, LETTER] = [24, 19, 44, 6.2];
  var MAX_ARROWS = 120;
  function firstPast(items, isPast) {
    let [low, high] = [0, items.length];
    while (low < high) {
      const middle = low + high >> 1;
      [low, high] = isPast(items[middle]) ? [low, middle] : [middle + 1, high];
    }
    return low;
  }
  function prepare(canvas, height) {
    const ratio = window.devicePixelRatio;
    canvas.style.height = `${height}px`;
    [canvas.width, canvas.height] = [canvas.clientWidth * ratio, height * ratio];
    const pen = canvas.getContext("2d");
    pen.scale(ratio, ratio);
    [pen.font, pen.textBaseline, pen.fillStyle] = [
      "11px system-ui, sans-serif",
      "middle",
      getComputedStyle(canvas).color
    ];
    return pen;
  }
  function clipped(text, pixels) {
    return ending(text, Math.floor(pixels / LETTER));
  }
  var Painter = class {
    constructor(timeline2, axis, body) {
      this.timeline = timeline2;
      this.axis = axis;
      this.body = body;
      const add = (row) => {
        this.rows.push({ ...row, top: this.height });
        this.height += row.height;
      };
      timeline2.groups.forEach((group, index) => {
        add({ title: group.title, height: HEADING });
        this.firstRows.push(this.rows.length);
        group.lanes.forEach((lane) => add({ ...lane, height: LANE }));
        if (index === 0) timeline2.links.forEach((counter) => add({ title: counter.title, height: COUNTER, counter }));
      });
    }
    timeline;
    axis;
    body;
    rows = [];
    firstRows = [];
    height = 0;
    /** From 0 to 1 across the lanes. */
    shareAt(clientX) {
      return (clientX - this.body.getBoundingClientRect().left - GUTTER) / (this.body.clientWidth - GUTTER);
    }
    draw(span) {
      const width = this.body.clientWidth;
      const x = (time) => GUTTER + (width - GUTTER) * (time - span.start) / (span.end - span.start);
      const [axis, pen] = [prepare(this.axis, 20), prepare(this.body, this.height + 6)];
      const ink = pen.fillStyle;
      const digits = Math.min(15, 2 + Math.ceil(Math.log10(span.end / (span.end - span.start) + 1)));
      for (const tick of ticks(span.start, span.end, Math.max(2, (width - GUTTER) / 120))) {
        axis.textAlign = x(tick) > width - 50 ? "right" : "left";
        axis.fillText(seconds(tick, digits), x(tick), 10);
        pen.fillStyle = "#9aa5b133";
        pen.fillRect(x(tick), 0, 1, this.height);
      }
      for (const row of this.rows) {
        const isHeading = !row.slices && !row.counter;
        [pen.fillStyle, pen.font] = [ink, `${isHeading ? "600 12px" : "11px"} system-ui, sans-serif`];
        if (isHeading) pen.fillText(row.title, 0, row.top + 15);
        else pen.fillText(row.counter ? "busiest link" : clipped(row.title, GUTTER - 16), 10, row.top + row.height / 2);
        if (row.counter) pen.fillText(`${row.title}, 0 to 100%`, GUTTER + 4, row.top + 9);
      }
      pen.beginPath();
      pen.rect(GUTTER, 0, width, this.height + 6);
      pen.clip();
      pen.font = "11px system-ui, sans-serif";
      for (const row of this.rows) {
        if (row.slices) this.drawSlices(pen, row, row.slices, span, x);
        if (row.counter) this.drawCounter(pen, row, row.counter, x);
      }
      pen.fillStyle = pen.strokeStyle = ink;
      this.drawArrows(pen, span, x);
    }
    drawSlices(pen, row, slices, span, x) {
      const visible = slices.slice(
        firstPast(slices, (own) => own[1] >= span.start),
        firstPast(slices, (own) => own[0] > span.end)
      );
      const width = this.body.clientWidth;
      for (const [start, end, index, repeats, busy] of visible) {
        const label = this.timeline.labels[index];
        if (!label) continue;
        const left = Math.floor(Math.max(GUTTER, x(start)));
        const length = Math.min(width, x(end)) - left;
        const height = Math.max(2, Math.round(busy * (row.height - 2)));
        pen.fillStyle = ACTIVITIES[label.activity];
        pen.fillRect(
          left,
          row.top + row.height - 1 - height,
          length > 6 ? Math.floor(length) - 1 : Math.max(1, Math.round(length)),
          height
        );
        if (length > 44 && label.activity !== "waiting") {
          pen.fillStyle = label.activity === "communication" || label.activity === "copy" ? "#1f2933" : "#fff";
          const name = label.activity === "skipped" ? `${count(repeats, "period")} ${label.name}` : label.source ?? label.name;
          pen.fillText(clipped(name, length - 8), left + 4, row.top + row.height / 2);
        }
      }
    }
    drawCounter(pen, row, { points }, x) {
      const [foot, full] = [row.top + row.height - 1, row.height - 18];
      pen.fillStyle = "#9aa5b122";
      pen.fillRect(GUTTER, foot - full, this.body.clientWidth, full);
      pen.fillStyle = ACTIVITIES.communication;
      points.forEach(([time, share], index) => {
        const [left, right] = [
          Math.max(0, x(time)),
          Math.min(this.body.clientWidth, x(points[index + 1]?.[0] ?? this.timeline.end_s))
        ];
        if (right > left) pen.fillRect(left, foot - full * share, right - left, full * share);
      });
      for (const [start, end] of this.timeline.groups[0]?.lanes.find((lane) => lane.title === "skipped")?.slices ?? []) {
        const left = Math.max(0, x(start));
        pen.clearRect(left, foot - full, Math.max(0, Math.min(this.body.clientWidth, x(end)) - left), full);
      }
    }
    drawArrows(pen, span, x) {
      const visible = this.timeline.arrows.filter(([from, to]) => to[2] >= span.start && from[2] <= span.end);
      pen.globalAlpha = 0.55;
      for (const ends of visible.length <= MAX_ARROWS ? visible : []) {
        const [from, to] = ends.map(([group, lane, time]) => ({
          x: x(time),
          y: (this.rows[(this.firstRows[group] ?? 0) + lane]?.top ?? 0) + LANE / 2
        }));
        if (!from || !to) continue;
        const angle = Math.atan2(to.y - from.y, to.x - from.x);
        pen.stroke(new Path2D(`M${from.x} ${from.y}L${to.x} ${to.y}`));
        const barbs = [-0.4, 0.4].map(
          (turn) => `L${to.x - 7 * Math.cos(angle + turn)} ${to.y - 7 * Math.sin(angle + turn)}`
        );
        pen.fill(new Path2D(`M${to.x} ${to.y}${barbs.join("")}`));
      }
    }
    describe(event, span) {
      const [share, y] = [this.shareAt(event.clientX), event.clientY - this.body.getBoundingClientRect().top];
      const [time, row] = [span.start + share * (span.end - span.start), this.rows.findLast((own) => own.top <= y)];
      if (share < 0 || !row) return [];
      if (row.counter) {
        const point = row.counter.points[firstPast(row.counter.points, (own) => own[0] > time) - 1];
        return [row.title, `${percent(point?.[1] ?? 0)} busy`];
      }
      const slice = row.slices?.[firstPast(row.slices, (own) => own[1] >= time)];
      const label = slice && slice[0] <= time + (span.end - span.start) / 500 ? this.timeline.labels[slice[2]] : void 0;
      if (!slice || !label) return [];
      const others = label.activity === "skipped" ? count(slice[3], "period") : slice[3] > 1 ? `and ${count(slice[3] - 1)} more, busy for ${percent(slice[4])} of this time` : void 0;
      const kind = label.activity === "waiting" ? `waiting for its partners: ${label.kind}` : label.kind;
      return [
        label.source ?? label.name,
        others,
        kind,
        label.location,
        `${seconds(slice[1] - slice[0])}, from ${seconds(slice[0], 6)}`
      ];
    }
  };

  // src/views/timeline.ts
  var SHORTEST_S = 1e-8;
  function timeline(own) {
    if (own.end_s === 0) return card("Timeline", "", empty("The run takes no time."));
    const [axis, body] = [
      html("canvas"),
      html("canvas", { tabindex: 0, role: "img", "aria-label": "Timeline; + and - zoom, arrows pan" })
    ];
    const [painter, shown] = [new Painter(own, axis, body), html("output")];
    let span = { start: 0, end: own.end_s };
    const change = (factor, pivot = 0.5, shift = 0) => {
      const before = span.end - span.start;
      const length = Math.min(own.end_s, Math.max(SHORTEST_S, own.end_s * 1e-13, before * factor));
      const start = Math.max(0, Math.min(own.end_s - length, span.start + pivot * (before - length) + shift * before));
      span = { start, end: start + length };
      shown.value = `${seconds(length)} from ${seconds(start)}`;
      painter.draw(span);
    };
    const button = (text, label, factor) => {
      const element = html("button", { type: "button", "aria-label": label }, text);
      element.addEventListener("click", () => change(factor));
      return element;
    };
    const keys = {
      "+": [0.5],
      "=": [0.5],
      "-": [2],
      "0": [Infinity],
      ArrowLeft: [1, 0, -0.2],
      ArrowRight: [1, 0, 0.2]
    };
    body.addEventListener("keydown", (event) => {
      const step = event.ctrlKey || event.metaKey ? void 0 : keys[event.key];
      if (!step) return;
      event.preventDefault();
      change(...step);
    });
    body.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      change(Math.exp(Math.max(-0.5, Math.min(0.5, event.deltaY / 200))), painter.shareAt(event.clientX));
    });
    body.addEventListener("dblclick", (event) => change(0.25, painter.shareAt(event.clientX)));
    let grip = 0;
    body.addEventListener("pointerdown", (event) => {
      body.setPointerCapture(event.pointerId);
      grip = painter.shareAt(event.clientX);
    });
    body.addEventListener("pointermove", (event) => {
      if (!body.hasPointerCapture(event.pointerId)) return;
      change(1, 0, grip - painter.shareAt(event.clientX));
      grip = painter.shareAt(event.clientX);
    });
    const lanes = html(
      "div",
      { class: "lanes" },
      axis,
      withTip(body, (event) => painter.describe(event, span))
    );
    new ResizeObserver(() => change(1)).observe(lanes);
    window.matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => change(1));
    const present = new Set(own.labels.map((label) => label.activity));
    const key = legend(
      Object.entries(ACTIVITIES).flatMap(([name, colour]) => present.has(name) ? [[colour, name]] : [])
    );
    const tools = html(
      "div",
      { class: "tools" },
      key,
      shown,
      button("+", "Zoom in", 0.5),
      button("−", "Zoom out", 2),
      button("Fit", "Show all", Infinity)
    );
    return card(
      "Timeline",
      ["Ctrl and the wheel, or a double click, zooms; dragging pans.", ...own.notes].join(" "),
      tools,
      lanes
    );
  }

  // src/report.ts
  var report = JSON.parse(document.getElementById("data")?.textContent ?? "");
  var { run } = report;
  var pair = (...cards) => html("div", { class: "pair" }, ...cards);
  document.body.append(
    html(
      "main",
      {},
      html(
        "header",
        {},
        html("h1", { title: run.file }, `${fileName(run.file)} on ${fileName(run.machine)}`),
        html(
          "p",
          { class: "note" },
          `${count(run.devices, "device")}, ${run.inputs.network} network. Predicted by Windtunnel ${report.version}.`
        )
      ),
      figures(run),
      findings(run),
      run.warnings.length > 0 && warnings(run),
      pair(causes(run, report.cause_names), sensitivities(run)),
      breakdown(run),
      timeline(report.timeline),
      operations(run),
      pair(roofline(report.roofline, run), memory(report.timeline, run)),
      pair(matrix(report.traffic), hottestLinks(run)),
      fabric(report.fabric_svg),
      run.warnings.length === 0 && warnings(run),
      inputs(run)
    )
  );
})();
