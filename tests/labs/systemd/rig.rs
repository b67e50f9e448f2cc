//! A booted lab with the packages at hand.

use std::fs;

use super::packages::FOLDER;
use crate::common::{data, host::Host, wait_until};

pub const AGENT: &str = "hwmuster-agent";
pub const COLLECTOR: &str = "hwmuster-collector";
pub const FOUR: &str = "32-threads-4-gpus.xml";

pub struct Machine {
    pub host: Host,
}

impl Machine {
    /// The packages and [`FOUR`] are in the working directory.
    pub fn boot(release: &str) -> Self {
        let packages = fs::read_dir(&*FOLDER).unwrap().map(|entry| entry.unwrap().path());
        let host = Host::lab("systemd", release, &[]);
        for file in packages.chain([data(FOUR).into()]) {
            fs::copy(&file, host.file(file.file_name().unwrap().to_str().unwrap())).unwrap();
        }
        Self { host }
    }

    pub fn with_deb(release: &str) -> Self {
        let machine = Self::boot(release);
        machine.host.ok("dpkg -i ./*.deb");
        machine
    }

    /// Runs `init` with these options, and gives what it said. The agent will report as n1, a machine like [`FOUR`].
    pub fn init(&self, options: &str) -> String {
        let said = self.host.ok(&format!("hwmuster init --listen 127.0.0.1:7443 {options}"));
        self.host.ok("hwmuster token create 'n[1-9],head' --output /etc/hwmuster/credential");
        self.agent_options(&format!("--node n1 --topology /scratch/{FOUR}"));
        said
    }

    pub fn agent_options(&self, options: &str) {
        self.host.ok(&format!("echo 'AGENT_OPTIONS=--interval 1s {options}' >>/etc/hwmuster/agent.env"));
    }

    pub fn start(&self) {
        self.host.ok(&format!("systemctl enable --now {COLLECTOR} {AGENT}"));
    }

    pub fn property(&self, unit: &str, name: &str) -> String {
        self.host.ok(&format!("systemctl show --value -p {name} {unit}")).trim().to_owned()
    }

    /// Waits until the output of a script holds the text.
    #[track_caller]
    pub fn wait_for(&self, script: &str, text: &str) {
        wait_until(&format!("`{script}` prints {text:?}"), || self.host.run(script).stdout.contains(text));
    }

    #[track_caller]
    pub fn wait_for_status(&self, unit: &str, text: &str) {
        self.wait_for(&format!("systemctl show -p StatusText {unit}"), text);
    }

    /// Does something, and waits until the unit is ready again with another process.
    #[track_caller]
    pub fn restarts(&self, unit: &str, action: impl FnOnce()) {
        let before = self.property(unit, "MainPID");
        action();
        wait_until(&format!("{unit} is back"), || {
            ![&before[..], "0"].contains(&&self.property(unit, "MainPID")[..])
                && self.property(unit, "SubState") == "running"
        });
    }

    #[track_caller]
    pub fn assert_hardened(&self, unit: &str) {
        self.host.ok(&format!("systemd-analyze security --threshold=25 {unit}.service"));
        self.host.ok(&format!("systemd-analyze verify --recursive-errors=no {unit}.service"));
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.host.run("journalctl -n 40 -u 'hwmuster*' -u 'slurm*'").stdout);
        }
    }
}
