#!/usr/bin/env bash
# Runs tests under AddressSanitizer and UndefinedBehaviorSanitizer, in build-sanitize/. Installs what is missing.
#   tools/sanitize.sh [SUITE...]    folders of tests/; by default graph, importers, kernels, runtime and tools
set -euo pipefail
source "$(dirname "$0")/setup.sh"

(($#)) || set -- graph importers kernels runtime tools
configure_sanitizers
build "${@/#/test-}"

say "Running the tests under the sanitizers"
ctest --test-dir "$build_folder" --output-on-failure --no-tests=error --parallel "$(nproc)" \
  --tests-regex "^($(IFS='|' && echo "$*"))$"
