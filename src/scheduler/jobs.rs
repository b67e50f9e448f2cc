//! A job that is or was on a node, as an alert or a vendor's ticket names it.

use serde::{Deserialize, Serialize};

use crate::hardware::{PciAddress, Text};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// As users type it: `812`, or for a task of an array `812_3` or `812.3`.
    pub id: Text,
    pub user: Text,
    /// The GPUs of this node that it was given; `None` if the scheduler cannot tell.
    pub gpus: Option<Vec<PciAddress>>,
}
