#!/bin/bash
# The OAR lab on MariaDB. Its tree also has lstopo, for nodes that are scanned.
LAB_DATABASE=mariadb exec bash /labs/oar/start.sh
