"""A benchmark's results as CSV files and as one HTML page that needs nothing else."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from jinja2 import Environment
from matplotlib.figure import Figure
from PIL import Image

from ...audit.measures import Estimate
from ...storage import tables
from ...storage.disk import write_whole
from .scores import Scores, Shot, locality

RESULTS, LOCALITY, PAGE = "results.csv", "locality.csv", "report.html"
_FAILURES_SHOWN = 12
_THUMBNAIL = 256

Results = Mapping[str, Mapping[str, Scores]]
"""By group, and then by method."""


def _uri(kind: str, data: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def _thumbnail(path: Path) -> str:
    with Image.open(path) as file:
        (image := file.convert("RGB")).thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(data := io.BytesIO(), "WEBP", quality=85)
    return _uri("webp", data)


def _drawn(figure: Figure) -> str:
    figure.savefig(data := io.BytesIO(), format="svg")
    return _uri("svg+xml", data)


def measured(methods: Mapping[str, Scores]) -> list[str]:
    return [*dict.fromkeys(name for scores in methods.values() for name, one in scores.items() if one.n)]


def _bars(methods: Mapping[str, Scores]) -> str:
    names = [name for name in measured(methods) if name not in ("Unsure", "Ruined")]
    if not names:
        return ""
    figure = Figure((2 + 2 * len(names), 0.9 + 0.3 * len(methods)), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), sharey=True, squeeze=False)[0], names, strict=True):
        column = [scores[name] for scores in methods.values()]
        spans = [[abs(one.value - one.low) for one in column], [abs(one.high - one.value) for one in column]]
        axes.barh([*methods], [one.value for one in column], xerr=spans, color="#6a9fd4")
        axes.set(title=name, ylim=(len(methods) - 0.5, -0.5))
    return _drawn(figure)


def _curves(steps: Mapping[str, Mapping[int, Scores]]) -> str:
    figure = Figure((11, 3.2), layout="constrained")
    for axes, key in zip(figure.subplots(1, 3, sharey=True), ("iou", "soft_iou", "harmonic"), strict=True):
        for method, own in steps.items():
            values, _, lows, highs = zip(*(scores[key] for scores in own.values()), strict=True)
            axes.plot([*own], values, label=method)
            axes.fill_between([*own], lows, highs, alpha=0.15)
        axes.set(title=key.replace("_", " ").replace("iou", "IoU"), xlabel="step", ylim=(0, 1))
    figure.legend(handles=axes.get_lines(), loc="outside right center")
    return _drawn(figure)


def _lines(keys: Sequence[str], nested: Mapping[str, Mapping]) -> Iterator[Sequence[object]]:
    yield [*keys, "measure", *Estimate._fields]
    for outer, inner in nested.items():
        for key, scores in inner.items():
            for name, one in scores.items():
                if one.n:
                    yield [outer, key, name, *(round(part, 6) if part == part else "" for part in one)]


def write_report(folder: Path, about: Mapping[str, str], results: Results, shots: Mapping[str, Sequence[Shot]]) -> None:
    steps = {method: found for method, own in shots.items() if (found := locality(own))}
    tables.write(folder / RESULTS, _lines(("group", "method"), results))
    tables.write(folder / LOCALITY, _lines(("method", "step"), steps))
    failures = {method: [shot for shot in own if shot.failed] for method, own in [*shots.items()][1:]}
    template = Environment(autoescape=True).from_string(Path(__file__).with_name(PAGE).read_text(encoding="utf-8"))
    page = template.render(
        about=about,
        results=results,
        measured=measured,
        bars=_bars([*results.values()][-1]),
        curves=_curves(steps) if steps else "",
        failures=failures,
        shown=_FAILURES_SHOWN,
        thumbnail=_thumbnail,
    )
    write_whole(folder / PAGE, page.encode("utf-8", "replace"))
