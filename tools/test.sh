#!/usr/bin/env bash
# Installs what is missing, builds everything, and runs the tests.
#   tools/test.sh [CMAKE_OPTION...]    such as -DINFERFUSE_WERROR=ON
set -euo pipefail
source "$(dirname "$0")/support/setup.sh"

install_packages "${build_packages[@]}" "${test_packages[@]}"
configure -DINFERFUSE_TESTS=ON "$@"
build all

say "Running the tests"
ctest --test-dir build --output-on-failure --no-tests=error --parallel "$(nproc)"
