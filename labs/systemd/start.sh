#!/bin/bash
# Boots the lab's own file tree with systemd-nspawn, which keeps that systemd away from this machine's kernel settings.
# The tree holds all three schedulers, none of them started: run /labs/KIND/start.sh in the lab for one.
set -euo pipefail

# This systemd sees one new leaf as the whole cgroup2 hierarchy, also where the machine has cgroup v1.
# nspawn looks for that hierarchy at PID 1, so it needs a PID namespace of its own too.
leaf=$(findmnt -n -t cgroup2 -o TARGET | head -1)/$LAB_CGROUP
mkdir "$leaf"

# Tests install the package, and it may start services. Nothing else starts by itself.
if mountpoint -q /usr/local/bin/hwmuster; then umount /usr/local/bin/hwmuster; fi
rm -rf /usr/local/bin/hwmuster /etc/systemd/system/* /etc/rc?.d/S* /usr/sbin/policy-rc.d /etc/apt/sources.list
ln -s /dev/null /etc/systemd/system/console-getty.service
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
echo head >/etc/hostname
echo "hosts: files" >/etc/nsswitch.conf
echo "jobuser ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/lab
echo "Defaults !fqdn" >>/etc/sudoers.d/lab

boot() {
  echo "$BASHPID" >"$leaf/cgroup.procs"
  # Without the bpf call, systemd silently skips its device rules.
  exec unshare --mount --cgroup --pid --fork --mount-proc sh -ec '
    mount -t tmpfs tmpfs /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount --bind / /mnt
    mount -t tmpfs tmpfs /run
    SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 exec systemd-nspawn --quiet --directory /mnt --machine head --boot \
      --register=no --keep-unit --bind-ro /labs --system-call-filter=bpf --link-journal=no --resolv-conf=off \
      --timezone=off --console=read-only -- systemd.unit=multi-user.target'
}
boot &
until init=$(head -1 "$leaf/payload/init.scope/cgroup.procs") &&
  nsenter -t "$init" -m -p systemctl is-active --quiet multi-user.target; do
  kill -0 $!
  ((SECONDS < 120))
  sleep 0.2
done 2>/dev/null
