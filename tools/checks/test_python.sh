#!/usr/bin/env bash
# Installs the Python package in clean virtual environments, from a wheel and from git's HEAD, and tests it.
# After a build of build/, ccache leaves only the bindings and the provider to compile.
set -euo pipefail
source "$(dirname "$0")/../support/setup.sh"

install_packages "${build_packages[@]}" git python3 python3-dev python3-venv
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
export ORT_DISABLE_TELEMETRY=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1
# Otherwise each of Ray's processes would compile Ray from its source, for seconds.
unset PYTHONDONTWRITEBYTECODE
run_example() { expect_output "digits [0, 1]" "$1/bin/python" examples/classify.py models/digits.onnx; }

say "Installing from a git URL"
python3 -m venv "$scratch/git"
"$scratch/git/bin/pip" install --no-compile "git+file://${PWD// /%20}"
run_example "$scratch/git"

say "Building the portable wheel, and installing it with its extra for the GPU"
tools/wheel.sh "$scratch"
python3 -m venv "$scratch/wheel"
# PyTorch pins NVIDIA's wheels. It comes first, so that they are fetched only once.
"$scratch/wheel/bin/pip" install --no-compile --requirement tests/python/requirements.txt
"$scratch/wheel/bin/pip" install --no-compile "$(echo "$scratch"/inferfuse-*.whl)[cuda]"
run_example "$scratch/wheel"
expect_output "class 7" "$scratch/wheel/bin/infer-cli" models/digits.onnx --input models/digit_sample.png

say "Checking that the wheel stands alone"
package=$(echo "$scratch"/wheel/lib/*/site-packages/inferfuse)
ldd "$package"/{infer-cli,_core*.so,libinferfuse_provider.so} | grep -F '=>' |
  grep -Ev 'inferfuse\.libs/|lib(c|m|gcc_s|stdc\+\+)\.so' && die "the wheel needs these from the system"
nm --dynamic --format=just-symbols "$package"/{infer-cli,*.so} "$package".libs/* | grep -E '^_Z.*(google|onnx)' &&
  die "another Protobuf in the process could take the place of these"

say "Running the Python tests"
"$scratch/wheel/bin/python" -c "import torch, onnxruntime, rapidocr"  # or their tests would skip
"$scratch/wheel/bin/pytest" --quiet -rs -p no:cacheprovider
