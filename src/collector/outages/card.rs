//! A GPU as its vendor knows it.

use serde::{Deserialize, Serialize};

use crate::hardware::{Gpu, Hardware, PciAddress, Text};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub pci: PciAddress,
    pub model: Text,
    pub uuid: Option<Text>,
    pub serial: Option<Text>,
    pub part_number: Option<Text>,
    pub slot: Option<Text>,
    pub module: Option<u32>,
    pub vbios: Option<Text>,
    pub driver: Option<Text>,
}

impl Card {
    /// `latest` has today's driver, also where that has lost this GPU.
    pub fn of(gpu: &Gpu, latest: &Hardware) -> Self {
        let Gpu { pci, model, uuid, serial, part_number, slot, module, vbios, driver_version, .. } = gpu.clone();
        let running = latest.gpus.iter().filter(|it| it.vendor == gpu.vendor).find_map(|it| it.driver_version.clone());
        Self { pci, model, uuid, serial, part_number, slot, module, vbios, driver: running.or(driver_version) }
    }

    /// What follows it from slot to slot.
    pub fn identity(&self) -> Option<&Text> {
        self.uuid.as_ref().or(self.serial.as_ref())
    }

    /// `GPU-8f3c... (NVIDIA A100, serial 1562821083903)`
    pub fn name(&self) -> String {
        let serial = self.serial.as_ref().map(|serial| format!(", serial {serial}")).unwrap_or_default();
        format!("{} ({}{serial})", self.uuid.as_ref().map_or("a GPU", Text::as_str), self.model)
    }
}
