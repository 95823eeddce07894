// The kernels that can be drawn: the built-in ones, or those of a folder.

import { card, empty, html } from "../../dom";
import { ask, Latest } from "../api";
import { button, type Choice, field, input, select } from "../controls";
import { folder, keep, type Node, state } from "../state";
import { forgetKernels } from "./model";

export interface Entry {
  spec: string;
  name: string;
  description: string;
  edited?: Node["edited"];
  error?: string;
}

export const DRAGGED = "application/x-windtunnel-kernel";
const SHOWN = 200;

export function library(add: (entry: Entry) => void, preview: (entry: Entry) => void): HTMLElement {
  const list = html("div", { class: "kernels" });
  let entries: Entry[] = [];
  const item = (own: Entry): HTMLElement => {
    const about = button("", () => preview(own), { class: "about", "aria-label": `Preview ${own.name}` });
    about.append(
      html("b", {}, own.name),
      html("span", { class: own.error ? "bad" : "note" }, own.error ? "It cannot be read" : own.description),
    );
    const element = html(
      "div",
      { class: "entry", draggable: "true" },
      about,
      !own.error && button("+", () => add(own), { "aria-label": `Add ${own.name}`, title: "Add it to the graph" }),
    );
    element.addEventListener("dragstart", (event) => event.dataTransfer?.setData(DRAGGED, JSON.stringify(own)));
    return element;
  };
  const found = (): Entry[] => {
    const words = search.control.value.toLowerCase().split(/\s+/);
    const all = entries.filter((own) =>
      words.every((word) => `${own.name} ${own.description}`.toLowerCase().includes(word)),
    );
    return all.sort((a, b) => Number(b.name.startsWith(words[0] ?? "")) - Number(a.name.startsWith(words[0] ?? "")));
  };
  const draw = (): void => {
    const all = found();
    const note =
      all.length > SHOWN
        ? "Search to see the others."
        : all.length
          ? ""
          : entries.length
            ? "No kernel has those words."
            : "This folder has no kernel.";
    list.replaceChildren(...all.slice(0, SHOWN).map(item), ...(note ? [empty(note)] : []));
  };
  const search = field("Search", input("", draw, { type: "search", placeholder: "Press / to search" }));
  search.control.addEventListener("keydown", (event) => event.key === "Enter" && found().slice(0, 1).forEach(add));
  const loading = new Latest((message) => source.notice.show(message));
  const load = (): void =>
    loading.start(async (signal) => {
      entries = await ask<Entry[]>("kernels", { folder: state.kernelFolder || null }, { signal });
      source.notice.show();
      draw();
    });
  const choices: Choice[] = [
    ["", "Built in"],
    ...folder.kernel_folders.map((own): Choice => [own, own === "." ? "The studio's folder" : `${own}/`]),
  ];
  const source = field(
    "From",
    select(choices, state.kernelFolder, (own) => ((state.kernelFolder = own), keep(), forgetKernels(), load())),
  );
  load();
  return card("Kernels", "", source.root, search.root, list);
}
