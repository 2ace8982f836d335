from benchmarks import chart


def test_the_chart_shows_the_documented_figures():
    drawn = chart.draw((chart.DOCS / "reference/performance.md").read_text())
    assert drawn.count('class="target"') == 7
    assert drawn == chart.CHART.read_text(), "redraw it with `python benchmarks/chart.py`"
