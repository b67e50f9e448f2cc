#!/bin/bash
# Tells hwmuster's story on loopback, with made-up GPUs: a node reports, a GPU fails, and the alert and the ticket appear.
# It touches no scheduler and leaves nothing running. It needs no root, unless what the build needs has to be installed.
#   demo.sh [--topology FILE]      FILE is hwloc XML of a machine with NVIDIA GPUs
# HWMUSTER_BIN names a hwmuster that is built already.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/..")
case $#:${1:-} in
0:) topology=$repository/tests/data/32-threads-4-gpus.xml ;;
2:--topology) topology=$2 ;;
*) echo "usage: demo.sh [--topology FILE]" >&2 && exit 2 ;;
esac
if [ -z "${HWMUSTER_BIN:-}" ]; then
  { type cargo cc && pkg-config hwloc libudev; } &>/dev/null || "$repository/scripts/deps.sh" build
  cargo build --locked --manifest-path "$repository/Cargo.toml"
fi
hwmuster=${HWMUSTER_BIN:-${CARGO_TARGET_DIR:-$repository/target}/debug/hwmuster}

dir=$(mktemp -d)
export HWMUSTER_CONFIG=$dir/collector.toml
trap '[ -z "${collector:-}" ] || kill "$collector"; wait; rm -r "$dir"' EXIT
mapfile -t gpus < <("$hwmuster" --probe --topology "$topology" | sed -n 's/.*─ GPU \([0-9a-f:.]*\):.*nvidia.*/\1/p')
((${#gpus[@]})) || { echo "$topology has no NVIDIA GPU that could fail." >&2 && exit 1; }

# The tests' stand-in for NVIDIA's driver plays the file beside it.
cc -shared -fPIC "$repository/tests/nvml/standin.c" -ldl -o "$dir/nvml.so"
{
  echo "version 550.54.15"
  for n in "${!gpus[@]}"; do
    printf 'gpu %s\nminor %d\nname NVIDIA A100\nmemory 40960\npcie 4 16\n' "${gpus[n]}" "$n"
    printf 'uuid GPU-made-up-%d\nserial %d\nmodule %d\n' "$n" $((1562821000000 + n)) $((n + 1))
  done
} >"$dir/nvml.so.scenario"

report() {
  "$hwmuster" agent --once --node gpu17 --credential "$dir/credential" --topology "$topology" \
    --nvml-library "$dir/nvml.so" 2>>"$dir/log"
}
await() {
  for _ in {1..300}; do
    if "$@"; then return; fi
    sleep 0.2
  done
  cat "$dir/log" >&2 && exit 1
}
show() { sed "s| --config $HWMUSTER_CONFIG||g; /^\$/d" | fold -sw 116 | sed 's/^/    /'; }

# An address of its own, so that the port is free.
"$hwmuster" init --dir "$dir" --listen "127.$((RANDOM % 250 + 1)).$((RANDOM % 250)).2:7443" >/dev/null
printf '[notify]\nwait = "1s"\ncommand = "cat >draft && mv draft alert"\n' >>"$HWMUSTER_CONFIG"
"$hwmuster" token create gpu17 --output "$dir/credential" &>/dev/null
"$hwmuster" collector 2>>"$dir/log" &
collector=$!

echo "The node gpu17 and its GPUs are made up. The agent and the collector are real; there is no scheduler."
echo -e "\n1. The node reports, and each GPU gets the cores next to it:  hwmuster show gpu17"
await report
"$hwmuster" show gpu17 | sed '/^Last report/,$d' | show

echo -e "\n2. GPU ${gpus[-1]} fails. With a scheduler, it would now be fenced. Your chat or mail gets:"
echo "fail 15 nvml" >>"$dir/nvml.so.scenario"
await report
await test -e "$dir/alert"
sed 's/.*"text":"\(.*\)","events".*/\1/; s/\\n/\n/g; s/\\"/"/g; s/```//g' "$dir/alert" | show

echo -e "\n3. The vendor's form is filled in:  hwmuster ticket gpu17"
"$hwmuster" ticket gpu17 | show
