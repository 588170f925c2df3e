"""Makes the charts of saved predictions: what their errors are made of, and who they fail."""

from collections.abc import Sequence

from reportgen.analysis.predictions.groups import Group
from reportgen.analysis.predictions.scored import Part, Transcripts
from reportgen.charts.chart import Axis, Bar, Chart
from reportgen.wording import capitalised, in_percent, whole

PARTS: dict[Part, str] = {
    "wrong-text": "misheard text",
    "case-and-punctuation": "case and punctuation",
    "spacing": "spacing",
    "loops": "outputs that loop",
    "empty": "empty outputs",
}
MOST_BARS = 12
_ROOM_FOR_THE_TEXT = 1.25


def parts_chart(transcripts: Transcripts, score: str) -> Chart:
    """Return a bar for each cause, with the largest first. They add up to the error rate."""
    parts = sorted(transcripts.parts.items(), key=lambda part: -part[1])
    bars = [Bar(capitalised(PARTS[part]), 100 * rate, in_percent(100 * rate)) for part, rate in parts]
    return _chart("causes-of-errors", f"What the {score} is made of", f"{score} (%)", bars)


def groups_chart(slug: str, groups: Sequence[Group], rate: str) -> Chart:
    """Return a bar for each of the worst groups, with its interval."""
    bars = [
        Bar(
            f"{group.name} ({whole(group.examples)})",
            100 * group.error_rate,
            in_percent(100 * group.error_rate),
            (100 * group.interval[0], 100 * group.interval[1]),
        )
        for group in groups[:MOST_BARS]
    ]
    return _chart(slug, capitalised(f"{rate} by {groups[0].by}"), f"{rate} (%)", bars)


def _chart(slug: str, title: str, label: str, bars: list[Bar]) -> Chart:
    longest = max(max(bar.interval or [bar.value]) for bar in bars)
    return Chart(slug, title, Axis(label, 0, _ROOM_FOR_THE_TEXT * longest or 1), (), bars=tuple(bars))
