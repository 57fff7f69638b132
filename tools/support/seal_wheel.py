"""Finishes an unpacked wheel that auditwheel has repaired.

auditwheel gives the bundled libraries file names of their own, but not symbols. A process that has another Protobuf in
its global scope, as TensorFlow or a C++ host may, would then lend us that one's functions. So they are renamed here.
It also bundles zlib, which manylinux takes for granted, and the bundled libraries' licences.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PRIVATE = re.compile("google|onnx")
ZLIB = "libz.so.1"
OWN_ZLIB = "libz-inferfuse.so.1"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def system_library(name: str) -> Path:
    return Path(output_of("c++", f"-print-file-name={name}").strip()).resolve(strict=True)


def bundle_zlib(libraries: Path, binaries: list[Path]) -> None:
    shutil.copy(system_library(ZLIB), libraries / OWN_ZLIB)
    output_of("patchelf", "--set-soname", OWN_ZLIB, libraries / OWN_ZLIB)
    for binary in binaries:
        if ZLIB in output_of("patchelf", "--print-needed", binary).split():
            output_of("patchelf", "--replace-needed", ZLIB, OWN_ZLIB, binary)
            if binary.parent == libraries:
                output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", binary)


def hide_protobuf(binaries: list[Path]) -> None:
    listing = output_of("nm", "--dynamic", "--format=just-symbols", "--without-symbol-versions", *binaries)
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{name} inferfuse_{name}\n" for name in set(listing.split()) if PRIVATE.search(name))
        renames.flush()
        for binary in binaries:
            output_of("patchelf", "--rename-dynamic-symbols", renames.name, binary)


def add_licences(libraries: Path, licences: Path) -> None:
    licences.mkdir(exist_ok=True)
    for library in libraries.iterdir():
        original = re.sub(r"-([0-9a-f]{8}|inferfuse)\.so", ".so", library.name)
        package = output_of("dpkg-query", "--search", f"*/{original}").partition(":")[0]
        shutil.copy(f"/usr/share/doc/{package}/copyright", licences / package)


def main() -> None:
    root = Path(sys.argv[1])
    libraries = root / "inferfuse.libs"
    binaries = [*libraries.iterdir(), *root.glob("inferfuse/*.so"), root / "inferfuse/infer-cli"]
    bundle_zlib(libraries, binaries)
    hide_protobuf(binaries)
    add_licences(libraries, next(root.glob("*.dist-info")) / "licenses")


if __name__ == "__main__":
    main()
