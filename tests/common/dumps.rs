//! Made-up InfiniBand fabrics, printed as `ibnetdiscover` prints them.

use std::{collections::BTreeMap, fmt::Write};

/// A switch, or one port of a host's card.
#[derive(Clone)]
struct Device {
    is_switch: bool,
    description: String,
}

/// Devices are named by their GUID: see [`switch_guid`] and [`port_guid`].
#[derive(Clone, Default)]
pub struct Fabric {
    devices: BTreeMap<u64, Device>,
    /// From a device's port to another's, with the rate. Each cable is here twice.
    cables: BTreeMap<(u64, u8), (u64, u8, &'static str)>,
}

fn hash(name: &str) -> u64 {
    name.bytes().fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

pub fn switch_guid(name: &str) -> u64 {
    hash(name)
}

pub fn port_guid(host: &str, rail: usize) -> u64 {
    hash(&format!("{host}/{rail}"))
}

impl Fabric {
    /// One rail: each leaf with its hosts, which are separated by spaces, and all under the switch `spine`.
    pub fn of(leaves: &[(&str, &str)]) -> Self {
        let mut fabric = Self::default();
        for (leaf, hosts) in leaves {
            fabric.trunk(leaf, "spine");
            hosts.split_whitespace().for_each(|host| _ = fabric.plug(host, 0, leaf));
        }
        fabric
    }

    /// Groups of `size` hosts from `gpu00000` on, with the leaf `gGrR` for each rail. A pod of `pod` groups has the
    /// spines `pPsS`, and if there are several pods each spine leads to as many of the switches `cC`.
    pub fn rail_optimised([groups, size, rails]: [usize; 3], pod: usize, spines: usize) -> Self {
        let mut fabric = Self::default();
        for (group, rail) in (0..groups).flat_map(|group| (0..rails).map(move |rail| (group, rail))) {
            let leaf = format!("g{group}r{rail}");
            (0..size).for_each(|host| _ = fabric.plug(&format!("gpu{:05}", group * size + host), rail, &leaf));
            (0..spines)
                .for_each(|spine| _ = fabric.trunk(&leaf, &format!("p{}s{}", group / pod, rail * spines + spine)));
        }
        for (pod, spine) in (0..groups.div_ceil(pod))
            .flat_map(|it| (0..rails * spines).map(move |spine| (it, spine)))
            .filter(|_| groups > pod)
        {
            (0..spines)
                .for_each(|core| _ = fabric.trunk(&format!("p{pod}s{spine}"), &format!("c{}", spine * spines + core)));
        }
        fabric
    }

    pub fn trunk(&mut self, a: &str, b: &str) -> &mut Self {
        let [a, b] = [a, b].map(|name| self.switch(name));
        self.connect(a, b, "4xNDR")
    }

    /// It moves the cable if there is one.
    pub fn plug(&mut self, host: &str, rail: usize, leaf: &str) -> &mut Self {
        self.plug_as(&format!("{host} mlx5_{rail}"), port_guid(host, rail), leaf, "4xNDR")
    }

    pub fn plug_as(&mut self, description: &str, guid: u64, leaf: &str, rate: &'static str) -> &mut Self {
        self.remove(guid).devices.insert(guid, Device { is_switch: false, description: description.into() });
        let leaf = self.switch(leaf);
        self.connect(guid, leaf, rate)
    }

    /// Takes a device away, with its cables.
    pub fn remove(&mut self, guid: u64) -> &mut Self {
        for (near, far) in self.cables_of(guid).map(|(port, far)| ((guid, port), (far.0, far.1))).collect::<Vec<_>>() {
            self.cables.remove(&near);
            self.cables.remove(&far);
        }
        self.devices.remove(&guid);
        self
    }

    pub fn power_off(&mut self, host: &str) -> &mut Self {
        (0..16).fold(self, |fabric, rail| fabric.remove(port_guid(host, rail)))
    }

    fn switch(&mut self, name: &str) -> u64 {
        self.devices.entry(switch_guid(name)).or_insert_with(|| Device { is_switch: true, description: name.into() });
        switch_guid(name)
    }

    fn connect(&mut self, a: u64, b: u64, rate: &'static str) -> &mut Self {
        let [near, far] = [a, b].map(|it| self.cables_of(it).next_back().map_or(1, |(port, _)| port + 1));
        self.cables.extend([((a, near), (b, far, rate)), ((b, far), (a, near, rate))]);
        self
    }

    fn cables_of(&self, guid: u64) -> impl DoubleEndedIterator<Item = (u8, (u64, u8, &'static str))> {
        self.cables.range((guid, 0)..=(guid, u8::MAX)).map(|(near, far)| (near.1, *far))
    }

    /// The default form. A card's own GUID is not its port's.
    pub fn dump(&self) -> String {
        let mut text = String::from("#\n# Topology file: generated on Mon Jan  4 10:00:00 2027\n#\n");
        let name = |guid: u64| match self.devices[&guid].is_switch {
            true => (format!("\"S-{guid:016x}\""), String::new()),
            false => (format!("\"H-{:016x}\"", guid ^ 1), format!("({guid:x}) ")),
        };
        for is_switch in [true, false] {
            for (&guid, device) in self.devices.iter().filter(|(_, it)| it.is_switch == is_switch) {
                let ((own, own_port), description) = (name(guid), &device.description);
                write!(text, "\nvendid=0x2c9\ndevid=0x1021\nsysimgguid={guid:#x}\n").unwrap();
                match is_switch {
                    true => writeln!(text, "switchguid={guid:#x}({guid:x})\nSwitch\t64 {own}\t\t# \"{description}\" base port 0 lid 7 lmc 0"),
                    false => writeln!(text, "caguid={:#x}\nCa\t1 {own}\t\t# \"{description}\"", guid ^ 1),
                }
                .unwrap();
                for (port, (far, far_port, rate)) in self.cables_of(guid) {
                    let ((other, other_port), description) = (name(far), &self.devices[&far].description);
                    let lid = if is_switch { "" } else { "lid 7 lmc 0 " };
                    writeln!(
                        text,
                        "[{port}]{own_port}\t{other}[{far_port}]{other_port}\t\t# {lid}\"{description}\" lid 9 {rate}"
                    )
                    .unwrap();
                }
            }
        }
        text
    }

    /// The form of `-p`.
    pub fn port_list(&self) -> String {
        let mut text = String::new();
        for (&(guid, port), &(far, far_port, rate)) in &self.cables {
            let [(kind, near), (far_kind, description)] = [guid, far]
                .map(|it| &self.devices[&it])
                .map(|it| (if it.is_switch { "SW" } else { "CA" }, &it.description));
            let rate = rate.replacen('x', "x ", 1);
            writeln!(text, "{kind}     7 {port:2} {guid:#018x} {rate} - {far_kind}     9 {far_port:2} {far:#018x} ( '{near}' - '{description}' )").unwrap();
        }
        text
    }
}
