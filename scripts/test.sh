#!/bin/bash
# Installs what the tests need and runs them all. Arguments go to `cargo test`; without any, a
# short, seeded fuzz run follows.
# The labs need root: without it, their tests are reported as ignored, and so are those over real machines'
# topologies without HWMUSTER_MACHINES. With CI=true, an ignored test is a failure.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/deps.sh build test
if [ "$EUID" = 0 ]; then
  labs/make-roots.sh
else
  echo "Not root: the tests against real schedulers will be reported as ignored." >&2
fi

log=$(mktemp)
trap 'rm "$log"' EXIT
# Lab tests mostly wait for their schedulers, so more of them than cores can run at once.
RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) * 2))} cargo test --locked --no-fail-fast "$@" 2>&1 | tee "$log"
if [ "${CI:-}" = true ] && grep -E '^test result: .* [1-9][0-9]* ignored' "$log"; then
  echo "Tests were ignored, which CI does not allow." >&2
  exit 1
fi
if [ $# = 0 ]; then
  scripts/deps.sh fuzz
  HWMUSTER_FUZZ_SEED=1 HWMUSTER_FUZZ_RUNS=500 HWMUSTER_FUZZ_OPT_LEVEL=0 HWMUSTER_FUZZ_TIMEOUT=120 scripts/fuzz.sh
fi
