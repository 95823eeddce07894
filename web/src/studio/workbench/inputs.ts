// The workbench's side: the workload, the machine and the sliders.

import { card, type Child, html } from "../../dom";
import { count, si } from "../../format";
import { ask, messageOf } from "../api";
import { button, type Choice, type Field, field, input, Notice, select, tabs, textarea } from "../controls";
import { folder, refreshFolder, state } from "../state";
import { baseDevices, devicesOf, factorOf } from "./request";

export interface Rate {
  label: string;
  key: string;
  unit: string;
  value: number;
}

type Entry = [key: string, label: string, choices?: string[]];

const TRAINING: Entry[] = [
  ["train.sequence_length", "Sequence"],
  ["train.global_batch", "Batch"],
  ["train.micro_batch", "Micro-batch"],
  ["train.dtype", "Numbers", ["bf16", "fp16", "fp8"]],
  ["train.recompute", "Recompute", ["none", "selective", "full"]],
  ["parallel.zero", "ZeRO", ["0", "1", "2", "3"]],
];
const LAYOUT: Entry[] = [
  ["parallel.tensor", "Tensor"],
  ["parallel.context", "Context"],
  ["parallel.pipeline", "Pipeline"],
  ["parallel.data", "Data"],
  ["parallel.expert", "Expert"],
  ["parallel.virtual_stages", "Virtual stages"],
];
const SHAPE: Entry[] = [
  ["model.layers", "Layers"],
  ["model.hidden", "Hidden"],
  ["model.ffn", "FFN"],
  ["model.heads", "Heads"],
  ["model.kv_heads", "KV heads"],
  ["model.vocab", "Vocabulary"],
];

export class Inputs {
  readonly root = html("aside", { class: "side" });
  private readonly sliders = html("div", { class: "sliders" });
  /** By the key that a message would name. */
  private readonly fields = new Map<string, Field>();
  private lastChanged = "";
  private rates: Rate[] = [];

  constructor(private readonly changed: () => void) {
    this.draw();
  }

  /** Beside the field that was changed last if the message names that or no other, and else beside the first that it names. */
  showError(message = ""): void {
    const names = (key: string): boolean => key.includes(".") && message.includes(key.split(".").at(-1) ?? key);
    const named = [...this.fields.keys()].filter(names);
    const isLast =
      this.fields.has(this.lastChanged) &&
      (named.includes(this.lastChanged) || !this.lastChanged.includes(".") || !named.length);
    const key = isLast ? this.lastChanged : (named[0] ?? "workload");
    for (const [own, { notice, root }] of this.fields) {
      notice.show(own === key ? message : "");
      if (own === key && message) root.closest("details")?.setAttribute("open", "");
    }
  }

  /** Empty fields show what the model then has. */
  showDefaults(config: Record<string, Record<string, unknown> | undefined>): void {
    for (const [key, { control }] of this.fields) {
      const [table = "", name = ""] = key.split(".");
      if (control instanceof HTMLInputElement) control.placeholder = String(config[table]?.[name] ?? "");
    }
  }

  showRates(rates: Rate[]): void {
    if (JSON.stringify(rates) === JSON.stringify(this.rates)) return;
    this.rates = rates;
    this.drawSliders();
  }

  draw(): void {
    const { bench } = state;
    this.fields.clear();
    const source = tabs("Kind of workload", { model: "Transformer", file: "File" }, bench.source, (own) => {
      [bench.source, bench.powers.devices] = [own, 0];
      this.draw();
      this.root.querySelector<HTMLElement>("[aria-selected=true]")?.focus();
      this.touch("workload");
    });
    const presets = folder.machine_presets.map((own) => own.name);
    const pickMachine = (name: string): void => {
      [bench.machine, bench.powers] = [name, { devices: bench.powers.devices ?? 0 }];
      this.drawSliders();
      this.touch("machine");
    };
    const networks = select(
      ["flow", "analytic", "packet"],
      bench.network,
      (own) => ((bench.network = own), this.touch("network")),
    );
    const settings = textarea(bench.settings, (own) => ((bench.settings = own), this.touch("settings")), {
      rows: "2",
      placeholder: "fabric.scale_out.oversubscription=3",
    });
    const reset = button("Reset", () => ((bench.powers = {}), this.drawSliders(), this.touch("")), {
      class: "quiet corner",
    });
    this.root.replaceChildren(
      card(
        "Workload",
        "",
        source,
        ...{ model: () => this.form(), file: () => this.file(), none: () => [] }[bench.source](),
      ),
      card(
        "Machine",
        "",
        html(
          "div",
          { class: "fields two" },
          this.add(
            "machine",
            "Preset or file",
            select([...presets, ...folder.files.machines, ...folder.files.nodes], bench.machine, pickMachine),
          ),
          this.add("network", "Network model", networks),
        ),
        html(
          "details",
          bench.settings ? { open: "" } : {},
          html("summary", {}, "Other keys"),
          this.add("settings", "KEY=VALUE on each line", settings),
        ),
      ),
      card("What if", "", reset, this.sliders),
    );
    this.drawSliders();
  }

  /** Several files are one workload, as a trace with one for each rank is. */
  async upload(files: File[]): Promise<void> {
    const { bench } = state;
    const set = files.length > 1 ? `set-${Date.now().toString(36)}` : null;
    let [path, failure] = [bench.file, ""];
    try {
      for (const file of files) {
        const kept = await ask<{ path: string; folder: string }>("upload", { name: file.name, set }, { file });
        path = set ? kept.folder : kept.path;
      }
      await refreshFolder();
    } catch (error) {
      failure = messageOf(error);
    }
    Object.assign(bench, { source: "file", file: failure ? bench.file : path, fileDevices: 0 });
    bench.powers.devices = 0;
    this.draw();
    this.touch("workload");
    this.uploading.show(failure);
  }

  private readonly uploading = new Notice();

  private touch(key: string): void {
    this.lastChanged = key;
    this.uploading.show();
    this.changed();
  }

  private add(key: string, label: string, control: HTMLElement, kind = ""): HTMLElement {
    const own = field(label, control, kind);
    this.fields.set(key, own);
    return own.root;
  }

  private form(): Child[] {
    const { bench } = state;
    const one = ([key, label, choices]: Entry): HTMLElement => {
      const change = (value: string): void => {
        bench.form[key] = value;
        this.drawSliders();
        this.touch(key);
      };
      const value = bench.form[key] ?? "";
      return this.add(
        key,
        label,
        choices ? select(choices, value || (choices[0] ?? ""), change) : input(value, change, { inputmode: "numeric" }),
      );
    };
    const group = (entries: Entry[]): HTMLElement => html("div", { class: "fields" }, ...entries.map(one));
    return [
      this.add(
        "workload",
        "Model",
        select(folder.model_presets, bench.preset, (own) => ((bench.preset = own), this.touch("workload"))),
      ),
      group(TRAINING),
      group(LAYOUT),
      html(
        "details",
        SHAPE.some(([key]) => bench.form[key]) ? { open: "" } : {},
        html("summary", {}, "Change its shape"),
        group(SHAPE),
      ),
    ];
  }

  private file(): Child[] {
    const { bench } = state;
    const picker = html("input", { type: "file", multiple: "", hidden: "" });
    picker.addEventListener("change", () => void this.upload([...(picker.files ?? [])]));
    const choices: Choice[] = [
      ["", folder.files.workloads.length ? "Choose one…" : "It has none"],
      ...folder.files.workloads,
    ];
    const pick = (file: string): void => {
      [bench.file, bench.fileDevices, bench.powers.devices] = [file, 0, 0];
      this.drawSliders();
      this.touch("workload");
    };
    return [
      html(
        "div",
        { class: "drop" },
        "Drop a dump, a trace or a model file here, or ",
        button("browse", () => picker.click(), { class: "quiet" }),
        picker,
      ),
      this.uploading.root,
      this.add("workload", "In the studio's folder", select(choices, bench.file, pick)),
    ];
  }

  drawSliders(): void {
    const { bench } = state;
    const slider = (key: string, label: string, step: number, show: (power: number) => string): HTMLElement => {
      const value = html("output", {});
      const tell = (): void => {
        value.textContent = show(bench.powers[key] ?? 0);
        value.classList.toggle("moved", Boolean(bench.powers[key]));
        control.setAttribute("aria-valuetext", value.textContent);
      };
      const move = (own: string): void => (
        (bench.powers[key] = Number(own)),
        tell(),
        this.touch(`${key}*`.replaceAll(".", " "))
      );
      const control = input("0", move, { type: "range", min: "-4", max: "4", step: String(step) });
      control.value = String(bench.powers[key] ?? 0);
      control.disabled = key === "devices" && !baseDevices(bench);
      tell();
      const root = this.add(`${key}*`.replaceAll(".", " "), label, control, "slider");
      control.before(value);
      return root;
    };
    const withFactor = (text: string, power: number): string => (power ? `${text} (×${factorOf(power)})` : text);
    this.sliders.replaceChildren(
      slider("devices", "Devices", 1, (power) =>
        baseDevices(bench) ? withFactor(count(devicesOf(bench)), power) : "",
      ),
      ...this.rates.map((own) =>
        slider(own.key, own.label, 0.25, (power) => withFactor(si(own.value * factorOf(power), own.unit), power)),
      ),
    );
  }
}
