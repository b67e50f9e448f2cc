//! The cluster-wide changes that are being written, from before the write until the log has what came of it.

use anyhow::Result;

use super::{Store, column};
use crate::collector::reconcile::ClusterPlan;

impl Store {
    /// A damaged record counts as none.
    pub fn cluster_write(&self) -> Result<ClusterPlan> {
        let (mut sound, _) = self.salvage("SELECT key, plan FROM cluster_write", [], |row| column(row, "plan"))?;
        Ok(sound.pop().unwrap_or_default())
    }

    pub fn save_cluster_write(&self, plan: &ClusterPlan) -> Result<()> {
        self.execute("REPLACE INTO cluster_write (plan) VALUES (?)", [serde_json::to_string(plan)?])
    }
}
