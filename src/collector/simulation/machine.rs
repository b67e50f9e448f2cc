//! A node as it really is, and the report that its agent makes of that.

use crate::hardware::{DevicePath, Finding, GpuState, Minor, Report, Severity, Vendor, sample};

pub const NODES: usize = 5;
pub const GPUS: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub boot: u32,
    pub driver: Driver,
    pub gpus: [Card; GPUS],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Works,
    Starting,
    Broken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Card {
    pub serial: u32,
    pub minor: u16,
    pub other_kind: bool,
    pub state: CardState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CardState {
    Works,
    Lost,
    /// Off the bus, so that a report without a past looks healthy.
    Gone,
}

impl Card {
    pub fn uuid(self) -> String {
        format!("GPU-{}", self.serial)
    }

    pub fn chip(self) -> &'static str {
        if self.other_kind { "10de:2330" } else { "10de:20b0" }
    }
}

impl Machine {
    /// It takes the numbers from `first` on, one more than it has GPUs.
    pub fn new(first: u32) -> Self {
        let card = |slot| Card {
            serial: first + 1 + slot as u32,
            minor: slot as u16,
            other_kind: false,
            state: CardState::Works,
        };
        Self { boot: first, driver: Driver::Works, gpus: std::array::from_fn(card) }
    }

    /// Whether it is as [`Self::new`] made it, but for boots and faults.
    pub fn is_as_new(&self, first: u32) -> bool {
        self.gpus.map(|card| Card { state: CardState::Works, ..card }) == Self::new(first).gpus
            && self.gpus.iter().all(|card| card.state != CardState::Gone)
    }

    pub fn digest(&self) -> String {
        let card = |it: Card| format!("{}/{}/{:?}", it.serial, it.minor, it.state);
        format!("{:?} {}", self.driver, self.gpus.map(card).join(" "))
    }

    pub fn report(&self, name: &str) -> Report {
        let mut report = sample::report(name, 2, &[1; GPUS]);
        for (gpu, card) in report.hardware.gpus.iter_mut().zip(self.gpus) {
            gpu.pci_id = Some(card.chip().into());
            gpu.state = match (self.driver, card.state) {
                (Driver::Works, CardState::Works) => GpuState::Ok,
                (Driver::Works, _) => GpuState::Lost,
                _ => GpuState::Unknown,
            };
            let minor = Some(Minor(card.minor)).filter(|_| gpu.state == GpuState::Ok);
            (gpu.minor, gpu.uuid) = (minor, minor.map(|_| card.uuid().into()));
            gpu.device = minor.map(|minor| DevicePath::of_gpu(Vendor::Nvidia, minor));
        }
        let mut cards = self.gpus.iter();
        report.hardware.gpus.retain(|_| cards.next().is_some_and(|card| card.state != CardState::Gone));
        let finding = match self.driver {
            Driver::Works => None,
            Driver::Starting => Some(Finding::DRIVER_NOT_READY),
            Driver::Broken => Some("driver-mismatch"),
        };
        report.findings.extend(finding.map(|code| Finding::new(Severity::Fault, code, code)));
        report
    }
}
