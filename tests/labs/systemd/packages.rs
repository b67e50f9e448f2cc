//! Builds the packages from the binary under test, and checks them with their formats' own tools.

use std::{process::Command, sync::LazyLock};

use libtest_mimic::Trial;

use crate::common::host::Host;

/// Revision 1 of both packages, built once for all tests.
pub static FOLDER: LazyLock<String> = LazyLock::new(|| {
    let folder = format!("{}/packages", env!("CARGO_TARGET_TMPDIR"));
    std::fs::remove_dir_all(&folder).ok();
    build(&folder, "1", &[]);
    folder
});

pub fn build(folder: &str, revision: &str, formats: &[&str]) {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/build.sh"));
    command.args([env!("CARGO_BIN_EXE_hwmuster"), folder]).args(formats);
    let output = command.envs([("REVISION", revision), ("COMPRESSION", "1")]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

pub fn trials() -> Vec<Trial> {
    let ready =
        Host::local().run("for tool in lintian rpmbuild dpkg-shlibdeps; do command -v $tool; done").code == Some(0);
    let trial = |&(name, test): &crate::Case| {
        let run = move || {
            test(&FOLDER);
            Ok(())
        };
        Trial::test(format!("systemd::packages::{name}"), run).with_ignored_flag(!ready)
    };
    let cases: &[crate::Case] = crate::cases![the_deb_passes_lintian, the_rpm_has_its_files_and_scripts];
    cases.iter().map(trial).collect()
}

const FILES: [&str; 14] = [
    "/usr/bin/hwmuster",
    "/etc/hwmuster/agent.env",
    "/usr/lib/systemd/system/hwmuster-agent.service",
    "/usr/lib/systemd/system/hwmuster-collector.service",
    "/usr/lib/systemd/system-generators/hwmuster-kernel-log",
    "/usr/lib/sysusers.d/hwmuster.conf",
    "/usr/share/hwmuster/systemd/collector-slurm-fence.conf",
    "/usr/share/hwmuster/systemd/collector-slurm.conf",
    "/usr/share/hwmuster/examples/collector.toml",
    "/usr/share/hwmuster/examples/prometheus-alerts.yml",
    "/usr/share/man/man1/hwmuster-token-create.1.gz",
    "/usr/share/bash-completion/completions/hwmuster",
    "/usr/share/fish/vendor_completions.d/hwmuster.fish",
    "/_hwmuster",
];

fn check(files: &str, dependencies: &str, hwloc: &str) {
    FILES.iter().for_each(|file| assert!(files.contains(&format!("{file}\n")), "no {file} in {files}"));
    assert!(!files.contains("/var/lib") && !files.contains("probe-child"), "{files}");
    assert!(dependencies.contains(hwloc), "{dependencies}");
    assert!(!dependencies.contains("nvidia") && !dependencies.contains("cuda"), "{dependencies}");
}

fn the_deb_passes_lintian(folder: &str) {
    let (host, deb) = (Host::local(), format!("{folder}/*.deb"));
    host.ok(&format!("lintian --fail-on error {deb}"));
    check(
        &host.ok(&format!("dpkg-deb -c {deb}")),
        &host.ok(&format!("dpkg-deb -f {deb} Depends")),
        "libhwloc15 (>= 2.",
    );
    host.ok(&format!(
        "dpkg-deb -x {deb} .; hwmuster collector --check --config usr/share/hwmuster/examples/collector.toml"
    ));
}

fn the_rpm_has_its_files_and_scripts(folder: &str) {
    let host = Host::local();
    let query = |options: &str| host.ok(&format!("rpm --dbpath \"$PWD/db\" -qp {options} {folder}/*.rpm"));
    check(&query("--list"), &query("--requires"), "libhwloc.so.15");
    assert!(query("--qf '[%{FILEFLAGS:fflags} %{FILENAMES}\n]'").contains("cn /etc/hwmuster/agent.env"));
    assert!(query("--qf '[%{FILEUSERNAME}:%{FILEGROUPNAME}\n]'").lines().all(|owner| owner == "root:root"));
    for (tag, words) in [("POSTIN", "systemd-sysusers"), ("PREUN", "systemctl stop"), ("POSTUN", "try-restart")] {
        host.write("script", query(&format!("--qf '%{{{tag}}}'")));
        host.run("sh -n script; cat script").exits(0).says(words);
    }
}
