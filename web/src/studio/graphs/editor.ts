// The editor of kernel graphs: its tools, its files and its keys.

import type { Run } from "../../data";
import { html } from "../../dom";
import { ask, messageOf } from "../api";
import { button, type Choice, field, fillSelect, input, invitation, row, select } from "../controls";
import { type Edge, folder, type Graph, type Node, refreshFolder, state } from "../state";
import { Canvas } from "./canvas";
import { Inspector } from "./inspector";
import { freePlace, layOut, WIDTH } from "./layout";
import { DRAGGED, type Entry, library } from "./library";
import {
  change,
  choose,
  describe,
  describeAll,
  forgetKernels,
  isSaved,
  listen,
  removeSelection,
  tell,
  travel,
  view,
} from "./model";
import { Schedules } from "./schedules";

function newNode(id: number, spec: string, edited: Node["edited"] = null): Node {
  return { id, spec, edited, variables: {}, partition: null, pin: null, at: null };
}

function example(kernels: string[], ...edges: Edge[]): Omit<Graph, "file"> {
  return { nodes: kernels.map((name, id) => newNode(id, `${name}.json`)), edges };
}

const EXAMPLES = {
  Attention: example(
    ["matmul_tiled", "matmul_tiled", "matmul_tiled", "attention_scores", "softmax", "matmul_tiled"],
    [0, 2, 3, 0],
    [1, 2, 3, 1],
    [3, 2, 4, 0],
    [4, 1, 5, 0],
    [2, 2, 5, 1],
  ),
  "An image filter": example(
    ["convolve", "stencil_5", "transpose", "add"],
    [0, 2, 1, 0],
    [0, 2, 2, 0],
    [1, 1, 3, 0],
    [2, 1, 3, 1],
  ),
};

export function graphEditor(): HTMLElement {
  const [canvas, inspector] = [new Canvas(), new Inspector()];
  const schedules = new Schedules((devices) => inspector.offer(devices));
  const attempt = (notice: { show: (message?: string) => void }, act: () => Promise<void>): void => {
    notice.show();
    act().catch((error: unknown) => notice.show(messageOf(error)));
  };

  const add = (entry: Entry, at?: [number, number]): void =>
    attempt(canvas.notice, async () => {
      const node = newNode(0, entry.spec, entry.edited);
      await describe(node);
      change((graph) => {
        Object.assign(node, {
          id: Math.max(-1, ...graph.nodes.map((own) => own.id)) + 1,
          at: at ?? freePlace(graph, canvas.scroller.clientWidth),
        });
        graph.nodes.push(node);
        view.selection = { node: node.id };
      });
    });

  /** As one step of undo, so the drawing that it replaces is not lost. */
  async function load(graph: Graph): Promise<void> {
    await describeAll(graph);
    if (graph.nodes.some((own) => !own.at)) layOut(graph);
    view.selection = null;
    change((own) => Object.assign(own, graph));
    canvas.scale();
  }

  const graphFiles = (): Choice[] => [
    ["", folder.files.graphs.length ? "Choose a file…" : "No DAG file here"],
    ...folder.files.graphs,
  ];
  const open = (file: string): void =>
    attempt(opening.notice, async () => {
      forgetKernels();
      opening.control.value = "";
      const { graph, warnings } = await ask<{ graph: Graph; warnings: Run["warnings"] }>("open", { file });
      await load(graph);
      [state.saved, owned] = [JSON.stringify(state.graph), file];
      tell();
      canvas.notice.show(warnings.find((own) => ["guessed-dialect", "lossy-conversion"].includes(own.code))?.message);
    });
  const opening = field("Open", select(graphFiles(), "", open));

  /** The file that may be replaced without asking. */
  let owned = state.saved && (JSON.parse(state.saved) as Graph).file;
  const save = (): void =>
    attempt(name.notice, async () => {
      const graph = structuredClone(state.graph);
      if (!(await ask<boolean>("save", { graph, replaces: owned === graph.file }))) {
        owned = graph.file;
        throw new Error(`\`${graph.file}\` is there already. Save again to replace it.`);
      }
      [state.saved, owned] = [JSON.stringify(graph), graph.file];
      await refreshFolder();
      fillSelect(opening.control, graphFiles(), "");
      tell();
    });
  const name = field(
    "File",
    input(state.graph.file, (file) => ((state.graph.file = file), name.notice.show(), tell())),
  );

  const status = html("span", { class: "note", role: "status" });
  const [undo, redo] = [button("Undo", () => travel("past")), button("Redo", () => travel("future"))];
  const needNodes = [
    button("Save", save, { class: "primary" }),
    button("Lay out", () => (change(layOut), canvas.scale())),
    button("Clear", () => ((view.selection = null), change((graph) => Object.assign(graph, { nodes: [], edges: [] })))),
  ];
  const examples = Object.entries(EXAMPLES).map(([label, own]) =>
    button(label, () => void load({ file: state.graph.file, ...structuredClone(own) })),
  );
  const welcome = invitation(
    "Draw a graph of kernels",
    "Add kernels from the left, and drag from one's output to another's input. Or start from an example.",
    ...examples,
  );
  const zoom = row(
    button("−", () => canvas.scale(0.8), { "aria-label": "Zoom out" }),
    button("+", () => canvas.scale(1.25), { "aria-label": "Zoom in" }),
    button("Fit", () => canvas.scale()),
  );
  const stage = html("div", { class: "card stage" }, canvas.scroller, welcome, canvas.notice.root, zoom);
  const kernels = library(add, (entry) => (choose(null), void inspector.preview(entry, () => add(entry))));
  const root = html(
    "main",
    { class: "editor" },
    html(
      "div",
      { class: "row settings" },
      opening.root,
      name.root,
      needNodes[0],
      status,
      html("span", { class: "gap" }),
      undo,
      redo,
      ...needNodes.slice(1),
    ),
    html("div", { class: "columns" }, kernels, stage, inspector.root),
    schedules.root,
  );

  stage.addEventListener("drop", (event) => {
    const [text, [x, y]] = [event.dataTransfer?.getData(DRAGGED), canvas.pointOf(event)];
    if (text) add(JSON.parse(text) as Entry, [Math.max(8, Math.round(x - WIDTH / 2)), Math.max(8, Math.round(y - 16))]);
  });
  window.addEventListener("keydown", (event) => {
    const isTyping = (event.target as Element).closest("textarea, select, input:not([type=checkbox])");
    const key = `${event.ctrlKey || event.metaKey ? "Ctrl+" : ""}${event.shiftKey && event.key.length === 1 && event.key !== "/" ? "Shift+" : ""}${event.key.toLowerCase()}`;
    const whileDrawing: Record<string, () => void> = {
      "Ctrl+z": () => travel("past"),
      "Ctrl+Shift+z": () => travel("future"),
      "Ctrl+y": () => travel("future"),
      delete: removeSelection,
      backspace: removeSelection,
      escape: () => (canvas.cancel(), choose(null)),
      "/": () => kernels.querySelector("input")?.focus(),
    };
    const act = key === "Ctrl+s" ? save : !isTyping && whileDrawing[key];
    if (!act || !root.isConnected) return;
    event.preventDefault();
    act();
  });
  listen(() => {
    const isEmpty = state.graph.nodes.length === 0;
    [welcome.hidden, zoom.hidden, undo.disabled, redo.disabled] = [
      !isEmpty,
      isEmpty,
      !state.past.length,
      !state.future.length,
    ];
    needNodes.forEach((own) => (own.disabled = isEmpty));
    status.textContent = isEmpty ? "" : isSaved() ? "Saved" : "Not saved to its file";
    if (name.control.value.trim() !== state.graph.file) name.control.value = state.graph.file;
    canvas.draw();
    inspector.draw();
    schedules.update();
  });
  tell();
  void describeAll().then(() => (tell(), canvas.scale()));
  return root;
}
