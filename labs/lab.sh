#!/bin/bash
# A throwaway cluster in its own mount, network, PID, IPC and UTS namespaces, on an in-memory overlay of a tree
# from make-roots.sh. Nothing in it can be reached from outside, and nothing of it stays. Needs root.
#
#   lab.sh KIND RELEASE     starts labs/KIND/start.sh, prints the lab's PID, and ends it when standard input closes
#   nsenter -t PID -a CMD   runs a command inside; its files are under /proc/PID/root
#
# The labs folder is /labs inside. $HWMUSTER_BIN, if set, is /usr/local/bin/hwmuster there.
# The folder $LAB_DISK, if set, is /disk there.
# Ordinary jobs are submitted as "jobuser". Variables named LAB_* reach start.sh.
set -euo pipefail
labs=$(dirname "$(realpath "$0")")

if [ "${1:-}" != --inside ]; then
  root=${HWMUSTER_LABS:-/var/cache/hwmuster-labs}/${1:?kind}-${2:?release}
  [ -e "$root/.packages" ] || { echo "$root is missing: run labs/make-roots.sh $1" >&2; exit 1; }
  # The only trace outside the namespaces: a scheduler that confines jobs does so under this cgroup.
  export LAB_CGROUP=hwmuster-lab-$$
  trap 'find /sys/fs/cgroup/{,*/}"$LAB_CGROUP" -depth -type d -exec rmdir {} + 2>/dev/null || true' EXIT
  unshare --mount --net --pid --ipc --uts --fork --kill-child "$0" --inside "$1" "$root" | {
    read -r pid
    # Where start.sh has booted a systemd, commands belong in that one's namespaces.
    booted=$(cat /sys/fs/cgroup/{,*/}"$LAB_CGROUP"/payload/init.scope/cgroup.procs 2>/dev/null | head -1) || true
    echo "${booted:-$pid}"
  }
  exit
fi

[ $$ = 1 ]
kind=$2 root=$3
read -r outer_pid _ </proc/self/stat
mount -t tmpfs tmpfs "$root/mnt"
cd "$root/mnt"
mkdir upper work new
mount -t overlay overlay -o "lowerdir=$root,upperdir=upper,workdir=work" new
cd new
mount -t proc proc proc
mount --rbind /sys sys
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} dev/
mkdir -m 1777 dev/shm
mkdir dev/pts labs .old
mount --bind -o ro "$labs" labs
if [ -n "${HWMUSTER_BIN:-}" ]; then
  touch usr/local/bin/hwmuster
  mount --bind -o ro "$HWMUSTER_BIN" usr/local/bin/hwmuster
fi
if [ -n "${LAB_DISK:-}" ]; then
  mkdir disk
  mount --bind "$LAB_DISK" disk
fi
pivot_root . .old
cd /
export PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root LC_ALL=C.UTF-8
unset TMPDIR
hash -r
umount --lazy /.old

ip link set lo up
hostname head
echo "127.0.0.1 localhost" >/etc/hosts
useradd --create-home --uid 4242 --shell /bin/bash jobuser
bash "/labs/$kind/start.sh" </dev/null >/var/log/lab.log 2>&1 || { cat /var/log/lab.log >&2; exit 1; }
echo "$outer_pid"
# As PID 1, bash reaps orphans while it waits, and takes every process with it when it ends.
cat >/dev/null
