#!/bin/bash
# Builds the Debian file trees that the labs run in, so that no scheduler is installed on this machine.
# One tree for each labs/KIND/packages.RELEASE. A tree is rebuilt when its package list changes. Needs root.
# With $HWMUSTER_ON_DEMAND_LABS set, also one for each labs/KIND/on-demand.RELEASE.
#
#   make-roots.sh [KIND...]     trees go to $HWMUSTER_LABS (default /var/cache/hwmuster-labs)
set -euo pipefail
cd "$(dirname "$0")"
roots=${HWMUSTER_LABS:-/var/cache/hwmuster-labs}
base="libhwloc15 libhwloc-plugins iproute2 procps hostname netbase mount curl"
# shellcheck disable=SC2016 # apt expands this, not the shell
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
# This machine's own setting for that mirror, if it has one.
expiry=$(apt-config dump Acquire::Check-Valid-Until)

mkdir -p "$roots"
(($#)) || set -- */
for kind in "$@"; do
  for list in "${kind%/}"/packages.* ${HWMUSTER_ON_DEMAND_LABS:+"${kind%/}"/on-demand.*}; do
    [ -e "$list" ] || continue
    release=${list##*.}
    root=$roots/${kind%/}-$release
    packages=$(xargs echo "$base" <"$list")
    [ "$(cat "$root/.packages" 2>/dev/null)" != "$packages" ] || continue
    echo "building $root"
    rm -rf --one-file-system "$root"
    # Own namespaces: a package script can then neither mount on this machine nor leave a daemon behind.
    # Grid Engine's package must not make its default cell: the lab makes its own.
    # shellcheck disable=SC2016 # mmdebstrap gives the hook its $1
    unshare --mount --pid --uts --fork --mount-proc \
      mmdebstrap --quiet --variant=apt --include="$packages" --dpkgopt=force-unsafe-io ${expiry:+--aptopt="$expiry"} \
      --essential-hook='echo "d shared/gridengineconfig boolean false" | chroot "$1" debconf-set-selections' \
      "$release" "$root" ${mirror:+"$mirror"}
    echo "$packages" >"$root/.packages"
  done
done
