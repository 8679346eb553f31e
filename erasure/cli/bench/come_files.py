"""CoME-Bench's files of prompts: {"A + B": [{"prompt": "...", "nouns": ["..."]}]}."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from ...concepts.concept import tidy
from ...reporting.errors import ErasureError
from ...storage.disk import write_whole, writing_to
from ...storage.text_files import parse_json, read_text

JOIN = " + "
"""Stands between the names of a combination's concepts."""

_MAX_BYTES = 256 << 20
_ERRORS_SHOWN = 20
_FORMAT = '{"A + B": [{"prompt": "...", "nouns": ["..."]}]}'


class Scene(NamedTuple):
    prompt: str
    nouns: Sequence[str]
    """The things in it other than the targets."""


class _Entry(BaseModel):
    prompt: str
    nouns: list[str]


_FILE = TypeAdapter(dict[str, list[_Entry]])


def read_scenes(path: Path) -> list[tuple[tuple[str, ...], Scene]]:
    """Return each scene of a file, with the names of its targets."""
    text = read_text(path, _MAX_BYTES)
    try:
        combinations = _FILE.validate_python(parse_json(text))
    except ValidationError as error:
        faults = [f"{' > '.join(map(str, one['loc'])) or 'The file'}: {one['msg']}." for one in error.errors()]
        lines = [f"{path.name} is not in CoME-Bench's format, {_FORMAT}.", *faults[:_ERRORS_SHOWN]]
        raise ErasureError("\n".join(lines)) from error
    except ValueError as error:
        raise ErasureError(f"{path.name} is not JSON ({error}).") from error
    scenes = []
    for key, entries in combinations.items():
        names = tuple(tidy(key).split(JOIN))
        for entry in entries:
            prompt = entry.prompt.replace("\xa0", " ").strip()  # the seeds follow from it, to the letter
            scenes.append((names, Scene(prompt, tuple(filter(None, map(tidy, entry.nouns))))))
    return scenes


def write_scenes(path: Path, scenes: Mapping[str, Sequence[Scene]]) -> None:
    """Write the scenes of each combination."""
    entries = {
        key: [{"prompt": scene.prompt, "nouns": scene.nouns, "index": index} for index, scene in enumerate(own)]
        for key, own in scenes.items()
    }
    with writing_to(path.parent):
        write_whole(path, json.dumps(entries, indent=1, ensure_ascii=False).encode())
