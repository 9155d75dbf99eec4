"""The code in the README and the manual runs, and the links lead somewhere on a git host."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FRONT_PAGE = ROOT / "docs" / "index.md"  # the README again, and the site's menu
PAGES = [ROOT / "README.md", *sorted({*(ROOT / "docs").glob("*.md")} - {FRONT_PAGE})]
FENCED = re.compile(r"^```(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")


def python_blocks(page):
    """Each is padded with blank lines, so that a traceback has the page's own line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(2)) + block[2] for block in FENCED.finditer(text) if block[1] == "python"
    ]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.filterwarnings("error::probgrad.FitWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "__main__"}
    for block in python_blocks(page):
        exec(compile(block, str(page), "exec"), namespace)


def test_the_readme_shows_what_its_example_prints(capsys):
    """The words must match. The figures are Monte Carlo estimates, and their last digits depend on the CPU."""
    blocks = dict(FENCED.findall(PAGES[0].read_text(encoding="utf-8"))[::-1])  # the first of each language
    exec(blocks["python"], {})
    printed, shown = capsys.readouterr().out, blocks["text"]
    assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split()
    table, shown_table = ([float(each) for each in NUMBER.findall(text.split("\n\n")[0])] for text in (printed, shown))
    assert table == pytest.approx(shown_table, abs=0.005)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page_in_the_order_of_the_menu():
    listed = re.findall(r"^\|.*?\]\(docs/([\w-]+)\.md\) \|", prose(PAGES[0]), re.MULTILINE)
    assert sorted(listed) == sorted(page.stem for page in PAGES[1:])
    assert listed == re.findall(r"^[\w-]+$", FRONT_PAGE.read_text(encoding="utf-8"), re.MULTILINE)
