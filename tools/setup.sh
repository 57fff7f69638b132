# shellcheck shell=bash
# What the scripts beside this file share. Sourcing it changes to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

build_packages=(
  g++ cmake ninja-build ccache pkg-config
  libfmt-dev libspdlog-dev libxxhash-dev libonnx-dev libprotobuf-dev protobuf-compiler
  libcli11-dev nlohmann-json3-dev libpng-dev libjpeg-dev libzip-dev zlib1g-dev libdnnl-dev
)
test_packages=(libgtest-dev libgmock-dev)
# The folder that `configure` and `build` work in.
build_folder=build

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

# Configures with the given CMake options. A folder that exists keeps its generator and its other options.
configure() {
  local generator=(-G Ninja)
  [[ -f $build_folder/CMakeCache.txt ]] && generator=()
  cmake -S . -B "$build_folder" "${generator[@]}" "$@" >&2
}

# Switches to build-sanitize/: Clang, with AddressSanitizer, UndefinedBehaviorSanitizer and libFuzzer.
configure_sanitizers() {
  install_packages "${build_packages[@]}" "${test_packages[@]}" clang-19 libclang-rt-19-dev llvm-19
  build_folder=build-sanitize
  configure -DCMAKE_CXX_COMPILER=clang++-19 -DINFERFUSE_TESTS=ON -DINFERFUSE_FUZZ=ON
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
  cmp -s tools/lint-requirements.txt .venv/installed-requirements.txt && return
  install_packages python3 python3-venv
  say "Installing Python tools into .venv"
  python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check --requirement tools/lint-requirements.txt
  cp tools/lint-requirements.txt .venv/installed-requirements.txt
}
