//! A node as it really is, and the report that its agent makes of that.

use crate::{
    hardware::{DevicePath, Finding, GpuState, Minor, Port, PortState, Report, Severity, Vendor, sample},
    health::{Cause, xid::Xid},
};

pub const NODES: usize = 5;
pub const GPUS: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub boot: u32,
    pub driver: Driver,
    pub gpus: [Card; GPUS],
    pub is_port_down: bool,
    /// The slot of the GPU that has had a fatal Xid in this boot, and the number of its record.
    pub xid: Option<(usize, u32)>,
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
        Self { boot: first, driver: Driver::Works, gpus: std::array::from_fn(card), is_port_down: false, xid: None }
    }

    /// Whether it is as [`Self::new`] made it, but for boots and faults.
    pub fn is_as_new(&self, first: u32) -> bool {
        self.gpus.map(|card| Card { state: CardState::Works, ..card }) == Self::new(first).gpus
            && self.gpus.iter().all(|card| card.state != CardState::Gone)
    }

    pub fn digest(&self) -> String {
        let card = |it: Card| format!("{}/{}/{:?}", it.serial, it.minor, it.state);
        format!("{:?} {} {} {:?}", self.driver, self.gpus.map(card).join(" "), self.is_port_down, self.xid)
    }

    /// What its report may count as for the brake.
    pub fn causes(&self, first: u32) -> impl Iterator<Item = Cause> + use<> {
        let has_sound_gpus = self.is_as_new(first) && self.gpus.iter().all(|card| card.state == CardState::Works);
        let causes = [
            (!has_sound_gpus, Cause::Gpu),
            (self.driver != Driver::Works, Cause::Driver),
            (self.is_port_down, Cause::Network),
            (self.xid.is_some(), Cause::Xid),
        ];
        causes.into_iter().filter_map(|(has, cause)| has.then_some(cause))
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
        let xid = self.xid.and_then(|(slot, record)| Xid(119).finding(&report.hardware.gpus[slot], record.into()));
        report.findings.extend(xid);
        let state = if self.is_port_down { PortState::Down } else { PortState::Active };
        report.hardware.ports =
            Some(vec![Port { card: "mlx5_0".into(), number: 1, pci: None, state, rate_gbps: None, guid: None }]);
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
