#!/usr/bin/env bash
# Installs the Python package in clean virtual environments, from a wheel and from git's HEAD, and tests it.
# After a build of build/, ccache leaves only the bindings to compile.
set -euo pipefail
source "$(dirname "$0")/../support/setup.sh"

install_packages "${build_packages[@]}" git python3 python3-dev python3-venv
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1
run_example() { expect_output "digits [0, 1]" "$1/bin/python" examples/classify.py models/digits.onnx; }

say "Installing from a git URL"
python3 -m venv "$scratch/git"
"$scratch/git/bin/pip" install --no-compile "git+file://${PWD// /%20}"
run_example "$scratch/git"

say "Building a wheel, and installing it with its extra for the GPU"
python3 -m venv "$scratch/wheel"
"$scratch/wheel/bin/pip" wheel --no-deps --wheel-dir "$scratch" .
# PyTorch pins NVIDIA's wheels. It comes first, so that they are fetched only once.
"$scratch/wheel/bin/pip" install --no-compile --requirement tests/python/requirements.txt
"$scratch/wheel/bin/pip" install --no-compile "$(echo "$scratch"/inferfuse-*.whl)[cuda]"
run_example "$scratch/wheel"

say "Running the Python tests"
"$scratch/wheel/bin/python" -c "import torch"  # or its tests would skip
"$scratch/wheel/bin/pytest" --quiet -rs -p no:cacheprovider
