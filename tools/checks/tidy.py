"""Runs clang-tidy on the units that hold the given sources, and remembers which ones were clean.

A unit is checked again only if a file that it includes, its flags, .clang-tidy or clang-tidy itself has changed.
The record lies in ~/.cache/inferfuse-tidy and holds no path of the checkout, so all checkouts share it.
"""

import argparse
import functools
import hashlib
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from units import BUILD, ROOT, Unit, units

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "inferfuse-tidy"
# Compiler warnings are left to the build: with its -Werror, Clang would fail inside GCC 12's std::stable_sort.
TIDY_FLAGS = ["--quiet", "--extra-arg=-Wno-error", "--extra-arg=-fno-caret-diagnostics"]


@functools.cache
def content_hash(file: str) -> str:
    return hashlib.sha256((BUILD / file).read_bytes()).hexdigest()


def clean_mark(command: list[str], setting: str) -> Path | None:
    """The file whose existence says that this unit was found clean. None if it cannot even be preprocessed."""
    rule = subprocess.run([*command, "-M", "-MT", "rule"], cwd=BUILD, capture_output=True, text=True)
    if rule.returncode != 0:
        return None
    # The unit's own file only names its sources, by their paths in this checkout.
    included = [file for file in shlex.split(rule.stdout.replace("\\\n", " "))[1:] if not file.endswith(".cxx")]
    facts = "\n".join([setting, *command, *included, *map(content_hash, included)]).replace(str(ROOT), "")
    return CACHE / hashlib.sha256(facts.encode()).hexdigest()


def is_clean(tidy: str, setting: str, unit: Unit) -> bool:
    mark = clean_mark(unit.command, setting)
    if mark and mark.exists():
        return True
    result = subprocess.run([tidy, "-p", BUILD, *TIDY_FLAGS, unit.file], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
    elif mark:
        mark.touch()
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tidy", help="the clang-tidy program")
    parser.add_argument("sources", nargs="+", type=lambda name: Path(name).resolve())
    arguments = parser.parse_args()

    version = subprocess.run([arguments.tidy, "--version"], capture_output=True, text=True, check=True).stdout
    setting = "\n".join([version, *TIDY_FLAGS, (ROOT / ".clang-tidy").read_text()])
    CACHE.mkdir(parents=True, exist_ok=True)

    chosen = [unit for unit in units() if not set(unit.sources).isdisjoint(arguments.sources)]
    # Only what this machine's configuration compiles has the flags and headers that clang-tidy needs.
    for source in sorted(set(arguments.sources).difference(*(unit.sources for unit in chosen))):
        print(f"==> Skipping {source}, which this configuration does not build", file=sys.stderr)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(functools.partial(is_clean, arguments.tidy, setting), chosen))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
