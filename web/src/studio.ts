// The page of `windtunnel serve`.

import { card, html } from "./dom";
import { fileName } from "./format";
import { messageOf } from "./studio/api";
import { button, problem, tabs } from "./studio/controls";
import { graphEditor } from "./studio/graphs/editor";
import { keep, refreshFolder, restore, state, type State } from "./studio/state";
import { workbench } from "./studio/workbench/workbench";

const THEMES: State["theme"][] = ["auto", "light", "dark"];

function themeSwitch(): HTMLElement {
  const show = (): void => {
    document.documentElement.dataset.theme = state.theme;
    own.textContent = `Theme: ${state.theme}`;
  };
  const own = button("", () => {
    state.theme = THEMES[(THEMES.indexOf(state.theme) + 1) % THEMES.length] ?? "auto";
    keep();
    show();
    // Canvases take their colours when they are drawn.
    window.dispatchEvent(new Event("themechange"));
  });
  show();
  return own;
}

async function start(): Promise<void> {
  const folder = await refreshFolder();
  restore();
  const body = html("div", { class: "view" });
  const makers = { workbench, graphs: graphEditor };
  const views: Partial<Record<State["view"], HTMLElement>> = {};
  const show = (view: State["view"]): void => {
    state.view = view;
    keep();
    body.replaceChildren((views[view] ??= makers[view]()));
  };
  document.body.append(
    html(
      "header",
      { class: "top" },
      html("h1", {}, html("img", { src: "icon.svg", alt: "" }), "Windtunnel"),
      tabs("Views", { workbench: "Workbench", graphs: "Kernel graphs" }, state.view, show),
      html("span", { class: "note folder", title: folder.folder }, `Folder: ${fileName(folder.folder)}`),
      themeSwitch(),
    ),
    body,
  );
  show(state.view);
}

// A file that misses its target must not replace the page.
for (const name of ["dragover", "drop"]) window.addEventListener(name, (event) => event.preventDefault());
start().catch((error: unknown) =>
  document.body.append(html("main", {}, card("The studio cannot start", "", problem(messageOf(error))))),
);
