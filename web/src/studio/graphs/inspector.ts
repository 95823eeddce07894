// What is selected: a kernel's variables, parameters and source, or an edge's sizes.

import { type Child, empty, html, table } from "../../dom";
import { count, si } from "../../format";
import { withCode } from "../../views/summary";
import { messageOf } from "../api";
import {
  button,
  type Choice,
  type Field,
  field,
  fillSelect,
  input,
  problem,
  row,
  select,
  tabs,
  textarea,
} from "../controls";
import type { Edge, Node } from "../state";
import type { Entry } from "./library";
import { change, describe, endsOf, type Kernel, kernelOf, nodeWith, removeSelection, view } from "./model";

type Spec = Record<string, unknown>;
const LISTS = {
  inputBuffers: "input",
  outputBuffers: "output",
  ioBuffers: "input and output",
  localArguments: "local",
  varArguments: "",
};
const KEYS: [string, string][] = [
  ["Drag from an output", "Draw an edge; or press Enter on it, then on an input"],
  ["Arrows, Delete", "Move or remove what is selected"],
  ["Ctrl+Z, Ctrl+Y", "Undo and redo"],
  ["Ctrl+S", "Save"],
];

function source(own: Kernel): HTMLElement {
  return html(
    "div",
    {},
    html("p", { class: "note" }, own.source.file),
    html("pre", { class: "source", tabindex: 0 }, own.source.text),
  );
}

function pinsAmong(devices: string[]): Choice[] {
  return [["", "Wherever the policy likes"], ...new Set(["cpu", "gpu", ...devices])];
}

export class Inspector {
  readonly root = html("section", { class: "card inspector" });
  /** What it shows. It is drawn again only when that changes, and never for its own edits, which would lose the caret. */
  private shown = "";
  private tab: "variables" | "form" | "json" | "source" = "variables";
  private pins: Choice[] = pinsAmong([]);
  private pinning: HTMLSelectElement | null = null;

  /** A schedule may bring them while the user types, so nothing else is drawn again. */
  offer(devices: string[]): void {
    const pins = pinsAmong(devices);
    if (this.pinning && String(pins) !== String(this.pins)) fillSelect(this.pinning, pins, this.pinning.value);
    this.pins = pins;
  }

  draw(): void {
    const own = view.selection;
    const node = own && "node" in own ? nodeWith(own.node) : undefined;
    if (this.shown === (this.shown = this.key(node))) return;
    if (node) this.fill(...this.ofNode(node));
    else if (own && "edge" in own) this.fill(...this.ofEdge(own.edge));
    else
      this.fill(
        html("h2", {}, "Nothing is selected"),
        empty("Select a kernel to set its sizes, or an edge to see what it moves."),
        table(["Keys", ""], KEYS),
      );
  }

  async preview(entry: Entry, add: () => void): Promise<void> {
    const title = html("h2", {}, entry.name);
    try {
      if (entry.error) throw new Error(entry.error);
      const own = await describe({ spec: entry.spec, edited: entry.edited ?? null, variables: {} });
      this.fill(
        title,
        html("p", { class: "note" }, entry.description),
        row(button("Add to the graph", add, { class: "primary" })),
        source(own),
      );
    } catch (error) {
      this.fill(title, problem(messageOf(error)));
    }
  }

  private key(node: Node | undefined): string {
    return JSON.stringify([view.selection, node && { ...node, at: null }, typeof kernelOf(node)]);
  }

  private fill(...children: Child[]): void {
    this.root.replaceChildren(html("div", {}, ...children));
  }

  private ofEdge(own: Edge): Child[] {
    const ends = endsOf(own);
    const rows = ends.map((port, side) => [
      `${side ? "To" : "From"} node ${own[2 * side]}`,
      html("code", {}, port?.name),
      port ? si(port.bytes, "B") : "?",
    ]);
    return [
      html("h2", {}, "Edge"),
      table(["", "Buffer", "Size>"], rows),
      ends[0]?.bytes !== ends[1]?.bytes &&
        problem(
          "The two buffers differ in size. All of the first is moved; change a kernel's variables to make them agree.",
        ),
      row(button("Remove", removeSelection)),
    ];
  }

  /** A change counts only once the server has read it, so the graph always has its ports. */
  private checked(id: number, own: Field, propose: (node: Node) => Partial<Node>): void {
    own.control.addEventListener("change", () => {
      const attempt = async (): Promise<void> => {
        const node = nodeWith(id);
        if (!node) return;
        const changes = propose(node);
        const kernel = await describe({ ...node, ...changes });
        const has = (ports: Kernel["inputs"], position: number): boolean =>
          ports.some((port) => port.position === position);
        own.notice.show();
        change((graph) => {
          const now = Object.assign(nodeWith(id, graph) ?? node, changes);
          graph.edges = graph.edges.filter(
            (edge) =>
              (edge[0] !== id || has(kernel.outputs, edge[1])) && (edge[2] !== id || has(kernel.inputs, edge[3])),
          );
          if (own.root.isConnected) this.shown = this.key(now);
        });
        this.root.querySelector(".facts")?.replaceWith(this.facts(kernel));
      };
      attempt().catch((error: unknown) => own.notice.show(messageOf(error)));
    });
  }

  private facts(own: Kernel): HTMLElement {
    const ports = [...new Map([...own.inputs, ...own.outputs].map((port) => [port.position, port])).values()];
    return html(
      "div",
      { class: "facts" },
      table(
        [count(own.work_items, "work-item"), "Size>"],
        ports.map((port) => [html("code", {}, port.name), si(port.bytes, "B")]),
      ),
      ...own.warnings.map((warning) => html("p", { class: "note" }, ...withCode(warning.message))),
    );
  }

  private variables(node: Node, kernel: Kernel): HTMLElement {
    const one = ([name, fallback]: [string, string]): HTMLElement => {
      const own = field(
        name,
        input(node.variables[name] ?? "", () => undefined, { placeholder: fallback }),
      );
      this.checked(node.id, own, (now) => ({
        variables: Object.fromEntries(
          Object.entries({ ...now.variables, [name]: own.control.value.trim() }).filter(([, value]) => value),
        ),
      }));
      return own.root;
    };
    const all = Object.entries(kernel.variables);
    return all.length ? html("div", { class: "fields two" }, ...all.map(one)) : empty("Its spec has no variables.");
  }

  private form(node: Node, kernel: Kernel): HTMLElement {
    const one = (label: string, key: string, holder: (spec: Spec) => Spec): HTMLElement => {
      const own = field(
        label,
        input(String(holder(kernel.spec)[key] ?? ""), () => undefined),
      );
      this.checked(node.id, own, (now) => {
        const edited = structuredClone(now.edited ?? kernel.spec);
        holder(edited)[key] = own.control.value.trim() || null;
        return { edited };
      });
      return own.root;
    };
    const ofList = ([list, role]: [string, string]): HTMLElement[] => {
      const items = (spec: Spec): Spec[] => [spec[list] ?? []].flat() as Spec[];
      return items(kernel.spec).map((item, place) => {
        const name = kernel.arguments[Number(item.pos)] ?? "";
        return one(
          role ? `Elements of ${name} (${role})` : `Value of ${name}`,
          role ? "size" : "value",
          (spec) => items(spec)[place] ?? {},
        );
      });
    };
    const sizes = [
      one("Work-items in all", "globalWorkSize", (own) => own),
      one("In a group", "localWorkSize", (own) => own),
    ];
    return html("div", {}, html("div", { class: "fields two" }, ...sizes), ...Object.entries(LISTS).flatMap(ofList));
  }

  private json(node: Node, kernel: Kernel): HTMLElement {
    const own = field(
      "Its spec, which is read when you leave the field",
      textarea(JSON.stringify(kernel.spec, null, 2), () => undefined, { rows: "14" }),
    );
    this.checked(node.id, own, () => ({ edited: JSON.parse(own.control.value) as Spec }));
    return own.root;
  }

  private ofNode(node: Node): Child[] {
    const kernel = kernelOf(node);
    const remove = button("Remove", removeSelection, { class: "quiet corner" });
    if (typeof kernel !== "object")
      return [html("h2", {}, `Node ${node.id}`), remove, kernel ? problem(kernel) : empty("Reading…")];
    const body = html("div", { role: "tabpanel" });
    const show = (tab: typeof this.tab): void => {
      const now = nodeWith(node.id) ?? node;
      const [latest, makers] = [kernelOf(now), { variables: this.variables, form: this.form, json: this.json }];
      const own = typeof latest === "object" ? latest : kernel;
      this.tab = tab;
      body.replaceChildren(...(tab === "source" ? [source(own)] : [makers[tab].call(this, now, own), this.facts(own)]));
    };
    const pin = (device: string): void =>
      change((graph) => {
        this.shown = this.key(Object.assign(nodeWith(node.id, graph) ?? node, { pin: device || null }));
      });
    show(this.tab);
    this.pinning = select(this.pins, node.pin ?? "", pin);
    return [
      html("h2", {}, `Node ${node.id}: ${kernel.name}`),
      remove,
      kernel.description && html("p", { class: "note" }, kernel.description),
      field("Runs on", this.pinning).root,
      tabs(
        "Views of the kernel",
        { variables: "Variables", form: "Form", json: "JSON", source: "Source" },
        this.tab,
        show,
      ),
      body,
    ];
  }
}
