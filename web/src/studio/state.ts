// All that the user has done. The browser keeps it for each folder, so that a reload loses nothing.

import type { Run } from "../data";
import { ask, type Row } from "./api";

/** Fields may be added with a default. Anything else needs a migration from this version. */
const VERSION = 1;

export interface Folder {
  folder: string;
  files: Record<"workloads" | "graphs" | "machines" | "nodes" | "models", string[]>;
  kernel_folders: string[];
  machine_presets: { name: string; description: string; is_node: boolean }[];
  model_presets: string[];
  policies: string[];
}

export interface Bench {
  source: "none" | "model" | "file";
  preset: string;
  /** By key, such as `parallel.tensor`. */
  form: Record<string, string>;
  file: string;
  machine: string;
  network: string;
  /** KEY=VALUE on each line. */
  settings: string;
  /** The sliders, as powers of two: by key of the machine, and `devices`. */
  powers: Record<string, number>;
  /** That the file has by itself. */
  fileDevices: number;
}

export interface Pinned {
  name: string;
  bench: Bench;
  command: string;
  bottleneck: string;
  run: Pick<Run, "time_s" | "devices" | "breakdown" | "peak_memory_bytes" | "fits">;
}

export interface Study {
  kind: "sweep" | "search";
  vary: [key: string, values: string][];
  /** Of the last one that was started. */
  request: object | null;
  status: "none" | "running" | "cancelled" | "done";
  shownKind: "sweep" | "search";
  rows: Row[];
  command: string;
}

export interface Node {
  id: number;
  spec: string;
  edited: Record<string, unknown> | null;
  variables: Record<string, string>;
  partition: number | null;
  pin: string | null;
  at: [number, number] | null;
}

export type Edge = [from: number, output: number, to: number, input: number];

export interface Graph {
  file: string;
  nodes: Node[];
  edges: Edge[];
}

const FIRST = {
  version: VERSION,
  view: "workbench" as "workbench" | "graphs",
  theme: "auto" as "auto" | "light" | "dark",
  bench: {
    source: "none",
    preset: "llama3-8b",
    form: {
      "train.sequence_length": "8192",
      "train.global_batch": "512",
      "parallel.tensor": "2",
      "parallel.data": "32",
      "parallel.zero": "1",
    },
    file: "",
    machine: "dgx-h100",
    network: "flow",
    settings: "",
    powers: {},
    fileDevices: 0,
  } as Bench,
  tab: "machine" as "machine" | "explain" | "timeline" | "program" | "compare" | "study",
  pins: [] as Pinned[],
  study: {
    kind: "sweep",
    vary: [
      ["fabric.scale_out.bandwidth", "25Gb/s..800Gb/s"],
      ["", ""],
    ],
    request: null,
    status: "none",
    shownKind: "sweep",
    rows: [],
    command: "",
  } as Study,
  graph: { file: "graph.dag", nodes: [], edges: [] } as Graph,
  /** Graphs as JSON, for undo and redo; and the one that is in its file. */
  past: [] as string[],
  future: [] as string[],
  saved: "",
  kernelFolder: "",
  scheduling: { machine: "xeon-tonga", gpus: "1", cpus: "1", model: "", policies: ["heft", "all-gpu"] },
};

export type State = typeof FIRST;
export const state: State = structuredClone(FIRST);
export let folder: Folder;

export async function refreshFolder(): Promise<Folder> {
  return (folder = await ask<Folder>("folder", {}));
}

function key(): string {
  return `windtunnel ${folder.folder}`;
}

export function restore(): void {
  try {
    const kept = JSON.parse(localStorage.getItem(key()) ?? "{}") as Partial<State>;
    if (kept.version === VERSION) Object.assign(state, kept, { bench: { ...FIRST.bench, ...kept.bench } });
  } catch {
    // Storage is off or damaged, so the page starts afresh.
  }
}

/** Where room is short, what can be made again goes first. */
export function keep(): void {
  for (const own of [state, { ...state, past: [], future: [], study: { ...state.study, rows: [] } }]) {
    try {
      return localStorage.setItem(key(), JSON.stringify(own));
    } catch {
      continue;
    }
  }
}
