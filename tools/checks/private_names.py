"""Fails if a source names a function that is private to an earlier source of its unit (see cmake/unity.cmake).

That function would overload or hide the one that is meant, and a call could silently reach it. The compiler refuses the
other clashes of names.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from units import Unit, units

COMMENT_OR_STRING = re.compile(r'^ *//.*|"(?:[^"\\\n]|\\.)*"', re.MULTILINE)
NAMESPACE = re.compile(r"^namespace ([\w:]+) \{$", re.MULTILINE)
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
# The sources are formatted, so a namespace's own declarations start in the first column.
FUNCTION = re.compile(r"^(?!using |template )[\w\[][^={(\n]*[ *&](\w+)\(", re.MULTILINE)
UNQUALIFIED_CALL = re.compile(r"(?<![\w.>:])(\w+)\(")


def clashes(unit: Unit) -> Iterator[str]:
    earlier: list[tuple[Path, str, set[str]]] = []
    for source in unit.sources:
        code = COMMENT_OR_STRING.sub("", source.read_text())
        namespace = f"{match[1]}::" if (match := NAMESPACE.search(code)) else ""
        called = set(UNQUALIFIED_CALL.findall(code))
        for owner, owners_namespace, private in earlier:
            if namespace.startswith(owners_namespace):
                for name in sorted(called & private):
                    yield f"{source}: {owner} has a private function '{name}'; rename it, or share it"
        earlier.append((source, namespace, set(FUNCTION.findall("".join(UNNAMED_NAMESPACE.findall(code))))))


def main() -> int:
    findings = [finding for unit in units() for finding in clashes(unit)]
    for finding in findings:
        print(finding)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
