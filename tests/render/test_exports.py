"""What a reader takes away: CSV, figures and a table for a paper, and the images in their notes."""

import base64
import csv
import json
import math
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image
from support import CASES, falling, history, missing, tree, write_state

import reportgen


def csv_of(source):
    (report,) = reportgen.build(source, formats="csv").reports
    return list(csv.DictReader((report.folder / "history.csv").read_text(encoding="utf-8").splitlines()))


def test_the_csv_has_every_value_as_it_was_logged():
    classes = {f"eval_class{number}_f1": [0.1 + 0.2, math.inf] for number in range(40)}
    rows = csv_of(write_state(history(every=1, loss=falling(60_000), **classes)))
    assert [float(row["loss"]) for row in rows] == falling(60_000).tolist()
    assert (rows[29_999]["eval_class39_f1"], rows[-1]["eval_class39_f1"], rows[0]["eval_class39_f1"]) == (
        "0.30000000000000004",
        "Infinity",
        "",
    )


def test_a_zero_that_hides_nan_stays_a_zero_in_the_csv():
    last = csv_of(CASES / "nan-logged-as-zero.json")[-1]
    assert (last["loss"], last["grad_norm"]) == ("0.0", "NaN")


def test_values_that_share_a_step_get_a_row_each_and_no_name_is_a_formula():
    rows = csv_of(write_state([{"step": 1, "=a": 1}, {"step": 1, "=a": 2, "b": 3}]))
    assert rows == [{"step": "1", "'=a": "1.0", "b": "3.0"}, {"step": "1", "'=a": "2.0", "b": ""}]


def test_a_paper_compiles_with_embedded_truetype_and_the_bytes_repeat():
    if not all(map(shutil.which, ("pdflatex", "pdffonts"))):
        missing("pdflatex and pdffonts on PATH")
    for name, score in {"[a]_&%-seed1": 0.5, "[a]_&%-seed2": 0.7, "b#$^~{-seed1": 0.1}.items():
        write_state(history(loss=falling(), eval_f1=[0.05, score]), f"runs/{name}/trainer_state.json")
    reportgen.build("runs", formats="paper")
    reportgen.build("runs", "again", formats="paper")
    assert tree("output") == tree("again")
    assert r"{[}a{]}\_\&\% & \textbf{0.6000 $\pm$ 0.1414} & 2" in Path("output/paper/results.tex").read_text()
    assert re.findall(
        r"(\S+ \S+) +\S+ +yes", subprocess.check_output(["pdffonts", "output/paper/loss.pdf"], text=True)
    ) == ["CID TrueType"]
    Path("p.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"\input{output/paper/results}\includegraphics{output/paper/eval-f1}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "p.tex"], check=True, capture_output=True)


@pytest.mark.parametrize(
    "notes", ["![A plot](img/my%20plot.png)", '<img src="img/my plot.png">', "![A][p]\n\n[p]: <img/my plot.png>"]
)
def test_a_local_image_is_embedded_and_copied(cli, notes):
    Path("project/img").mkdir(parents=True)
    image = Path("project/img/my plot.png")
    Image.new("RGB", (2, 2)).save(image)
    Path("project/c.yaml").write_text(json.dumps({"notes": notes}))
    assert cli("build", write_state([]), "-c", "project/c.yaml").code == 0
    assert base64.b64encode(image.read_bytes()).decode() in Path("output/run/report.html").read_text(encoding="utf-8")
    (copy,) = re.findall(r"figures/notes-\w+\.png", Path("output/run/report.md").read_text(encoding="utf-8"))
    assert Path("output/run", copy).read_bytes() == image.read_bytes()
    Image.new("RGB", (3, 3)).save(image)
    assert cli("build", "run", "-c", "project/c.yaml", "--check").code == 1


@pytest.mark.parametrize("address", ["../secret.png", "link.png"])
def test_an_image_outside_the_configs_folder_is_refused(cli, address):
    Path("project").mkdir()
    Path("secret.png").write_bytes(b"x")
    Path("project/link.png").symlink_to(Path("secret.png").resolve())
    Path("project/c.yaml").write_text(f"notes: '![]({address})'")
    result = cli("build", write_state([]), "-c", "project/c.yaml")
    assert result.code == 2
    assert "outside the config's folder" in result.err
