#!/usr/bin/env bash
# Checks formatting and runs the linters; a warning is an error. Installs what is missing.
#   tools/checks/lint.sh [FILE...]    without files, all that git does not ignore
set -euo pipefail
files=()
for file; do files+=("$(realpath --canonicalize-existing "$file")"); done
source "$(dirname "$0")/../support/setup.sh"

if ((${#files[@]} == 0)); then
  listing=$(git ls-files --cached --others --exclude-standard)
  while read -r file; do
    if [[ -f $file ]]; then files+=("$file"); fi
  done <<<"$listing"
fi

cpp_files=() translation_units=() python_files=() python_sources=()
for file in "${files[@]}"; do
  case $file in
    *.c | *.cpp) cpp_files+=("$file") translation_units+=("$file") ;;
    *.h | *.cuh) cpp_files+=("$file") ;;
    tests/*.py | "$PWD"/tests/*.py) python_files+=("$file") ;;
    *.py | *.pyi) python_files+=("$file") python_sources+=("$file") ;;
  esac
done

# Every linter runs even after one has failed, so that one pass shows all findings.
failures=()
check() {
  say "$1"
  "${@:2}" || failures+=("$1")
}

if ((${#cpp_files[@]})); then
  install_packages clang-format-19
  check clang-format clang-format-19 --dry-run --Werror "${cpp_files[@]}"
fi
if ((${#python_files[@]})); then
  install_python_tools
  check "ruff check" .venv/bin/ruff check --quiet "${python_files[@]}"
  check "ruff format" .venv/bin/ruff format --quiet --diff "${python_files[@]}"
  if ((${#python_sources[@]})); then check mypy .venv/bin/mypy "${python_sources[@]}"; fi
fi
if ((${#translation_units[@]})); then
  install_packages python3-dev "${build_packages[@]}" "${test_packages[@]}"
  install_python_tools
  # Version 22 skips the system's headers, which makes it several times faster. Not every distribution has it.
  tidy=clang-tidy-22
  install_packages "$tidy" || { tidy=clang-tidy-19 && install_packages "$tidy"; }
  includes=$(.venv/bin/python -c 'import nanobind, sysconfig
print(nanobind.include_dir(), sysconfig.get_path("include"), sep=";")')
  install_onnxruntime_headers
  configure -DINFERFUSE_TESTS=ON -DINFERFUSE_PROVIDER=ON -DINFERFUSE_LINT_INCLUDES="$includes"
  check "names of private functions" python3 tools/checks/private_names.py
  check clang-tidy python3 tools/checks/tidy.py "$tidy" "${translation_units[@]}"
fi
((${#failures[@]} == 0)) || die "findings from: ${failures[*]}"
