#!/bin/bash
# Starts Slurm in a lab: munge, and a controller whose only node is "spare", which never comes up.
# There is no config_overrides, so Slurm's own validation judges every node. `slurm-lab` starts and stops the daemons.
#   LAB_HOSTS     node names; each resolves to a loopback address of its own
#   LAB_CONFINE   if set, jobs can open only their own GPUs (ConstrainDevices, on cgroup v1)
#                 With the value "cores", they also get a cpuset, and each task a mask.
set -euo pipefail

# A non-loopback address, or getaddrinfo(AI_ADDRCONFIG) refuses IPv4.
ip addr add 192.0.2.1/32 dev lo
number=0
for host in head spare ${LAB_HOSTS:-} backup; do
  echo "127.0.$((number / 250)).$((number % 250 + 1)) $host"
  number=$((number + 1))
done >>/etc/hosts
echo "hosts: files" >/etc/nsswitch.conf
ln -s /labs/slurm/control.sh /usr/local/bin/slurm-lab

# Stand-ins with no driver behind them. Major numbers 240 to 242 are for local use.
mkdir /dev/nvidia-caps /dev/dri
for minor in {0..15}; do
  mknod -m 666 "/dev/nvidia$minor" c 240 "$minor"
  mknod -m 666 "/dev/nvidia-caps/nvidia-cap$minor" c 241 "$minor"
  mknod -m 666 "/dev/dri/renderD$((128 + minor))" c 242 "$minor"
done

mkdir -p /etc/slurm-lab /run/munge /var/spool/slurm/state /var/log/slurm
chown munge: /run/munge
runuser -u munge -- munged --force

cat >/etc/slurm/slurm.conf <<'END'
ClusterName=lab
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/var/spool/slurm/state
SlurmdSpoolDir=/var/spool/slurm/%n
SlurmctldPidFile=/run/slurm-controller.pid
SlurmdPidFile=/run/slurm-%n.pid
SlurmctldLogFile=/var/log/slurm/controller.log
SlurmdLogFile=/var/log/slurm/%n.log
CommunicationParameters=NoInAddrAny
ProctrackType=proctrack/pgid
MpiDefault=none
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
NodeName=spare State=DOWN Reason=unused
PartitionName=all Nodes=ALL Default=YES
END

if [ -n "${LAB_CONFINE:-}" ]; then
  mkdir -p /run/cgroup/devices "/sys/fs/cgroup/devices/$LAB_CGROUP"
  mount --bind "/sys/fs/cgroup/devices/$LAB_CGROUP" /run/cgroup/devices
  printf '%s\n' CgroupPlugin=cgroup/v1 CgroupMountpoint=/run/cgroup ConstrainDevices=yes >/etc/slurm/cgroup.conf
  plugins=task/cgroup
  if [ "$LAB_CONFINE" = cores ]; then
    mkdir -p /run/cgroup/cpuset "/sys/fs/cgroup/cpuset/$LAB_CGROUP"
    mount --bind "/sys/fs/cgroup/cpuset/$LAB_CGROUP" /run/cgroup/cpuset
    for file in cpuset.cpus cpuset.mems; do cat "/sys/fs/cgroup/cpuset/$file" >"/run/cgroup/cpuset/$file"; done
    echo ConstrainCores=yes >>/etc/slurm/cgroup.conf
    plugins+=,task/affinity
  fi
  echo "TaskPlugin=$plugins" >>/etc/slurm/slurm.conf
elif [[ $(slurmd -V) != *\ 22.* ]]; then
  echo CgroupPlugin=disabled >/etc/slurm/cgroup.conf
fi
slurm-lab start controller
