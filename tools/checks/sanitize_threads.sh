#!/usr/bin/env bash
# Runs the tests that share a model between threads under ThreadSanitizer, in build-threads/. Installs what is missing.
set -euo pipefail
source "$(dirname "$0")/../support/setup.sh"

configure_clang build-threads -DINFERFUSE_SANITIZE_THREADS=ON -DINFERFUSE_CUDA=OFF
build test-threads

# Older sanitizers cannot cope with the address randomisation of newer kernels.
# Nor can ThreadSanitizer follow a child that starts threads after a fork.
setarch --addr-no-randomize "$build_folder/test-threads" --gtest_brief=1 --gtest_filter='-Forks.*'
