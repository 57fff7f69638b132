#!/usr/bin/env bash
# Fuzzes a reader with libFuzzer under the sanitizers. Installs what is missing.
#   tools/checks/fuzz.sh onnx|tensor-file|engine [SECONDS]    by default 900
# The corpus grows in build-fuzz/corpus/, and an input that finds a fault is saved beside it.
set -euo pipefail
source "$(dirname "$0")/../support/setup.sh"

[[ ${1:-} =~ ^(onnx|tensor-file|engine)$ ]] || die "usage: tools/checks/fuzz.sh onnx|tensor-file|engine [SECONDS]"
configure_clang build-fuzz -DINFERFUSE_FUZZ=ON
build "fuzz-$1"

corpus=$build_folder/corpus
if [[ ! -d $corpus/$1 ]]; then
  install_python_tools
  .venv/bin/python tools/checks/conformance.py "$corpus/cases"
  .venv/bin/python tests/fuzz/seeds.py "$corpus"
fi
# A model may ask for a constant of 2^28 elements of 8 bytes, and for a copy of it.
"$build_folder/fuzz-$1" -max_total_time="${2:-900}" -max_len=8192 -timeout=60 -rss_limit_mb=8192 \
  -artifact_prefix="$corpus/$1-" -print_final_stats=1 "$corpus/$1"
