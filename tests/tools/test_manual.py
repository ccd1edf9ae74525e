"""The manual is short, its links lead somewhere, and it names only commands and options that exist."""

import re

import pytest

from gpuco.cli.main import COMMANDS, _load
from tests.support.manual import HOW_TO, REFERENCE, ROOT, WRITTEN, name_of
from tools.reference.markdown import anchor

PAGES = [*WRITTEN, *REFERENCE, ROOT / "CHANGELOG.md", ROOT / "fixtures/README.md", ROOT / "gpuco/SKILL.md"]


def prose_of(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def headings_of(page):
    return [anchor(each) for each in re.findall(r"(?m)^#+ (.*)", prose_of(page))]


def links_of(page):
    """Return each link within the project, as a file and the name of a heading."""
    targets = re.findall(r'(?:\]\(|src=")([^)"]+)', re.sub("`[^`\n]*`", "", prose_of(page)))
    parts = (target.partition("#") for target in targets if not target.startswith("https://"))
    return {((page.parent / file).resolve() if file else page, heading) for file, _, heading in parts}


def flags_of(command):
    return {flag for action in _load(command)[1]._actions for flag in action.option_strings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_to_a_file_and_to_one_heading(page):
    links = links_of(page)
    headings = {file: headings_of(file) for file in {file for file, heading in links if heading and file.exists()}}
    assert [file for file, _ in links if not file.exists()] == []
    assert [(file.name, heading) for file, heading in links if heading and headings[file].count(heading) != 1] == []


def test_the_readme_leads_to_every_page():
    assert set(WRITTEN[1:]) - {file for file, _ in links_of(ROOT / "README.md")} == set()


def test_the_source_names_only_pages_that_exist():
    sources = (path for folder in ("gpuco", "benchmarks", "tools") for path in (ROOT / folder).rglob("*.py"))
    named = {name for path in sources for name in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in WRITTEN) <= 20_000


@pytest.mark.parametrize("page", HOW_TO, ids=name_of)
def test_a_how_to_page_is_short_and_opens_with_its_command(page):
    assert len(page.read_text().split()) <= 400
    assert re.match(r"# .*\n\n```(sh|python)\n", page.read_text())


def test_the_commands_and_options_in_the_text_exist():
    spans = {span for page in WRITTEN for span in re.findall("`([^`\n]+)`", prose_of(page))}
    typed = [words for span in spans if (words := re.match(r"(?:sudo )?gpuco ([a-z-]+)(.*?)(?: -- |$)", span))]
    assert len(typed) > 50
    assert [words[0] for words in typed if words[1] not in (*COMMANDS, "--help", "--help-all")] == []
    assert [
        words[0] for words in typed if words[2] and set(re.findall(r" (--[\w-]+)", words[2])) - flags_of(words[1])
    ] == []
