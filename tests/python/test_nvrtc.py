import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import model_from

FAKE_DRIVER = Path(__file__).parents[2] / "build/emulated-gpu/libcuda.so.1"
PROGRAM = """
import sys, inferfuse
inferfuse.Model(sys.stdin.buffer.read(), device="cuda", threads=1).warm_up()
print(*{line.split(maxsplit=5)[5] for line in open("/proc/self/maps") if "libnvrtc" in line}, sep="", end="")
"""


def test_the_cuda_extra_compiles_kernels_with_nvidias_wheel(tmp_path: Path) -> None:
    if not FAKE_DRIVER.exists() or not any(importlib.metadata.distributions(name="nvidia-cuda-nvrtc")):
        pytest.skip("needs the cuda extra, and the stand-in for the driver that tools/test.sh builds")
    libraries = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        input=model_from("g (float[2] x) => (float[2] y) { y = Neg(x) }"),
        env=os.environ | {"LD_PRELOAD": str(FAKE_DRIVER), "INFERFUSE_CACHE_DIR": str(tmp_path)},
    ).splitlines()
    assert libraries
    assert all(b"site-packages/nvidia/" in library for library in libraries)
    assert any(b"\x7fELF" in entry.read_bytes() for entry in tmp_path.iterdir())
