#!/usr/bin/env bash
# Runs tests under AddressSanitizer and UndefinedBehaviorSanitizer, in build-sanitize/. Installs what is missing.
#   tools/checks/sanitize.sh [SUITE...]    folders of tests/; by default all
set -euo pipefail
source "$(dirname "$0")/../support/setup.sh"

configure_clang build-sanitize -DINFERFUSE_SANITIZE=ON
if (($# == 0)); then
  mapfile -t suites < <(ctest --test-dir "$build_folder" --show-only | sed -n 's/^ *Test *#[0-9]*: //p')
  set -- "${suites[@]}"
fi
build "${@/#/test-}"

# Kernels that the ordinary tests have compiled need not be compiled again: NVRTC itself is not under test.
if [[ -d build/kernel-cache ]]; then cp --recursive --update build/kernel-cache "$build_folder"; fi
say "Running the tests under the sanitizers"
# The tests of huge graphs, and those that only compile kernels, would take minutes.
GTEST_FILTER=${GTEST_FILTER:--Scale.*:OnnxLimits.Nest*:*Compile*} INFERFUSE_RANDOM_GRAPHS=${INFERFUSE_RANDOM_GRAPHS:-100} \
  ctest --test-dir "$build_folder" --output-on-failure --no-tests=error --parallel "$(nproc)" \
  --tests-regex "^($(IFS='|' && echo "$*"))$"
