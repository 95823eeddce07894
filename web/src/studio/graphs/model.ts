// The graph that is being drawn: its changes, their history, and what is known of its kernels.

import type { Run } from "../../data";
import { ask, messageOf } from "../api";
import { type Edge, type Graph, keep, type Node, state } from "../state";

export interface Port {
  position: number;
  name: string;
  type: string;
  bytes: number;
}

export interface Kernel {
  name: string;
  description: string;
  spec: Record<string, unknown>;
  source: { file: string; text: string };
  arguments: string[];
  inputs: Port[];
  outputs: Port[];
  /** With their defaults. */
  variables: Record<string, string>;
  work_items: number;
  warnings: Run["warnings"];
}

export type Selection = { node: number } | { edge: Edge } | null;
type Launch = Pick<Node, "spec" | "edited" | "variables">;

const MAX_UNDO = 100;
const asked = new Map<string, Promise<Kernel>>();
const known = new Map<string, Kernel | string>();
const listeners: (() => void)[] = [];
export const view: { selection: Selection } = { selection: null };

function keyOf({ spec, edited, variables }: Launch): string {
  return JSON.stringify({ spec, edited, variables });
}

export function describe(launch: Launch): Promise<Kernel> {
  const key = keyOf(launch);
  const answer = asked.get(key) ?? ask<Kernel>("kernel", JSON.parse(key) as Launch);
  asked.set(key, answer);
  answer.then(
    (own) => known.set(key, own),
    (error: unknown) => (known.set(key, messageOf(error)), asked.delete(key)),
  );
  return answer;
}

/** A message if it cannot be read, and nothing while it is on its way. */
export function kernelOf(node: Node | undefined): Kernel | string | undefined {
  return node && known.get(keyOf(node));
}

export function portsOf(node: Node | undefined, side: "inputs" | "outputs"): Port[] {
  const own = kernelOf(node);
  return typeof own === "object" ? own[side] : [];
}

export function nodeWith(id: number, graph = state.graph): Node | undefined {
  return graph.nodes.find((own) => own.id === id);
}

export function endsOf([from, output, to, input]: Edge): [Port | undefined, Port | undefined] {
  return [
    portsOf(nodeWith(from), "outputs").find((own) => own.position === output),
    portsOf(nodeWith(to), "inputs").find((own) => own.position === input),
  ];
}

export function listen(listener: () => void): void {
  listeners.push(listener);
}

export function tell(): void {
  keep();
  listeners.forEach((own) => own());
}

export async function describeAll(graph = state.graph): Promise<void> {
  await Promise.allSettled(graph.nodes.map(describe));
}

/** Files may have changed since they were read. */
export function forgetKernels(): void {
  asked.clear();
}

export function choose(selection: Selection): void {
  view.selection = selection;
  tell();
}

/** One step of undo. */
export function change(act: (graph: Graph) => void): void {
  const before = JSON.stringify(state.graph);
  act(state.graph);
  if (JSON.stringify(state.graph) !== before)
    [state.past, state.future] = [[...state.past, before].slice(-MAX_UNDO), []];
  tell();
}

export function travel(way: "past" | "future"): void {
  const own = state[way].pop();
  if (own === undefined) return;
  state[way === "past" ? "future" : "past"].push(JSON.stringify(state.graph));
  state.graph = JSON.parse(own) as Graph;
  tell();
  void describeAll().then(tell);
}

export function isSame(a: Edge, b: Edge): boolean {
  return a.every((own, place) => own === b[place]);
}

/** The nodes from `to` back to `from`, if an edge from `from` to `to` would close a cycle. */
export function cycleThrough(from: number, to: number): number[] | null {
  const ways = new Map([[to, [to]]]);
  for (const [node, way] of ways) {
    if (node === from) return way;
    for (const edge of state.graph.edges)
      if (edge[0] === node && !ways.has(edge[2])) ways.set(edge[2], [...way, edge[2]]);
  }
  return null;
}

export function removeSelection(): void {
  const own = view.selection;
  view.selection = null;
  change((graph) => {
    if (own && "node" in own) {
      graph.nodes = graph.nodes.filter((node) => node.id !== own.node);
      graph.edges = graph.edges.filter((edge) => edge[0] !== own.node && edge[2] !== own.node);
    } else if (own) {
      graph.edges = graph.edges.filter((edge) => !isSame(edge, own.edge));
    }
  });
}

export function isSaved(): boolean {
  return state.saved === JSON.stringify(state.graph);
}
