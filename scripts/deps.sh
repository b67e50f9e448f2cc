#!/bin/bash
# Installs the Debian packages that are missing for a purpose. None of them is a service.
#   deps.sh bench|build|fuzz|lint|package|test...
set -euo pipefail
cd "$(dirname "$0")/.."

as_root() { if [ "$EUID" = 0 ]; then "$@"; else sudo "$@"; fi; }
listed() { sed 's/#.*//' "$@" | xargs -rn1; }

install() {
  local package missing=()
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# The "cargo" of Debian 12 and 13 is too old for this crate.
install_rust() {
  as_root apt-get update -qq
  if apt-cache show cargo-web >/dev/null 2>&1; then
    install cargo-web
  else
    install rustup
    rustup default stable
  fi
}

# Installing this package would start a server, so only its two programs are taken out.
unpack_prometheus() {
  local dir
  dir=$(mktemp -d)
  as_root apt-get update -qq
  (cd "$dir" && apt-get download -qq prometheus && dpkg-deb -x prometheus_*.deb .)
  as_root cp "$dir"/usr/bin/{prometheus,promtool} /usr/local/bin
  rm -r "$dir"
}

if ! command -v apt-get >/dev/null; then
  echo "This is not Debian: install Rust, a C compiler, pkg-config and the headers of hwloc and libudev yourself." >&2
  exit 0
fi
for purpose in "$@"; do
  case $purpose in
  bench) install curl dnsmasq-base iproute2 mmdebstrap debian-archive-keyring hwloc-nox time ;;
  build)
    install ca-certificates gcc libc6-dev make pkg-config libhwloc-dev libhwloc-plugins libudev-dev
    command -v cargo >/dev/null || install_rust
    ;;
  fuzz) install g++ ;;
  lint) install git shellcheck ;;
  package)
    mapfile -t more < <(listed packaging/build-packages)
    install "${more[@]}"
    ;;
  test)
    mapfile -t more < <(listed packaging/build-packages packaging/test-packages)
    install chromium fonts-liberation curl iproute2 mmdebstrap openssl patch debian-archive-keyring "${more[@]}"
    type prometheus promtool &>/dev/null || unpack_prometheus
    ;;
  *) echo "usage: deps.sh bench|build|fuzz|lint|package|test..." >&2 && exit 2 ;;
  esac
done
