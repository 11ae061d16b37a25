"""Draw what `gpu.py --json` saved, as an SVG on standard output.

python benchmarks/chart.py FIGURES.json > docs/images/figures.svg
"""

import json
import statistics
import sys
from pathlib import Path

TITLES = {
    "parquet": "Parquet scan",
    "tsv": "TSV scan",
    "etl": "Fill, clip, log, hash, write",
    "recipe": "Criteo recipe from TSV",
    "small": "10,000 small Parquet files",
    "cold": "Parquet scan, cold cache",
}
PANEL, LABEL, BAR, LINE = 420, 125, 240, 20


def panel(title: str, rates: dict[str, float], x: int, y: int) -> list[str]:
    shapes = [f'<text x="{x}" y="{y}" font-weight="bold">{title}, GB/s</text>']
    for row, (name, rate) in enumerate(rates.items(), 1):
        top, width = y + row * LINE, round(BAR * rate / max(rates.values()))
        colour = "#2a6fc9" if name == "gdspipe" else "#dde1e6" if name.endswith("-alone") else "#9aa3ad"
        shapes += [
            f'<text x="{x}" y="{top}">{name}</text>',
            f'<rect x="{x + LABEL}" y="{top - 12}" width="{width}" height="15" fill="{colour}"/>',
            f'<text x="{x + LABEL + width + 5}" y="{top}">{rate:.{1 if rate >= 2 else 2}f}</text>',
        ]
    return shapes


def main() -> None:
    jobs: dict[str, dict[str, float]] = {}
    for figure in json.loads(Path(sys.argv[1]).read_text())["figures"]:
        rate = figure["bytes"] / statistics.median(figure["seconds"]) / 1e9
        jobs.setdefault(figure["job"], {})[figure["contestant"]] = rate
    shapes, y, names = [], 25, [job for job in TITLES if job in jobs]
    for pair in (names[start : start + 2] for start in range(0, len(names), 2)):
        for place, job in enumerate(pair):
            shapes += panel(TITLES[job], jobs[job], 15 + place * PANEL, y)
        y += LINE * (max(len(jobs[job]) for job in pair) + 2)
    size = f'width="{2 * PANEL + 15}" height="{y - LINE}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">')
    print(f'<rect {size} fill="white"/>', *shapes, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
