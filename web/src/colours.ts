// Blues are the device, and warm colours the network. All show on light and on dark.

import type { Activity } from "./data";

const CAUSES: Record<string, string> = {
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
  straggler: "#b0578d",
};
export const GREY = "#9aa5b1";

export function ofCause(cause: string): string {
  return CAUSES[cause] ?? GREY;
}

export const ACTIVITIES: Record<Activity, string> = {
  compute: "#3f76b8",
  copy: "#7fc4d8",
  communication: "#e8892b",
  waiting: "#9aa5b155",
  delay: "#8e6bb8",
  skipped: "#5aa785",
};

export const SERIES = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
