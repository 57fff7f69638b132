#!/usr/bin/env bash
# Runs a long test in one process per core, each on its share of the items, and fails if any of them fails.
# NVRTC's front end takes one kernel at a time within a process, so threads would not do.
#   tools/checks/in_shards.sh COMMAND...
set -euo pipefail

shards=$(nproc)
seq --format "%g/$shards" 0 $((shards - 1)) | xargs --max-procs "$shards" -I @SHARD@ env INFERFUSE_SHARD=@SHARD@ "$@"
