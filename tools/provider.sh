#!/usr/bin/env bash
# Installs what is missing, and builds build/libinferfuse_provider.so, the plugin for ONNX Runtime.
set -euo pipefail
source "$(dirname "$0")/support/setup.sh"

install_packages "${build_packages[@]}"
install_onnxruntime_headers
configure -DINFERFUSE_PROVIDER=ON
build inferfuse_provider
