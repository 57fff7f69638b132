#!/usr/bin/env bash
# Installs what is missing, builds build/infer-cli, and classifies the sample picture.
# For Debian 12 and Ubuntu 24.04. Neither a GPU nor the CUDA toolkit is needed.
set -euo pipefail
source "$(dirname "$0")/support/setup.sh"

install_packages "${build_packages[@]}"
configure
build infer-cli

sample=(build/infer-cli models/digits.onnx --input models/digit_sample.png --labels models/digits_labels.txt)
say "Reading a handwritten seven: ${sample[*]}"
"${sample[@]}"
say "Next, try your own model: build/infer-cli MODEL.onnx (--help lists the options)"
