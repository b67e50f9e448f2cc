#!/bin/bash
# Builds hwmuster, runs a collector and an agent on loopback, and shows this machine as each scheduler would get it.
# It touches no scheduler and leaves nothing running. Arguments go to the agent: --topology FILE shows another machine.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/..")
"$repository/scripts/deps.sh" build
cargo build --locked --manifest-path "$repository/Cargo.toml"
PATH=${CARGO_TARGET_DIR:-$repository/target}/debug:$PATH

dir=$(mktemp -d)
export HWMUSTER_CONFIG=$dir/collector.toml
trap '[ -z "${collector:-}" ] || kill "$collector"; wait; rm -r "$dir"' EXIT
step() {
  printf '\n$ %s\n' "${*//$dir/DIR}" >&2
  "$@"
}

step hwmuster init --dir "$dir" --listen "127.0.0.1:$((20000 + RANDOM % 10000))" >/dev/null
step hwmuster token create demo >"$dir/credential"
printf "\n$ hwmuster collector &\n" >&2
hwmuster collector &
collector=$!
sleep 0.5
step hwmuster agent --once --wait-synced 30s --node demo --credential "$dir/credential" "$@"
step hwmuster show demo
for format in oar-yaml slurm gridengine; do
  # A machine that one scheduler cannot express still shows for the others.
  step hwmuster nodes --format "$format" || true
done
