"""Finds the manual's pages, and turns a page's code blocks into one script."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[3]
HOW_TO = sorted((ROOT / "docs/how-to").glob("*.md"))
REFERENCE = sorted((ROOT / "docs/reference").glob("*.md"))
WRITTEN = [ROOT / "README.md", *sorted(set((ROOT / "docs").rglob("*.md")) - set(REFERENCE))]


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(page):
    """Return the language and the text of each code block."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text())


def script_of(page):
    """A block of shell runs. Another is saved as a file if its first line names one, as `# study.toml` does."""
    parts = []
    for language, text in blocks_of(page):
        if language == "sh":
            parts.append(text)
        elif named := re.match(r"# (\S+\.\w+)\n", text):
            parts.append(f"save {named[1]} {shlex.quote(text)}\n")
    return "".join(parts)
