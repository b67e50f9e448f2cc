#!/bin/sh
# Runs the SQL on standard input in the lab's OAR database, and prints bare rows.
PGPASSWORD=oar exec psql -h 127.0.0.1 -U oar -qAt -v ON_ERROR_STOP=1 oar
