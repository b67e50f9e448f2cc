//! PCI addresses, compared as numbers because hwloc, sysfs and NVML each spell them differently.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};

use super::{Text, serde_as_string};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl PciAddress {
    /// What the functions of one card have in common.
    pub fn slot(self) -> Self {
        Self { function: 0, ..self }
    }

    fn parse(text: &str) -> Option<Self> {
        let (rest, function) = text.trim().rsplit_once('.')?;
        let (rest, device) = rest.rsplit_once(':')?;
        // lspci leaves out domain 0.
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        Some(Self {
            domain: u32::from_str_radix(domain, 16).ok()?,
            bus: u8::from_str_radix(bus, 16).ok()?,
            device: u8::from_str_radix(device, 16).ok().filter(|&n| n < 32)?,
            function: function.parse().ok().filter(|&n| n < 8)?,
        })
    }
}

impl FromStr for PciAddress {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).with_context(|| format!("{} is not a PCI address such as 0000:3b:00.0", Text::excerpt(text)))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{}", self.domain, self.bus, self.device, self.function)
    }
}

serde_as_string!(PciAddress);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_one_address() {
        for text in ["0000:3b:00.0", "00000000:3B:00.0", "3b:00.0"] {
            assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), "0000:3b:00.0");
        }
        assert_eq!("00010000:01:00.0".parse::<PciAddress>().unwrap().to_string(), "10000:01:00.0");
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "3b", "0000:3b:20.0", "0000:3b:00.8", "0:0:0:0.0"] {
            assert!(text.parse::<PciAddress>().is_err(), "{text}");
        }
    }
}
