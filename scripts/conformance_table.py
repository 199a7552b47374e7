"""The tables of docs/conformance.md, from reports of `compare-tensors conform --runtime NAME --json`."""

import json
import sys
from pathlib import Path

COMMON_OPSETS = range(13, 24)


def label(report: dict) -> str:
    return f"{report['runtime']} {report['version']}" + "".join(
        f", `{key}={value}`" for key, value in report["options"].items()
    )


def wrong_operators(report: dict) -> str:
    """Each with the attributes that it ignores."""
    wrong = (case for case in report["cases"] if case["verdict"] == "differ" and case["opset"] in COMMON_OPSETS)
    ignored: dict[str, set[str]] = {case["op_type"]: set() for case in wrong}
    for group in report["groups"]:
        if group["summary"].startswith("ignores `") and group["summary"].endswith("`"):
            ignored[group["op_type"]].add(group["summary"].removeprefix("ignores "))
    return ", ".join(
        f"{name} ({', '.join(sorted(names))})" if names else name for name, names in sorted(ignored.items())
    )


def main(paths: list[str]) -> None:
    reports = [json.loads(Path(path).read_bytes()) for path in paths]
    print("| Runtime | Judged at | Cases | Right | Wrong | Crashed | Unsupported |\n|---|---|--:|--:|--:|--:|--:|")
    for report in reports:
        counts = len(report["cases"]), *report["counts"].values()
        print(f"| {label(report)} | {report['precision']} | {' | '.join(f'{count:,}' for count in counts)} |")
    print("\n| Runtime | Wrong in opsets 13 to 23 (with the attributes that it ignores) |\n|---|---|")
    for report in reports:
        print(f"| {label(report)} | {wrong_operators(report)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
