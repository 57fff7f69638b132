#!/usr/bin/env bash
# Runs the tests that share a model between threads under ThreadSanitizer, in build-threads/. Installs what is missing.
set -euo pipefail
source "$(dirname "$0")/../support/setup.sh"

install_packages "${build_packages[@]}" "${test_packages[@]}"
build_folder=build-threads
configure -DINFERFUSE_TESTS=ON -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-fsanitize=thread -g1"
build test-runtime

# Older sanitizers cannot cope with the address randomisation of newer kernels.
setarch --addr-no-randomize "$build_folder/test-runtime" --gtest_filter='Threads.*:Context.ThreadsShareAModel'
