#!/bin/bash
# Runs the SQL on standard input in the lab's OAR database, and prints bare rows: a|b, with nothing for NULL.
set -euo pipefail
if grep -qx 'DB_TYPE="mysql"' /etc/oar/oar.conf; then
  MYSQL_PWD=oar mariadb -h 127.0.0.1 -u oar --batch --skip-column-names oar | sed -E 's/\bNULL\b//g; s/\t/|/g'
else
  PGPASSWORD=oar exec psql -h 127.0.0.1 -U oar -qAt -v ON_ERROR_STOP=1 oar
fi
