#!/bin/bash
# Starts OAR in a lab: its database, the server, and an sshd that stands for every node.
#   LAB_HOSTS     node names, which resolve to loopback
#   LAB_DATABASE  postgresql, or mariadb in the tree of labs/oar-mariadb
#   LAB_CONFINE   if set, jobs run under the stock cgroup v1 job resource manager; otherwise any cpuset will do
set -euo pipefail

setting() {
  sed -i "/^$1=/d" /etc/oar/oar.conf
  [ -z "$2" ] || echo "$1=\"$2\"" >>/etc/oar/oar.conf
}

echo "127.0.0.1 head ${LAB_HOSTS:-}" >>/etc/hosts
if [ "${LAB_DATABASE:-postgresql}" = mariadb ]; then
  # The data folder is made anew, because the overlay would copy all of the packaged one.
  # In the default, strict sql_mode, `oarnodesetting -a` adds nothing.
  printf '%s\n' "[mysqld]" "datadir = /var/lib/mysql-lab" "innodb_log_file_size = 8M" "innodb_buffer_pool_size = 32M" \
    "innodb_use_native_aio = 0" "innodb_flush_method = fsync" "sql_mode = ''" >/etc/mysql/mariadb.conf.d/99-lab.cnf
  install -d -o mysql /run/mysqld
  mariadb-install-db --user=mysql --skip-test-db
  mariadbd --user=mysql >/var/log/mariadb.log 2>&1 &
  until mariadb-admin --silent ping; do
    kill -0 $!
    sleep 0.1
  done
  # As shipped, OAR's files do not load: a column's name is a reserved word, and a rule's quotes are escaped twice.
  sed -i "s/^force /\`force\` /" /usr/lib/oar/database/mysql_structure.sql
  sed -Ei 's/([(, a-z])\\\\(\x27)/\1\\\2/gi' /usr/lib/oar/database/mysql_default_admission_rules.sql
  setting DB_TYPE mysql
  setting DB_PORT 3306
else
  cluster=(/etc/postgresql/*/main)
  # The port was chosen on the machine that built the tree, where 5432 may have been taken.
  printf '%s\n' "port = 5432" "fsync = off" "listen_addresses = '127.0.0.1'" >"${cluster[0]}/conf.d/lab.conf"
  sed -i 's/^port = .*/port = 5432/' "${cluster[0]}/postgresql.conf"
  service postgresql start
fi

setting DB_BASE_PASSWD oar
setting DB_BASE_PASSWD_RO oar_ro
setting FINAUD_FREQUENCY 0                   # or nodes that do not answer turn Suspected
setting SCHEDULER_MIN_TIME_BETWEEN_2_CALLS 0 # or a job may wait 10 s for the next round
if [ -n "${LAB_CONFINE:-}" ]; then
  setting CPUSET_PATH "/$LAB_CGROUP"
  sed -i 's|"/sbin/fstrim"|"/bin/true"|' /etc/oar/job_resource_manager_cgroups.pl
else
  setting JOB_RESOURCE_MANAGER_PROPERTY_DB_FIELD ""
  setting CPUSET_PATH ""
fi
oar-database --create --db-is-local
install -o oar -m 644 /dev/null /var/log/oar.log
mkdir -p /run/sshd
/usr/sbin/sshd -f /etc/oar/sshd_config -o ListenAddress=127.0.0.1 -o UsePAM=yes -E /var/log/sshd.log
Almighty >/var/log/almighty.log 2>&1 &
until ss -Hltn 'sport = :6666' | grep -q .; do
  kill -0 $!
  sleep 0.05
done
