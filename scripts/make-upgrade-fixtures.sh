#!/bin/bash
# Has a released binary run a small site on each scheduler, and saves what an upgrade would find there.
#   make-upgrade-fixtures.sh BINARY FOLDER [slurm|oar|gridengine...]
# It needs root, the labs' trees, sqlite3 and python3. tests/upgrade/fixtures is from commit 2834830.
#
#   n1  a policy change is approved, and it is fenced for that     n5  fenced for a lost GPU
#   n2  the same change is approved, and waits for n1              n6  has a lost GPU too, but is braked
#   n3  on hold                                                    n7  burning in
#   n4  retired                                                    n8  fenced for renumbered and swapped GPUs
#
# No key is saved. The token is, and opens nothing but a collector that is given this tokens.db.
set -euo pipefail
binary=$(realpath "${1:?the released binary}") out=$(realpath -m "${2:?the folder to fill}")
shift 2
repo=$(realpath "$(dirname "$0")/..")
nodes="n1 n2 n3 n4 n5 n6 n7 n8"

lab() {
  env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root LC_ALL=C.UTF-8 HWMUSTER_CONFIG=site/collector.toml \
    nsenter -t "$pid" -m -n -p -i -u env -C /scratch bash -o pipefail -ec "$*"
}

wait_for() {
  local end=$((SECONDS + 90))
  until lab "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || { echo "gave up waiting for: $*" >&2; lab cat collector.log >&2; return 1; }
    sleep 0.3
  done
}

wait_for_status() { wait_for "hwmuster nodes $1 --format json | grep '$2'"; }
agent() { echo "hwmuster agent --credential credential --node $1 --topology node.xml --boot-id first --nvml-library /scratch/nvml.so"; }

# driver NODE [lost|changed]
driver() {
  local index=0 minor uuid
  echo "version 550.54.15"
  for pci in 0000:04:00.0 0000:05:00.0 0000:7c:00.0 0000:7d:00.0; do
    minor=$index uuid=GPU-$1-$index
    [ "${2:-}" != changed ] || minor=$((3 - index)) uuid=GPU-$1-$((index ? index : 4))
    printf '%s\n' "gpu $pci" "minor $minor" "uuid $uuid" "name NVIDIA A100-SXM4-40GB" "memory 40960" "pcie 4 16"
    [ "${2:-}$index" != lost0 ] || echo "fail 15 nvml"
    index=$((index + 1))
  done
} >"$scratch/nvml.so.scenario"

report() {
  driver "$@"
  lab "$(agent "$1") --once" 2>/dev/null
}

prepare_slurm() {
  lab "printf '%s\n' GresTypes=gpu 'Include hwmuster-nodes.conf' >>/etc/slurm/slurm.conf
       echo 'Include hwmuster-gres.conf' >/etc/slurm/gres.conf; slurm-lab restart controller
       for node in $nodes; do cp node.xml /etc/slurm-lab/\$node.xml; done"
  set_keys slurm "restart_controller = 'slurm-lab restart controller'" \
    "restart_slurmd = 'slurm-lab restart \"\$HWMUSTER_NODES\"'"
}
occupy_slurm() {
  lab "cd /tmp; runuser -u jobuser -- sbatch -w $1 --gres=gpu:1 --wrap 'sleep 3600'"
  wait_for "squeue -h -t running -w $1 | grep ."
}
save_slurm() {
  cp "/proc/$pid/root"/etc/slurm/hwmuster-* .
  lab "sinfo -hN -t drain -o '%N %E' | grep ^n" >drains
}

prepare_oar() { set_keys oar "settle_time = '5s'"; }
occupy_oar() {
  lab "cd /tmp; runuser -u jobuser -- oarsub -t noop -p \"host = '$1'\" -l /gpu=1 x"
  wait_for "! /labs/oar/sql.sh <<<'SELECT state FROM jobs' | grep -v Running"
}
save_oar() {
  lab "PGPASSWORD=oar pg_dump -h 127.0.0.1 -U oar --clean --no-owner -t resources oar" | grep -vE '^(--|$|\\(un)?restrict)' >resources.sql
  lab "/labs/oar/sql.sh" >rule <<<"COPY (SELECT priority, enabled, rule FROM admission_rules WHERE rule LIKE '%hwmuster%') TO STDOUT"
}

prepare_gridengine() {
  lab "qconf -as ${nodes// /,}"
  set_keys gridengine "hooks = true"
}
occupy_gridengine() {
  lab "cd /tmp; runuser -u jobuser -- qsub -b y -l gpu=1,h=$1 sleep 3600"
  wait_for "qstat -u '*' -s r | grep @$1"
}
save_gridengine() {
  lab "qconf -sc" >complexes
  lab "qconf -srqs" >quotas
  lab "SGE_SINGLE_LINE=1 qconf -sq all.q" >queue
  lab "for group in \$(qconf -shgrpl | grep hwmuster); do echo \$group \$(qconf -shgrp_resolved \$group); done" >groups
  lab "for node in $nodes; do echo \$node \$(SGE_SINGLE_LINE=1 qconf -se \$node | sed -n 's/^complex_values//p'); done" >hosts
}

set_keys() {
  printf '%s\n' "${@:2}" | sed -i "/^\[$1\]$/r /dev/stdin" "$scratch/site/collector.toml"
}

# Stands in for the collector, on the lab's loopback, and saves the bodies of an agent's first two requests.
record() {
  nsenter -t "$pid" -n python3 - "$scratch/site/trust/server.pem" "$out/$1" <<'END' &
import http.server, ssl, sys
class Recorder(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        with open(f"{sys.argv[2]}-{self.path.split('/')[-1]}.json", "wb") as file:
            file.write(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "15")
        self.end_headers()
        self.wfile.write(b'{"synced":true}')
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(sys.argv[1])
server = http.server.HTTPServer(("127.0.0.1", 7443), Recorder)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.timeout = 30
for _ in range(2):
    server.handle_request()
END
  local recorder=$!
  wait_for "ss -Hltn 'sport = :7443' | grep ."
  driver "$1"
  lab "timeout 10 $(agent "$1") --interval 1s" 2>/dev/null || true
  wait "$recorder"
  [ -s "$out/$1-heartbeat.json" ]
}

make_site() {
  local kind=$1 pid scratch hosts=LAB_HOSTS
  [ "$kind" != gridengine ] || hosts=LAB_SIMULATED
  # The lab ends with this subshell, which holds its standard input.
  coproc env HWMUSTER_BIN="$binary" "$hosts=$nodes" "$repo/labs/lab.sh" "$kind" bookworm
  read -r pid <&"${COPROC[0]}"
  scratch=/proc/$pid/root/scratch
  mkdir "$scratch"
  # slurmd compares a node's memory with this machine's.
  sed 's/local_memory="[1-9][0-9]*"/local_memory="67108864"/' "$repo/tests/data/32-threads-4-gpus.xml" >"$scratch/node.xml"
  cc -shared -fPIC "$repo/tests/nvml/standin.c" -ldl -o "$scratch/nvml.so"
  lab "hwmuster init --dir site --listen 127.0.0.1:7443 --scheduler $kind --mode write >/dev/null
       hwmuster token create 'n[1-9]' >credential"
  "prepare_$kind"
  set_keys safety "brake_minimum = 1" "rolling_nodes = 1"
  printf '\n[[policy]]\nhosts = "n7"\nburn_in = true\n' >>"$scratch/site/collector.toml"
  lab 'hwmuster collector >collector.log 2>&1 & echo $! >collector.pid'
  wait_for "grep listening collector.log"
  for node in $nodes $nodes $nodes; do report "$node"; done
  for node in $nodes; do wait_for_status "$node" '"in_sync": true'; done
  lab "hwmuster apply; hwmuster hold n3; hwmuster retire n4"
  wait_for_status n4 '"standing": "retired"'
  for node in n1 n2 n8; do "occupy_$kind" "$node"; done
  report n5 lost
  wait_for_status n5 '"fence": "fault"'
  report n6 lost
  wait_for_status n6 '"standing": "braked"'
  report n8 changed
  wait_for_status n8 '"fence": "change"'
  printf '\n[[policy]]\nhosts = "n[1-2]"\nreserved_cores = 2\n' >>"$scratch/site/collector.toml"
  wait_for_status n1 '"standing": "unapproved"'
  lab "hwmuster apply 'n[1-2]'"
  wait_for_status n1 '"fence": "change"'
  wait_for_status n2 rolling_nodes
  lab "kill \$(cat collector.pid)"
  wait_for "! kill -0 \$(cat collector.pid)"

  rm -rf "${out:?}/$kind"
  mkdir -p "$out/$kind"
  cd "$out/$kind"
  lab "hwmuster nodes --format json" >nodes.json
  lab "hwmuster history" >history.txt
  cp "$scratch"/site/{collector.toml,trust/tokens.db,state/inventory.db*} .
  sqlite3 inventory.db VACUUM
  cut -d' ' -f1-3 "$scratch/credential" >credential-without-ca
  "save_$kind"
  chmod 644 ./*
  [ "$kind" != slurm ] || for node in n1 n2; do record "$node"; done
}

(($#)) || set -- slurm oar gridengine
for kind in "$@"; do (make_site "$kind"); done
