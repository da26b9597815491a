"""The examples in the README and the manual run as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from nearkin.cli import run

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Commands on the tables in examples/ are run. Those on files that the reader brings cannot be.
RUNNABLE = re.compile(r"^nearkin .*penguins.*", re.MULTILINE)


def examples(page):
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            # Padded, so that a traceback gives the line in the page.
            yield compile("\n" * text.count("\n", 0, block.start(2)) + block[2], str(page), "exec")
        else:
            yield from (shlex.split(line, comments=True) for line in RUNNABLE.findall(block[2]))


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        if isinstance(example, list):
            assert run(example[1:]) == 0, shlex.join(example)
        else:
            exec(example, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
