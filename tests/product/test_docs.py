"""The manual's commands and snippets run, and its links and defaults are true."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from repositories import commit, git
from support import CASES, ROOT, tree

import reportgen

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need a Trainer, a Hub or a cluster, and have tests of their own.
ELSEWHERE = re.compile(r"trainer\.|--push|dask")


def snippets(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [snippet for snippet in found if not ELSEWHERE.search(snippet)]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture(autouse=True)
def _runs():
    for folder in ("path/to/run", "runs/a", "runs/b"):
        Path(folder).mkdir(parents=True)
        shutil.copyfile(CASES / "last-is-not-best-no-log.json", Path(folder, "trainer_state.json"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_code_and_links(cli, page):
    if page.name == "stages.md":
        shutil.copytree(CASES.parent / "stages", "runs", dirs_exist_ok=True)
    for line in "".join(snippets(page, "sh")).splitlines():
        if line.startswith("reportgen diff"):
            git("init", "--quiet", "--initial-branch=main")
            commit()
        if line.startswith("reportgen "):
            assert cli(*shlex.split(line, comments=True)[1:]).code == 0, line
    for code in snippets(page, "python"):
        exec(code, {})
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
        assert not anchor or anchor in anchors(page.parent / target)


def test_the_config_and_template_examples(cli):
    Path("look").mkdir()
    shutil.copyfile(ROOT / "docs/report.png", "logo.png")
    Path("look/report.html").write_text(snippets(ROOT / "docs/templates.md", "jinja")[0])
    Path("reportgen.yaml").write_text("".join(["templates: look\n", *snippets(ROOT / "docs/configuration.md", "yaml")]))
    assert cli("build").code == 0
    assert "baseline, status finished." in Path("reports/baseline/report.html").read_text(encoding="utf-8")


def test_each_finding_is_documented_with_its_defaults():
    page = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([\w-]+)` \|.*\|(.*)\|$", page, re.MULTILINE)
    listed = {check: yaml.safe_load(f"{{enabled: true, {cell.replace('`', '')}}}") for check, cell in rows}
    assert listed == yaml.safe_load((ROOT / "config.yaml").read_text())["findings"]


def test_the_dask_example_gives_the_bytes_of_a_plain_build():
    pytest.importorskip("distributed")
    manual = (ROOT / "docs/sweeps.md").read_text(encoding="utf-8")
    Path("example.py").write_text(manual.partition("```python")[2].partition("```")[0])
    subprocess.run([sys.executable, "example.py"], check=True)
    reportgen.build("runs", "plain")
    assert tree("reports") == tree("plain")
