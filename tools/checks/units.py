"""The units of build/compile_commands.json. Most hold all the sources of a folder: see cmake/unity.cmake."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"


@dataclass
class Unit:
    file: Path
    sources: list[Path]
    command: list[str]
    """The compiler's, less its output file and -Werror."""


def units() -> list[Unit]:
    found = []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        names = re.findall(r'^#include "(.+)"$', file.read_text(), re.MULTILINE) if file.suffix == ".cxx" else [file]
        # What the build generates is left out.
        sources = [source for name in names if not (source := Path(name).resolve()).is_relative_to(BUILD)]
        words = [word for word in shlex.split(entry["command"]) if word != "-Werror"]
        output = words.index("-o")
        found.append(Unit(file, sources, words[:output] + words[output + 2 :]))
    return found
