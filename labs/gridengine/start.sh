#!/bin/bash
# Starts Grid Engine in a lab: Debian's default cell, the qmaster on "head", and all.q with 64 slots and the PE smp.
#   LAB_HOSTS       hosts of all.q, each with a real execd in its own network and UTS namespace
#   LAB_SIMULATED   hosts of all.q without an execd, instead of LAB_HOSTS: jobs are placed but run nothing
#   LAB_ADMIN       the daemons' admin_user (default sgeadmin, as on Debian)
# A host with a domain also resolves by its short name.
set -euo pipefail
export SGE_ROOT=/var/lib/gridengine SGE_CELL=default
export PATH=/usr/lib/gridengine:$PATH
share=/usr/share/gridengine spool=/var/spool/gridengine common=$SGE_ROOT/$SGE_CELL/common
read -ra real <<<"${LAB_HOSTS:-}"
read -ra simulated <<<"${LAB_SIMULATED:-}"
hosts=("${real[@]}" "${simulated[@]}")

wait_for() {
  local end=$((SECONDS + 90))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || { echo "gave up waiting for: $*" >&2; return 1; }
    sleep 0.1
  done
}
address() { echo "10.77.$(($1 / 250 + 1)).$(($1 % 250 + 1))"; }
has_reported() { [[ $(qconf -se "$1") == *num_proc* ]]; }

# Grid Engine refuses a host whose name resolves to loopback. A bridge whose MAC address floats strands early execds.
echo "10.77.0.1 head" >>/etc/hosts
for i in "${!hosts[@]}"; do echo "$(address "$i") ${hosts[i]} ${hosts[i]%%.*}"; done >>/etc/hosts
sed -i 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf
ip link add br0 address 02:77:00:00:00:01 type bridge
ip addr add 10.77.0.1/16 dev br0
ip link set br0 up

# The shepherd runs a qrsh job's prolog on a terminal.
mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts
ln -sf pts/ptmx /dev/ptmx

mkdir -p "$spool"/{qmaster/job_scripts,execd,spooldb}
echo head >"$common/act_qmaster"
sed "s/^admin_user .*/admin_user ${LAB_ADMIN:-sgeadmin}/" $share/default-bootstrap >"$common/bootstrap"
sed -e 's|^mailer .*|mailer /bin/true|' -e 's|^load_report_time .*|load_report_time 00:00:02|' \
  $share/default-configuration >/tmp/global
((${#simulated[@]} == 0)) || sed -i 's/^qmaster_params .*/qmaster_params SIMULATE_EXECDS=true/' /tmp/global
chown -R sgeadmin: "$spool" "$common"
spoolinit berkeleydb libspoolb "$spool/spooldb" init
chown -R sgeadmin: "$spool"
spooldefaults configuration /tmp/global
spooldefaults complexes $share/util/resources/centry
spooldefaults usersets $share/util/resources/usersets
spooldefaults managers root sgeadmin
sge_qmaster
wait_for qconf -sh
qconf -as head
qconf -ssconf | sed -E -e 's/^(schedule_interval) .*/\1 0:0:1/' -e 's/^(schedd_job_info) .*/\1 true/' \
  -e 's/^(job_load_adjustments) .*/\1 NONE/' >/tmp/scheduler
qconf -Msconf /tmp/scheduler

for i in "${!real[@]}"; do
  ip netns add "ns$i"
  ip link add "v$i" type veth peer name eth0 netns "ns$i"
  ip link set "v$i" master br0 up
  ip -n "ns$i" addr add "$(address "$i")/16" dev eth0
  ip -n "ns$i" link set eth0 up
  ip -n "ns$i" link set lo up
  qconf -ah "${real[i]}"
  nsenter --net="/run/netns/ns$i" unshare --uts sh -c "hostname ${real[i]}; exec sge_execd"
done

printf 'group_name @allhosts\nhostlist %s\n' "${hosts[*]:-NONE}" >/tmp/group
qconf -Ahgrp /tmp/group
cat >/tmp/pe <<'END'
pe_name smp
slots 9999
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule $pe_slots
control_slaves TRUE
job_is_first_task FALSE
urgency_slots min
accounting_summary FALSE
qsort_args NONE
END
qconf -Ap /tmp/pe
qconf -sq | sed -E -e 's/^(qname) .*/\1 all.q/' -e 's/^(hostlist) .*/\1 @allhosts/' -e 's/^(pe_list) .*/\1 smp/' \
  -e 's/^(slots) .*/\1 64/' -e 's/^(load_thresholds) .*/\1 NONE/' -e 's|^(shell) .*|\1 /bin/sh|' >/tmp/queue
qconf -Aq /tmp/queue
for host in "${real[@]}"; do wait_for has_reported "$host"; done
