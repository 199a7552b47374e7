"""The manual's pages and their Python examples."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL))


def pages_with_examples(needing_torch):
    return [page for page in PAGES if examples(page) and ("import torch" in examples(page)) == needing_torch]


def run_examples(page, run, folder):
    (folder / "example.py").write_text(examples(page), encoding="utf-8")
    run("python", "example.py", code=0)
