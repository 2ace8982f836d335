"""Draw the chart of speed from the first table of performance.md, so that the two cannot differ."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
CHART = DOCS / "images" / "speed.svg"
# | job | `row` | peer | theirs | ours | 7.0x (...) | 10x
_ROW = re.compile(r"^\| ([^|]*?) ?\| `[\w-]+` \| ([^|]+) \|[^|]+\|[^|]+\| ([\d.]+)x[^|]*\| ([\d.]+)x", re.M)
WIDTH, LEFT, RIGHT, TOP, ROW_HEIGHT = 760, 310, 700, 62, 30
TICKS = (1, 2, 5, 10, 20, 50, 100, 200)
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .title { font-weight: 600; font-size: 15px }
.paper { fill: #fff } .grid { stroke: #d8dee4 } .bar { fill: #5bb974 } .short { fill: #e3a53c }
.target { stroke: #1f2328; stroke-width: 2 } .note { fill: #59636e }
"""


def x_of(ratio: float) -> int:
    return round(LEFT + (RIGHT - LEFT) * math.log(ratio) / math.log(TICKS[-1]))


def draw(page: str) -> str:
    rows = _ROW.findall(page.partition("| Growth |")[0])
    bottom = TOP + ROW_HEIGHT * len(rows)
    shapes = [
        f'<rect class="paper" width="{WIDTH}" height="{bottom + 34}" rx="6"/>',
        '<text class="title" x="16" y="26">How many times as fast bonsai is</text>',
        '<text class="note" x="16" y="45">On a log scale. A black mark is the target.</text>',
    ]
    for tick in TICKS:
        x = x_of(tick)
        shapes.append(f'<line class="grid" x1="{x}" x2="{x}" y1="{TOP - 4}" y2="{bottom}"/>')
        shapes.append(f'<text class="note" x="{x}" y="{bottom + 18}" text-anchor="middle">{tick}x</text>')
    job = ""
    for number, (named, peer, ratio, target) in enumerate(rows):
        job, y = named.replace("`", "") or job, TOP + ROW_HEIGHT * number
        end, mark = x_of(float(ratio)), x_of(float(target))
        kind = "bar" if float(ratio) >= float(target) else "short"
        shapes += [
            f'<text x="{LEFT - 10}" y="{y + 16}" text-anchor="end">{escape(f"{job}, against {peer}")}</text>',
            f'<rect class="{kind}" x="{LEFT}" y="{y + 2}" width="{end - LEFT}" height="19"/>',
            f'<line class="target" x1="{mark}" x2="{mark}" y1="{y - 1}" y2="{y + 24}"/>',
            f'<text x="{max(end, mark) + 7}" y="{y + 16}">{ratio}x</text>',
        ]
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 34}" width="{WIDTH}">'
    return "\n".join([frame, f"<style>{_STYLE}</style>", *shapes, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw((DOCS / "reference/performance.md").read_text()))
