#!/bin/bash
# Installs what the benchmarks need, builds the release binary and runs them. Arguments pick benchmarks by name.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/deps.sh build bench >&2
if [ "$EUID" = 0 ]; then
  labs/make-roots.sh oar gridengine slurm >&2
else
  echo "Not root: the benchmarks against real schedulers will be reported as skipped." >&2
fi
cargo bench --locked -- "$@"
