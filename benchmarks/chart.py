"""Draw loss against time from races' JSON: `python -m benchmarks.chart OUT.png RACE.json...`"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

COLOURS = {
    "ours": "#0072b2",
    "release": "#56b4e9",
    "expert": "#d55e00",
    "flaml": "#8fd3be",
    "flaml-2x": "#009e73",
    "floor": "#666666",
}


def main(picture, *races):
    figure, panels = plt.subplots(
        1, len(races), figsize=(5.5 * len(races), 4), squeeze=False, layout="constrained"
    )
    for panel, race in zip(panels[0], map(Path, races), strict=True):
        results = [r for r in json.loads(race.read_text()) if r["seed"] == 0 and r["loss"]]
        for result in results:
            name, colour = result["contestant"], COLOURS[result["contestant"]]
            if result["trace"]:
                seconds, losses = np.array(result["trace"]).T
                best = np.minimum.accumulate(losses)
                panel.step(
                    [*seconds, result["seconds"]], [*best, best[-1]], where="post", color=colour
                )
            panel.plot(
                result["seconds"],
                result["loss"],
                "o",
                color=colour,
                label="raytune-xgb" if name == "ours" else name,
            )
        panel.set(
            title=race.stem, xlabel="seconds", ylabel="line: best validation loss; dot: test loss"
        )
        panel.set_xlim(left=0)
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(frameon=False)
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
