# shellcheck shell=bash
# What the scripts in tools/ share. Sourcing it changes to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit

build_packages=(
  g++ cmake ninja-build ccache pkg-config
  libfmt-dev libspdlog-dev libxxhash-dev libonnx-dev libprotobuf-dev protobuf-compiler
  libcli11-dev nlohmann-json3-dev libpng-dev libjpeg-dev libzip-dev zlib1g-dev
)
test_packages=(libgtest-dev libgmock-dev)
# The folder that `configure` and `build` work in.
build_folder=build
wheel_tools=.cache/wheel-tools

say() { echo "==> $*" >&2; }

die() {
  echo "error: $*" >&2
  exit 1
}

# Installs those of the given apt packages that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    say "This system has no apt; assuming that it has the equivalents of: $*"
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  say "Installing missing packages: ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "sudo is missing; as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  # One dead third-party source fails the update, though the distribution's own lists arrived.
  "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying the package lists at hand"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

# Prints the newest CUDA that NVIDIA's driver supports, such as 13000 for 13.0; nothing without a driver.
driver_cuda_version() {
  [[ -n ${LD_LIBRARY_PATH:-} ]] || PATH=$PATH:/sbin ldconfig --print-cache | grep -F libcuda.so.1 >/dev/null || return 0
  install_packages python3
  python3 -c 'import ctypes
version = ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
print(version.value)' 2>/dev/null || true
}

# Likewise for the CUDA toolkit; 0 without one.
toolkit_cuda_version() {
  local banner
  banner=$(PATH=$PATH:/usr/local/cuda/bin nvcc --version 2>/dev/null) || true
  [[ $banner =~ release\ ([0-9]+)\.([0-9]+) ]] && echo $((BASH_REMATCH[1] * 1000 + BASH_REMATCH[2] * 10)) || echo 0
}

# Where there is a driver but no toolkit that suits it, takes NVRTC, CUDA's headers, cuBLAS and cuDNN from NVIDIA's wheels.
install_cuda_wheels() {
  local folder=.cache/cuda oldest=12040 driver toolkit suffix="" range
  [[ -d $folder ]] && return
  driver=$(driver_cuda_version)
  [[ -n $driver ]] || return 0
  if ((driver < oldest)); then
    say "NVIDIA's driver predates CUDA 12.4, so the GPU cannot be used"
    return
  fi
  toolkit=$(toolkit_cuda_version)
  ((toolkit >= oldest && toolkit / 1000 <= driver / 1000)) && return

  ((driver < 13000)) && suffix=-cu12
  ((driver < 14000)) || driver=13990
  range="<$((driver / 1000)).$((driver % 1000 / 10 + 1)),>=12.4"
  say "No CUDA toolkit suits NVIDIA's driver; installing NVIDIA's wheels (1 GB) into $folder"
  install_packages python3-venv
  rm -rf "$folder.partial"
  python3 -m venv "$folder.partial"
  "$folder.partial/bin/pip" install --quiet --disable-pip-version-check --only-binary :all: \
    --target "$folder.partial/wheels" nvidia-{cuda-nvrtc,cuda-runtime,cublas}"$suffix$range" \
    "nvidia-cudnn-cu$((driver / 1000))>=9.14,<10" >&2
  mv "$folder.partial/wheels" "$folder"
  rm -rf "$folder.partial"
}

# Configures with the given CMake options. A folder that exists keeps its generator and its other options.
configure() {
  install_cuda_wheels
  local generator=(-G Ninja)
  [[ -f $build_folder/CMakeCache.txt ]] && generator=()
  cmake -S . -B "$build_folder" "${generator[@]}" "$@" >&2
}

# Switches to the given folder, and configures the tests there for Clang, its sanitizers and the options that follow.
configure_clang() {
  install_packages "${build_packages[@]}" "${test_packages[@]}" clang-19 libclang-rt-19-dev llvm-19
  build_folder=$1
  configure -DCMAKE_CXX_COMPILER=clang++-19 -DINFERFUSE_TESTS=ON "${@:2}"
}

# Builds the given targets.
build() {
  say "Building $*"
  cmake --build "$build_folder" --target "$@" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2
}

# Runs the command that follows the first argument, and fails unless it succeeds and prints that text.
expect_output() {
  local output
  output=$("${@:2}") || die "failed: ${*:2}"
  [[ $output == *"$1"* ]] || die "expected '$1' from: ${*:2}"$'\n'"$output"
}

# Creates .venv with the pinned Python tools, or brings it up to date.
install_python_tools() {
  cmp -s tools/checks/lint-requirements.txt .venv/installed-requirements.txt && return
  install_packages python3 python3-venv
  say "Installing Python tools into .venv"
  python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check --requirement tools/checks/lint-requirements.txt
  cp tools/checks/lint-requirements.txt .venv/installed-requirements.txt
}

# Creates the environment $wheel_tools, or brings it up to date.
install_wheel_tools() {
  local wanted=tools/support/wheel-requirements.txt
  cmp -s $wanted $wheel_tools/installed-requirements.txt && return
  install_packages python3 python3-venv
  say "Installing packaging tools into $wheel_tools"
  python3 -m venv $wheel_tools
  $wheel_tools/bin/pip install --quiet --disable-pip-version-check --no-compile --requirement $wanted
  cp $wanted $wheel_tools/installed-requirements.txt
}

# Puts ONNX Runtime's headers where provider/CMakeLists.txt looks for them.
install_onnxruntime_headers() {
  local folder=.cache/onnxruntime
  [[ -d $folder ]] && return
  install_wheel_tools
  say "Fetching ONNX Runtime's headers from conda-forge into $folder"
  rm -rf "$folder.partial"
  $wheel_tools/bin/python tools/support/fetch_onnxruntime.py "$folder.partial"
  mv "$folder.partial" "$folder"
}
