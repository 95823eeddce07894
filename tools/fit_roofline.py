"""Fits a device's three roofline constants to measured bf16 matrix products.

    python tools/fit_roofline.py products.csv dgx-h100

The table has the columns m, n, k and measured_s, and may have `machine`. `windtunnel` must be on PATH.
"""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

BYTES_PER_NUMBER = 2
SHARES = np.arange(0.30, 1.005, 0.01)
LAUNCH_SECONDS = np.arange(0.0, 15.05, 0.1) * 1e-6


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the roofline's constants to measured bf16 matrix products.")
    parser.add_argument("table", type=Path)
    parser.add_argument("machine")
    arguments = parser.parse_args()

    command = ["windtunnel", "machines", arguments.machine, "--json"]
    device = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["machine"]["device"]
    with arguments.table.open(encoding="utf-8-sig") as table:
        rows = [row for row in csv.DictReader(table) if row.get("machine", arguments.machine) == arguments.machine]
    if not rows:
        sys.exit(f"{arguments.table} has no rows for {arguments.machine}")
    m, n, k, measured = (np.array([float(row[name]) for row in rows]) for name in ("m", "n", "k", "measured_s"))
    peak = device["flops"]["bf16"] if isinstance(device["flops"], dict) else device["flops"]
    arithmetic = 2 * m * n * k / peak
    memory = BYTES_PER_NUMBER * (m * k + n * k + m * n) / device["memory_bandwidth"]

    def best_launch(compute_share: float, memory_share: float) -> tuple[float, float, float, float]:
        predicted = LAUNCH_SECONDS[:, None] + np.maximum(arithmetic / compute_share, memory / memory_share)
        errors = np.abs(predicted / measured - 1).mean(axis=1)
        return float(errors.min()), compute_share, memory_share, float(LAUNCH_SECONDS[errors.argmin()])

    error, compute_share, memory_share, launch = min(best_launch(a, b) for a in SHARES for b in SHARES)
    ideal = np.abs(np.maximum(arithmetic, memory) / measured - 1).mean()
    print(f"# {len(rows)} products: {error:.1%} mean error, and {ideal:.0%} at the peak rates.")
    print(f"compute_efficiency = {compute_share:.2f}\nmemory_efficiency = {memory_share:.2f}")
    print(f'launch_overhead = "{launch * 1e6:.1f} us"')


if __name__ == "__main__":
    main()
