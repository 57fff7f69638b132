#!/usr/bin/env bash
# Builds a manylinux wheel that needs only the C and C++ runtimes. It holds infer-cli and the plugin for ONNX Runtime.
#   [PYTHON=python3.12] tools/wheel.sh [FOLDER]    by default dist/
# Built with Python 3.12 or later, the wheel serves all of those.
set -euo pipefail
destination=$(realpath --canonicalize-missing "${1:-$(dirname "$0")/../dist}")
source "$(dirname "$0")/support/setup.sh"

install_packages "${build_packages[@]}" python3-dev
install_onnxruntime_headers
install_wheel_tools
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT

say "Building the wheel"
"${PYTHON:-python3}" -m venv "$scratch/python"
INFERFUSE_PROVIDER=ON "$scratch/python/bin/pip" wheel --quiet --disable-pip-version-check --no-deps \
  --wheel-dir "$scratch/plain" .

say "Bundling its libraries"
PATH=$PWD/$wheel_tools/bin:$PATH
auditwheel repair --wheel-dir "$scratch/repaired" "$scratch"/plain/*.whl 2>"$scratch/log" || die "$(<"$scratch/log")"
wheel unpack --dest "$scratch/unpacked" "$scratch"/repaired/*.whl >/dev/null
python tools/support/seal_wheel.py "$scratch"/unpacked/*
mkdir -p "$destination"
wheel pack --dest-dir "$destination" "$scratch"/unpacked/* >&2
