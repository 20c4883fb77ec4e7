"""The manual's links lead somewhere, and it names no option or file that is gone."""

import re

import pytest

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_named_files_exist(page):
    folders = "bench|cli|examples|include|python|scripts|src|tests"
    paths = re.findall(rf"(?<![\w/.])(?:{folders})/[\w/.-]*[\w/]", page.read_text())
    real = [path for path in paths if not re.search("[A-Z]{4}", path)]  # not a placeholder
    assert [path for path in real if not (ROOT / path).exists()] == []


def test_examples_use_real_options(page, kiln):
    example = re.compile(r"(?:^|`|build/)kiln ([a-z]+) ([^`|#\n]*)", re.MULTILINE)
    for command, rest in example.findall(page.read_text()):
        if options := re.findall(r"--[a-z-]+", rest):
            words = rest.split()[:1] if command == "ck" else []
            known = {"--help", *re.findall(r"--[a-z-]+", kiln(command, *words, "--help").stdout)}
            assert set(options) <= known, f"kiln {command} {rest}"
