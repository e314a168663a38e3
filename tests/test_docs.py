"""The Python examples of the manual run. Those of one page share their names and a scratch folder.

A block is only compiled if it names a remote store, or follows a line `<!-- not run -->` because it needs something
else from outside, such as a downloaded model.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"^(<!-- not run -->\s+)?```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_REMOTE = re.compile(r"\b(s3|gs|https?)://|tinflow_env\.remote")
# Whatever a page comes to say, its test stays on this machine.
_OFFLINE = """
import runpy, sys

def refuse(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        raise RuntimeError("an example of the manual tried to use the network")

sys.addaudithook(refuse)
runpy.run_path(sys.argv.pop(), run_name="__main__")
"""


def program(page):
    """The page's examples, each on the lines that it has there, so that a traceback points into the page."""
    text, source = page.read_text(), ""
    for block in _BLOCK.finditer(text):
        compile(block[2], str(page), "exec")
        if not (block[1] or _REMOTE.search(block[2])):
            source += "\n" * (text.count("\n", 0, block.start(2)) - source.count("\n")) + block[2]
    return source


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(program(page))
    command = [sys.executable, "-c", _OFFLINE, script]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:\s]+)[)#]", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL))
    assert [target for target in targets if not (page.parent / target).exists()] == []
