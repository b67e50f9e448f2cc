# build.sh defines the macros that start with hw_. rpmbuild finds the libraries that the binary needs.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global units hwmuster-collector.service hwmuster-agent.service

Name: hwmuster
Version: %{hw_version}
Release: %{hw_revision}
Summary: %{hw_summary}
License: MIT OR Apache-2.0
Packager: %{hw_maintainer}
# The units need LoadCredential.
Requires: systemd >= 247
Requires(post): systemd

%description
%{hw_description}

%install
cp -a "%{hw_tree}/." "%{buildroot}"

%post
systemd-sysusers hwmuster.conf
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
fi

%preun
if [ "$1" = 0 ]; then
  systemctl --no-reload disable %{units} || :
  if [ -d /run/systemd/system ]; then
    systemctl stop %{units} || :
  fi
fi

%postun
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  if [ "$1" != 0 ]; then
    systemctl try-restart %{units} || :
  fi
fi

%files
%defattr(-,root,root,-)
%dir /etc/hwmuster
%config(noreplace) /etc/hwmuster/agent.env
/usr/bin/*
/usr/lib/systemd/system/*
/usr/lib/systemd/system-generators/*
/usr/lib/sysusers.d/*
/usr/share/hwmuster
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/man/man1/*
%doc /usr/share/doc/hwmuster
%license /usr/share/licenses/hwmuster
