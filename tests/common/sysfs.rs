//! A made-up sysfs tree with GPUs' health files and InfiniBand ports, for `--sysfs-root`.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use super::host::Host;

pub struct Sysfs {
    sys: PathBuf,
    /// `--sysfs-root DIR`
    pub option: String,
}

impl Sysfs {
    pub fn new(host: &Host, name: &str) -> Self {
        let sys = host.file(&format!("{name}/sys"));
        fs::create_dir_all(sys.join("bus/pci/devices")).unwrap();
        Self { sys, option: format!("--sysfs-root {}/{name}", host.dir()) }
    }

    /// A running agent finds the old contents or the new.
    pub fn write(&self, path: &str, contents: &str) {
        let (draft, path) = (self.sys.join("draft"), self.sys.join(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, format!("{contents}\n")).unwrap();
        fs::rename(draft, path).unwrap();
    }

    /// Sets files of a device that is there.
    pub fn set(&self, pci: &str, files: &[(&str, &str)]) {
        files.iter().for_each(|(file, contents)| self.write(&format!("bus/pci/devices/{pci}/{file}"), contents));
    }

    /// `path` has the addresses from the root port down to the device, with slashes.
    pub fn add(&self, path: &str, [class, vendor, device]: [&str; 3]) {
        let (folder, pci) = (format!("devices/pci0000:00/{path}"), path.rsplit('/').next().unwrap());
        fs::create_dir_all(self.sys.join(&folder)).unwrap();
        symlink(format!("../../../{folder}"), self.sys.join(format!("bus/pci/devices/{pci}"))).unwrap();
        self.set(pci, &[("class", class), ("vendor", vendor), ("device", device)]);
    }

    /// A card with one active port of 400 Gb/s.
    pub fn add_card(&self, name: &str, pci: &str) {
        self.add(pci, ["0x020700", "0x15b3", "0x1021"]);
        let files = [("link_layer", "InfiniBand"), ("state", "4: ACTIVE"), ("rate", "400 Gb/sec (4X NDR)")];
        files.iter().for_each(|(file, value)| self.set(pci, &[(&format!("infiniband/{name}/ports/1/{file}"), value)]));
        fs::create_dir_all(self.sys.join("class/infiniband")).unwrap();
        let target = format!("../../bus/pci/devices/{pci}/infiniband/{name}");
        symlink(target, self.sys.join(format!("class/infiniband/{name}"))).unwrap();
    }

    pub fn set_guid(&self, card: &str, guid: u64) {
        let [a, b, c, d] = [48, 32, 16, 0].map(|shift| guid >> shift & 0xffff);
        self.set_port(card, "gids/0", &format!("fe80:0000:0000:0000:{a:04x}:{b:04x}:{c:04x}:{d:04x}"));
    }

    pub fn set_port(&self, card: &str, file: &str, contents: &str) {
        self.write(&format!("class/infiniband/{card}/ports/1/{file}"), contents);
    }
}
