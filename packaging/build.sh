#!/bin/bash
# Packages a built hwmuster, which must run on this machine. It needs no root.
#
#   build.sh BINARY OUTPUT_DIR [deb] [rpm]     both by default
#
#   REVISION     the packages' own version number (default 1)
#   MAINTAINER   "Name <address>" in the packages
#   COMPRESSION  gzip's level, 1 to 9 (default 9)
set -euo pipefail
umask 022
(($# >= 2)) || { sed -n '2,8s/^# \?//p' "$0" >&2; exit 2; }
binary=$(realpath -e "$1")
mkdir -p "$2"
output=$(realpath "$2")
shift 2
(($#)) || set -- deb rpm
cd "$(dirname "$0")/.."

version=$("$binary" --version | cut -d' ' -f2)
revision=${REVISION:-1}
maintainer=${MAINTAINER:-The hwmuster developers <hwmuster@example.org>}
level=${COMPRESSION:-9}
summary="Keeps a batch scheduler true to its nodes' CPUs and GPUs"
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
"$binary" manual "$work/manual"
gzip -9n "$work"/manual/*.1

put() { install -D -m 644 -t "$tree/$1" "${@:2}"; }
put_as() { install -D -m 644 "$2" "$tree/$1"; }

# What both packages hold, in $tree.
stage() {
  install -D --strip "$binary" "$tree/usr/bin/hwmuster"
  put etc/hwmuster packaging/agent.env
  put usr/lib/systemd/system systemd/*.service
  install -D -t "$tree/usr/lib/systemd/system-generators" systemd/hwmuster-kernel-log
  put_as usr/lib/sysusers.d/hwmuster.conf packaging/sysusers.conf
  put usr/share/hwmuster/systemd systemd/drop-ins/*
  put usr/share/hwmuster/examples packaging/examples/* "$work/manual/collector.toml"
  put usr/share/doc/hwmuster docs/*.{md,png}
  put usr/share/man/man1 "$work"/manual/*.1.gz
  put_as usr/share/bash-completion/completions/hwmuster "$work/manual/hwmuster.bash"
  put usr/share/fish/vendor_completions.d "$work/manual/hwmuster.fish"
}

build_deb() {
  tree=$work/deb/debian/hwmuster
  stage
  put usr/share/zsh/vendor-completions "$work/manual/_hwmuster"
  put usr/share/doc/hwmuster packaging/deb/copyright LICENSE-MIT
  printf 'hwmuster (%s) unstable; urgency=medium\n\n  * Package hwmuster %s.\n\n -- %s  %s\n' \
    "$version-$revision" "$version" "$maintainer" "$(date -uR -d "@$SOURCE_DATE_EPOCH")" |
    gzip -9n >"$tree/usr/share/doc/hwmuster/changelog.Debian.gz"
  install -D -t "$tree/DEBIAN" packaging/deb/{postinst,prerm,postrm}
  echo /etc/hwmuster/agent.env >"$tree/DEBIAN/conffiles"
  (cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)

  # dpkg-shlibdeps wants to be run in a source package.
  echo "Source: hwmuster" >"$work/deb/debian/control"
  local libraries
  libraries=$(cd "$work/deb" && dpkg-shlibdeps -O "$tree/usr/bin/hwmuster")
  cat >"$tree/DEBIAN/control" <<END
Package: hwmuster
Version: $version-$revision
Architecture: $(dpkg --print-architecture)
Maintainer: $maintainer
Installed-Size: $(du -sk "$tree" | cut -f1)
Depends: ${libraries#*=}, systemd (>= 247) | systemd-sysusers
Recommends: ca-certificates
Section: admin
Priority: optional
Description: $summary
$(sed 's/^/ /' packaging/description)
END
  dpkg-deb --root-owner-group -Zgzip "-z$level" --build "$tree" "$output" >/dev/null
}

build_rpm() {
  tree=$work/rpm/tree
  stage
  put usr/share/zsh/site-functions "$work/manual/_hwmuster"
  put usr/share/licenses/hwmuster LICENSE-*
  rpmbuild --quiet -bb packaging/hwmuster.spec \
    --define "_topdir $work/rpm" --define "_dbpath $work/rpm/db" --define "_rpmdir $output" \
    --define "_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm" --define "_binary_payload w$level.gzdio" \
    --define "hw_tree $tree" --define "hw_version $version" --define "hw_revision $revision" \
    --define "hw_summary $summary" --define "hw_maintainer $maintainer" \
    --define "hw_description %(cat packaging/description)"
}

for format in "$@"; do
  case $format in
  deb) build_deb ;;
  rpm) build_rpm ;;
  *) echo "$format is neither deb nor rpm" >&2 && exit 2 ;;
  esac
done
ls "$output"/hwmuster[-_]"$version-$revision"[._]*
