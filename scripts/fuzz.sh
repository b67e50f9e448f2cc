#!/bin/bash
# Runs libFuzzer on each fuzz target whose name holds PART. docs/testing.md has the settings.
#   fuzz.sh [PART [FILE]]     With a FILE, it runs that one input again.
set -euo pipefail
input=${2:+$(realpath "$2")}
cd "$(dirname "$0")/.."
dictionary=$PWD/src/fuzz/words.dict

# Only this crate is instrumented, so the dependencies are those that the tests have built.
binary=$(CARGO_INCREMENTAL=0 cargo rustc --locked --lib --profile test --features libfuzzer-sys/link_libfuzzer \
  --message-format json-render-diagnostics -- \
  --cfg fuzzing -Copt-level="${HWMUSTER_FUZZ_OPT_LEVEL:-1}" -Cdebug-assertions -Cpasses=sancov-module \
  -Cllvm-args=-sanitizer-coverage-{level=3,inline-8bit-counters,pc-table,trace-compares} |
  sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')

work=${binary%/*/*/*}/fuzz
rm -rf "$work"/{good,tmp}
mkdir -p "$work"/{good,tmp,logs,findings}
(cd "$work/good" && "$binary" 2>"$work/logs/start")

options=(-seed="${HWMUSTER_FUZZ_SEED:-0}" -rss_limit_mb="${HWMUSTER_FUZZ_MIB:-1024}" -timeout="${HWMUSTER_FUZZ_TIMEOUT:-20}")
if [ -n "${HWMUSTER_FUZZ_RUNS:-}" ]; then
  # A run that can be repeated: no earlier corpus, and no hints from comparisons, some of which are of addresses.
  corpora=$work/tmp
  options+=(-runs="$HWMUSTER_FUZZ_RUNS" -use_cmp=0 -reload=0)
else
  corpora=$work/corpus
  options+=(-max_total_time="${HWMUSTER_FUZZ_SECONDS:-30}")
fi
# Some of our hash maps have addresses for keys. A container may forbid fixing those.
launch=(env -i RUST_BACKTRACE=1 TMPDIR="$work/tmp")
if setarch -R true 2>/dev/null; then launch=(setarch -R "${launch[@]}"); fi
fuzz() { "${launch[@]}" HWMUSTER_FUZZ_TARGET="$name" "$binary" "${options[@]}" "$@" </dev/null; }

status=0
for good in "$work"/good/*"${1:-}"*; do
  [ -e "$good" ] || { echo "No fuzz target has '$1' in its name." >&2 && exit 2; }
  name=${good##*/}
  log=$work/logs/$name
  if [ -n "$input" ]; then
    fuzz "$input"
    continue
  fi
  mkdir -p "$corpora/$name"
  cp "$good" "$corpora/$name/good"
  if fuzz -dict="$dictionary" -len_control=0 -max_len=$(($(wc -c <"$good") + 512)) \
    -artifact_prefix="$work/findings/$name-" "$corpora/$name" 2>"$log"; then
    # Fails if nothing is instrumented.
    awk -v name="$name" '$2 == "INITED" { first = $4 } $2 == "DONE" { runs = substr($1, 2); last = $4; kept = $8 + 0 }
      END { printf "%-32s %8d runs, edges %5d -> %5d, %4d inputs kept\n", name, runs, first, last, kept; exit !last }' "$log"
  else
    status=1
    grep -av '^#' "$log" | tail -n 100
    echo "$name FAILED; its log is $log. To run the input again:"
    echo "  scripts/fuzz.sh $name $(sed -n 's/.*Test unit written to //p' "$log")"
  fi
done
exit $status
