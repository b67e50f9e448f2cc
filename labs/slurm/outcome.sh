#!/bin/bash
# Starts slurmctld and n1's slurmd afresh on /etc/slurm, and prints what comes of it: controller-stops, slurmd-stops,
# drained and the reason, or idle. The daemons are left running.
set -euo pipefail
[ "$0" = /labs/slurm/outcome.sh ] || { echo "This runs only inside a lab." >&2 && exit 2; }

pkill -9 ^slurm || true
while pgrep ^slurm >/dev/null; do sleep 0.01; done
rm -rf /var/spool/slurm/{state/*,n1} /var/log/slurm/*
mkdir /var/spool/slurm/n1

slurmctld -Dc </dev/null &>/var/log/slurm/controller.err &
controller=$!
# It listens before it has read all of its configuration, and answers only afterwards.
until ss -Hltn 'sport = :6817' | grep -q . && timeout 1 scontrol ping &>/dev/null; do
  [ -e /proc/$controller ] || exec echo controller-stops
  sleep 0.02
done

HWLOC_XMLFILE=/etc/slurm-lab/n1.xml unshare --uts sh -c 'hostname n1; exec slurmd -D' </dev/null &>/var/log/slurm/n1.err &
slurmd=$!
until node=$(timeout 1 scontrol show node n1) && [[ $node == *SlurmdStartTime=2* ]]; do
  [ -e /proc/$controller ] || exec echo controller-stops
  # slurmd gives a device file 20 s to appear.
  if [ ! -e /proc/$slurmd ] || grep -q 'Waiting for gres.conf file' /var/log/slurm/n1.err; then exec echo slurmd-stops; fi
  sleep 0.02
done
if [[ $node =~ State=[A-Z_+]*(DRAIN|INVAL) ]]; then echo "drained $(sinfo -hn n1 -o %E)"; else echo idle; fi
