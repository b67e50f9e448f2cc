#!/bin/bash
# Starts and stops Slurm's daemons inside a lab, where it is `slurm-lab`.
#
#   slurm-lab start|stop|restart NAME...     a NAME is "controller", "backup", or a hostlist of nodes
#   slurm-lab boot HOSTLIST                  restarts slurmd, which says that its node has just booted
#
# A node's slurmd believes in the hwloc topology /etc/slurm-lab/NODE.xml, but reads this machine's memory.
# If /etc/slurm-lab/NODE/ exists, that is the node's own /etc/slurm; if it is empty, the node is configless.
# If /etc/slurm-lab/NAME.clock holds an offset such as -30, that daemon's clock is off by as many seconds.
set -euo pipefail

# Runs a daemon by the clock of NAME.
daemon() {
  local clock=/etc/slurm-lab/$1.clock
  shift
  [ -e "$clock" ] || { "$@"; return; }
  FAKETIME=$(<"$clock") FAKETIME_DONT_FAKE_MONOTONIC=1 LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketimeMT.so.1) "$@"
}

start() {
  if [ "$1" = backup ]; then
    # Its slurm.conf differs only in the PID file.
    sed s/slurm-controller.pid/slurm-backup.pid/ /etc/slurm/slurm.conf >/etc/slurm/backup.conf
    unshare --uts sh -c 'hostname backup; slurmctld -f /etc/slurm/backup.conf'
  elif [ "$1" = controller ]; then
    daemon controller slurmctld
    # The daemon detaches before it reads its configuration, so its exit status tells little.
    for _ in {1..300}; do
      ! ss -Hltn 'sport = :6817' | grep -q . || break
      pgrep -x slurmctld >/dev/null || return 1
      sleep 0.1
    done
  else
    mkdir -p "/var/spool/slurm/$1"
    unshare --uts --mount "$0" --as-node "$1" "$action"
  fi
}

as_node() {
  local own=/etc/slurm-lab/$1 options=()
  hostname "$1"
  if [ -d "$own" ]; then
    mount --bind "$own" /etc/slurm
    [ -e "$own/slurm.conf" ] || options=(--conf-server head)
    mkdir -p /run/slurm
    mount -t tmpfs tmpfs /run/slurm
  fi
  [ "$2" != boot ] || options+=(-b)
  unset SLURM_CONF
  HWLOC_XMLFILE=$own.xml daemon "$1" slurmd -N "$1" "${options[@]}"
  exit
}

stop() {
  local pid waits=0
  pid=$(cat "/run/slurm-$1.pid" 2>/dev/null) && kill "$pid" 2>/dev/null || return 0
  while [ -e "/proc/$pid" ]; do
    sleep 0.05
    # A slurmctld 24.11 that has only just begun to listen can miss the signal.
    ((++waits % 40)) || kill "$pid" 2>/dev/null || true
  done
}

[ "$1" != --as-node ] || as_node "$2" "$3"
action=$1
shift
for list in "$@"; do
  names=$list
  [[ $list != *[[,]* ]] || names=$(scontrol show hostnames "$list")
  for name in $names; do
    echo "$action $name" >>/var/log/slurm/control.log
    [ "$action" = start ] || stop "$name"
    [ "$action" = stop ] || start "$name" </dev/null >>"/var/log/slurm/$name.err" 2>&1
  done
done
