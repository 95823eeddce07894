// What the editor's requests have in common.

import { messageOf } from "../api";
import type { Edge, Graph, Node } from "./graph";

/** A graph as the server takes it. */
export interface Drawn {
  file: string;
  nodes: Node[];
  edges: Edge[];
}

export function drawn(file: string, { nodes, edges }: Graph): Drawn {
  return { file, nodes, edges };
}

/** Leaves out advice on flags, which the page does not have. */
export function withoutFlags(message: string): string {
  return message.replace(/\n {2}help: .* --\w.*$/, "").replace(/; --\w[^.]*/g, "");
}

export function explain(error: unknown): string {
  return withoutFlags(messageOf(error));
}
