"""Print a Markdown table of our times beside our peers', for the areas named or for all."""

import importlib
import statistics
import sys
from pathlib import Path

AREAS = sorted({path.stem for path in Path(__file__).parent.glob("*.py")} - {"__init__", "__main__", "timing"})


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def main(areas: list[str]) -> None:
    if unknown := set(areas) - set(AREAS):
        sys.exit(f"No benchmark named {', '.join(sorted(unknown))}; choose from {', '.join(AREAS)}.")
    print("| Work | Ours | Peer | Peer's time | Times faster | Note |\n|---|--:|---|--:|--:|---|")
    for area in areas or AREAS:
        ratios = []
        print(f"| **{area}** | | | | | |")
        for row in importlib.import_module(f"benchmarks.{area}").rows():
            ratios.append(row.ratio)
            cells = row.work, duration(row.seconds), row.peer, duration(row.peer_seconds), f"{row.ratio:.2f}", row.note
            print(f"| {' | '.join(cells)} |", flush=True)
        print(f"| geometric mean | | | | {statistics.geometric_mean(ratios):.2f} | |")


if __name__ == "__main__":
    main(sys.argv[1:])
