"""Defines Figure, which is a chart with its number, caption and alternative text."""

from dataclasses import dataclass

from reportgen.charts.chart import Chart


@dataclass(frozen=True, eq=False)
class Figure:
    number: int
    chart: Chart
    caption: str
    alt: str

    @property
    def slug(self) -> str:
        return self.chart.slug

    @property
    def title(self) -> str:
        return self.chart.title
