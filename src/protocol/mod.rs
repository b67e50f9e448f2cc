//! What the agent and the collector say to each other. Both ignore keys that they do not know.

mod credential;

use std::sync::Arc;

use aws_lc_rs::digest;
use rustls::crypto::CryptoProvider;
use serde::{Deserialize, Serialize};

use crate::{
    hardware::{NodeName, Report, Text},
    health::Occasion,
};
pub use credential::{Address, Credential, Token};

pub const REPORT_ROUTE: &str = "/v1/report";
pub const HEARTBEAT_ROUTE: &str = "/v1/heartbeat";
/// A header of each receipt, and its value, which rises whenever reports get new keys. A collector does not store keys
/// that it does not know, so one that has been upgraded needs the report again.
pub const REPORT_KEYS: (&str, &str) = ("hwmuster-report-keys", "3");
/// The largest body that the collector reads, in bytes.
pub const BODY_LIMIT: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope {
    /// Opaque to the collector, so that agents of any version can compute it in their own way.
    pub digest: Text,
    pub boot_id: Option<Text>,
    #[serde(default, skip_serializing_if = "Occasion::is_timer")]
    pub occasion: Occasion,
    pub report: Report,
}

/// "A fresh probe gave the report with this digest."
#[derive(Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub node: NodeName,
    pub digest: Text,
    pub boot_id: Option<Text>,
    #[serde(default, skip_serializing_if = "Occasion::is_timer")]
    pub occasion: Occasion,
}

/// The answer to both. The report is on disk when this is sent.
#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// The scheduler matches this boot's hardware, or the node is fenced.
    pub synced: bool,
    /// `release` has ended this boot's events up to this one; see [`crate::hardware::Finding::event`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released_event: Option<u64>,
}

/// The body of every other answer.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub code: Text,
    pub message: Text,
}

impl Refusal {
    /// Answers a heartbeat: send the report in full.
    pub const UNKNOWN_DIGEST: &str = "unknown-digest";
}

/// Identifies a report, leaving out the readings that wobble.
pub fn digest(report: &Report) -> serde_json::Result<Text> {
    let mut steady = report.clone();
    let hardware = &mut steady.hardware;
    // Whole GiB: a dead memory module still changes the digest.
    hardware.memory_mib = hardware.memory_mib.map(|mib| mib / 1024);
    hardware.numa_nodes.iter_mut().for_each(|numa| numa.memory_mib = None);
    hardware.gpus.iter_mut().flat_map(|gpu| &mut gpu.pcie).for_each(|link| link.generation = None);
    Ok(sha256(&serde_json::to_vec(&steady)?).into())
}

pub fn tls_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::{PcieLink, sample};

    #[test]
    fn wobble_is_outside_the_digest_and_a_real_change_is_inside() {
        let of = |memory_mib, generation, width| {
            let mut report = sample::report("n1", 2, &[1]);
            report.hardware.memory_mib = Some(memory_mib);
            report.hardware.gpus[0].pcie =
                Some(PcieLink { generation: Some(generation), width: Some(width), ..PcieLink::default() });
            digest(&report).unwrap()
        };
        assert_eq!(of(128_517, 4, 16), of(128_515, 1, 16));
        assert_ne!(of(128_517, 4, 16), of(112_133, 4, 16));
        assert_ne!(of(128_517, 4, 16), of(128_517, 4, 8));
    }
}
