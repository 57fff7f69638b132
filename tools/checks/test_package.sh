#!/usr/bin/env bash
# Installs the library outside the checkout, moves it, and builds and runs the examples against it.
set -euo pipefail
source "$(dirname "$0")/../support/setup.sh"

install_packages "${build_packages[@]}"
configure
build inferfuse_shared
build infer-cli

scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
prefix=$scratch/moved
cmake --install build --prefix "$scratch/first" >/dev/null
mv "$scratch/first" "$prefix"
library=$(find "$prefix" -name libinferfuse.so)
libraries=$(dirname "$library")
grep -rIF -e "$PWD" -e "$scratch" "$prefix" && die "the package holds absolute paths"
grep -rE '#include [<"](cuda|google|onnx|spdlog|fmt|graph|importers|kernels|runtime)' "$prefix/include" &&
  die "a public header includes one that users lack"

say "Checking what the library exports"
nm --dynamic --defined-only --demangle --format=just-symbols "$library" |
  sed -E 's/^(typeinfo|typeinfo name|vtable) for //; s/[[(].*//' | sort --unique | while read -r symbol; do
  [[ $symbol == inferfuse* ]] || die "$symbol is exported"
  grep -rqwF -- "${symbol##*:}" "$prefix/include" || die "$symbol is exported, and is in no header"
done
# The command line and the C interface use nearly all of the C++ interface.
undefined_in() { nm --undefined-only --format=just-symbols "$@" | sort --unique; }
defined_in() { nm --defined-only --extern-only --format=just-symbols "$@" | sort --unique; }
comm -23 <(undefined_in build/tools/libinferfuse_cli.a | grep -E '^_ZNK?9inferfuse') \
  <(sort <(defined_in build/tools/libinferfuse_cli.a) <(defined_in --dynamic "$library")) | c++filt | grep . &&
  die "the command line uses these, and they are not exported"
comm -23 <(undefined_in "$(find build/runtime -name c_api.cpp.o)" | grep -E '^_ZNK?9inferfuse(5Model|7Context)') \
  <(defined_in --dynamic "$library") | c++filt | grep . && die "the C interface uses these, and they are not exported"

say "Building the examples"
cp -r examples "$scratch/examples"
warnings=(-Wall -Wextra -Wpedantic -Werror)
CFLAGS="${warnings[*]}" CXXFLAGS="${warnings[*]}" \
  cmake -S "$scratch/examples" -B "$scratch/build" -G Ninja -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build "$scratch/build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2
read -ra flags < <(PKG_CONFIG_PATH=$libraries/pkgconfig pkg-config --cflags --libs inferfuse)
cc -std=c99 "${warnings[@]}" "$scratch/examples/classify.c" "${flags[@]}" -o "$scratch/classify"

say "Running the examples"
engine=$scratch/digits.engine
"$prefix/bin/infer-cli" build models/digits.onnx --no-tune -o "$engine" &>/dev/null
expect_output "2:0.9" eval '"$scratch/build/first" | grep --line-number .'
expect_output $'digit 0: 500 requests\ndigit 1: 500 requests' "$scratch/build/service" "$engine"
expect_output "the corner is 17" "$scratch/build/layer"
expect_output "digit 1," "$scratch/build/classify" models/digits.onnx
expect_output "digit 1," env LD_LIBRARY_PATH="$libraries" "$scratch/classify" "$engine"
say "The package works"
