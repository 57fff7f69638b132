"""Installs conda-forge's build of ONNX Runtime, without its dependencies, into a folder. Only its headers are used."""

import asyncio
import os
import sys

import rattler

PACKAGE = "onnxruntime-cpp ==1.24.2 *_cpu"


async def fetch(folder: str) -> None:
    found = await rattler.Gateway().query(["conda-forge"], ["linux-64"], [PACKAGE], recursive=False)
    await rattler.install([max(found[0], key=lambda record: record.build_number)], folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1]))
    # Rattler's threads cannot be joined, and crash if they still hold Python objects when the interpreter shuts down.
    os._exit(0)
