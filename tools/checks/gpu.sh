#!/usr/bin/env bash
# Checks everything that needs a GPU. Builds and installs what is missing; --help lists the steps and the options.
#   tools/checks/gpu.sh [FOLDER...]                        all steps, with these case folders
#   tools/checks/gpu.sh --sanitize attention,sliding_stem  memcheck and racecheck on these kernel families
#   tools/checks/gpu.sh --emulate 90 ...                   without a GPU, on an emulated one of that architecture
#   tools/checks/gpu.sh --prebuilt ...                     with the programs on PATH, and python3's own packages
set -euo pipefail
checks=$(cd "$(dirname "$0")" && pwd)
root=${checks%/tools/checks}
emulated=
if [[ " $* " =~ \ --emulate[\ =]([0-9]+)\  ]]; then emulated=${BASH_REMATCH[1]}; fi

prepare() {
  source "$checks/../support/setup.sh"
  [[ $emulated || $(driver_cuda_version) -gt 0 ]] || die "NVIDIA's driver is missing"
  install_packages "${build_packages[@]}" "${test_packages[@]}" python3 python3-dev python3-venv
  configure -DINFERFUSE_TESTS=ON
  build test-kernels
  [[ $* != *--sanitize* ]] || return 0
  build test-runtime test-threads infer-cli
  if [[ $emulated ]]; then
    build inferfuse_fake_cuda
    install_python_tools
    return
  fi
  say "Installing the Python package, PyTorch and CuPy into .cache/gpu-venv"
  python3 -m venv .cache/gpu-venv
  install_onnxruntime_headers
  INFERFUSE_PROVIDER=ON .cache/gpu-venv/bin/pip install --quiet --disable-pip-version-check \
    --constraint tools/checks/lint-requirements.txt . onnx onnxruntime pytest torch "cupy-cuda$(($(driver_cuda_version) / 1000))x"
}

if [[ ! " $* " =~ \ (--prebuilt|--help|-h)\  ]]; then
  (prepare "$@")
  python=$root/.cache/gpu-venv
  [[ -z $emulated ]] || python=$root/.venv
  export PATH=$root/build:$python/bin:$PATH INFERFUSE_CACHE_DIR=${INFERFUSE_CACHE_DIR:-$root/build/kernel-cache}
fi
if [[ $emulated ]]; then
  export INFERFUSE_EMULATED_GPU=$emulated INFERFUSE_PTX=1
  export LD_LIBRARY_PATH=$root/build/emulated-gpu${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi
PATH=$PATH:/usr/local/cuda/bin exec python3 "$checks/gpu.py" "$@"
