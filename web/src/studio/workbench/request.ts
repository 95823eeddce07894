// The workbench's inputs as a request, and examples of them.

import type { Bench } from "../state";

export interface Request {
  workload: string;
  machine: string;
  set: string[];
  devices: number | null;
  network: string | null;
}

const AXES = ["tensor", "context", "pipeline", "data"].map((axis) => `parallel.${axis}`);

/** Without the slider. 0 if that is not known yet. */
export function baseDevices(bench: Bench): number {
  if (bench.source !== "model") return bench.fileDevices;
  return AXES.reduce((all, key) => all * (Number(bench.form[key]) || 1), 1);
}

export function factorOf(power: number): number {
  return Number((2 ** power).toPrecision(3));
}

export function devicesOf(bench: Bench): number {
  return Math.max(1, Math.round(baseDevices(bench) * 2 ** (bench.powers.devices ?? 0)));
}

export function machineSettings(bench: Bench): string[] {
  return bench.settings
    .split("\n")
    .map((own) => own.trim())
    .filter(Boolean);
}

/** A number of devices decides the data parallelism, so the form's is then left out. */
export function requestOf(bench: Bench, areDevicesVaried = false): Request {
  const devices = bench.powers.devices && baseDevices(bench) ? devicesOf(bench) : null;
  const form = Object.entries(bench.source === "model" ? bench.form : {}).filter(
    ([key, value]) => value && !(key === "parallel.data" && (devices || areDevicesVaried)),
  );
  const rates = Object.entries(bench.powers).filter(([key, power]) => power && key !== "devices");
  return {
    workload: bench.source === "model" ? bench.preset : bench.file,
    machine: bench.machine,
    set: [
      ...form.map(([key, value]) => `${key}=${value}`),
      ...machineSettings(bench),
      ...rates.map(([key, power]) => `${key}*=${factorOf(power)}`),
    ],
    devices,
    network: bench.network === "flow" ? null : bench.network,
  };
}

function example(preset: string, machine: string, batch: number, layout: Record<string, number>): Partial<Bench> {
  const parallel = Object.entries(layout).map(([key, size]) => [`parallel.${key}`, String(size)]);
  const form = {
    "train.sequence_length": "8192",
    "train.global_batch": String(batch),
    ...Object.fromEntries(parallel),
  };
  return { source: "model", preset, machine, form, powers: {}, settings: "" };
}

export const EXAMPLES: Record<string, Partial<Bench>> = {
  "Llama 3 70B on 1,024 H100s": example("llama3-70b", "dgx-h100", 1024, {
    tensor: 4,
    context: 2,
    pipeline: 4,
    virtual_stages: 5,
    data: 32,
    zero: 1,
  }),
  "Mixtral 8x7B on 256 B200s": example("mixtral-8x7b", "dgx-b200", 512, { pipeline: 4, data: 64, expert: 8, zero: 1 }),
  "Llama 3 8B on 64 TPU v5p chips": example("llama3-8b", "tpu-v5p", 128, { data: 64, zero: 3 }),
};
