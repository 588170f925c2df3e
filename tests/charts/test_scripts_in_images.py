import pytest
from support import falling, history, write_state

import reportgen
from reportgen.charts.chart import Axis, Bar, Chart, Forms
from reportgen.charts.export import export
from reportgen.charts.fonts import font_notices, romanised

PNG = Forms(inline=True, image="png", pdf=False)


def bars(*names):
    return Chart("groups", "Groups", Axis("WER", 0, 2), (), bars=tuple(Bar(name, 1, "1%") for name in names))


@pytest.mark.parametrize(("name", "spelling"), [("தமிழ்", "tmil"), ("中文", "ZhongWen"), ("मराठी", "mrathi")])
def test_a_png_spells_a_name_that_the_page_keeps(name, spelling):
    picture, spelled = export([bars(name), bars(spelling)], PNG)
    assert picture.image == spelled.image
    assert name in picture.inline_svg
    (notice,) = font_notices([bars(name)], PNG)
    assert f'"{name}" as "{spelling}"' in notice


def test_names_that_sound_alike_stay_different():
    assert [bar.label for bar in romanised(bars("李", "黎", "Li")).bars] == ["Li #2", "Li #3", "Li"]


def test_nothing_is_said_if_no_name_changes():
    assert font_notices([bars("Ελληνικά", "русский", "Tiếng Việt")], PNG) == ()
    assert font_notices([bars("ไทย")], Forms(inline=True, image="svg", pdf=False)) == ()


def test_a_build_tells_the_author():
    rows = history(loss=falling(), eval_मराठी_loss=[1.5, 0.9, 0.7])
    (report,) = reportgen.build(write_state(rows)).reports
    (notice,) = report.notices
    assert "mrathi" in notice
