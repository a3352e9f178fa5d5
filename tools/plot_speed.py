"""Draw docs/speed.svg from a benchmark run. Needs matplotlib.

pytest benchmarks/speed/test_passes.py --benchmark-json speed.json && python tools/plot_speed.py speed.json
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PANELS = {"test_pruning": "Pruning", "test_default_pipeline": "Default pipeline"}
LINES = {
    "tensorflow_seconds": ("TensorFlow's Grappler", {"color": "#d9730d"}),
    "seconds": ("grappler", {"color": "#2563eb"}),
    "protobuf_seconds": ("protobuf: parse and serialize", {"color": "#888888", "linestyle": "--"}),
}


def plot(benchmarks: list[dict], target: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "grappler"})
    figure, panels = plt.subplots(1, len(PANELS), figsize=(9, 3.6), sharey=True, layout="constrained")
    for panel, (test, title) in zip(panels, PANELS.items(), strict=True):
        runs = {run["params"]["n_nodes"]: run["extra_info"] for run in benchmarks if run["name"].startswith(f"{test}[")}
        for key, (label, style) in LINES.items():
            panel.loglog(sorted(runs), [runs[size][key] for size in sorted(runs)], marker="o", label=label, **style)
        panel.set(title=title, xlabel="nodes")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("seconds")
    panels[0].legend(frameon=False)
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    plot(json.loads(Path(sys.argv[1]).read_text())["benchmarks"], Path(__file__).parents[1] / "docs" / "speed.svg")
