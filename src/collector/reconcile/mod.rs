//! The core: what to fence and what to write. It does no I/O and reads no clock.
//!
//! A [`Survey`] sets the store's nodes beside one reading of the scheduler. [`fences`] and [`definitions`] each decide
//! for one lane, and update only that lane's record. `collector::lanes` carries their orders out.

pub mod burn_in;
mod cluster_plan;
pub mod definitions;
pub mod fences;
pub mod fleet;
mod fleet_plan;
pub mod forgetting;
pub mod leaving;
mod limits;
mod mistakes;
mod plan_line;
pub mod preview;
pub mod repair;
mod state;
mod status;
mod survey;
#[cfg(test)]
mod tests;

pub use cluster_plan::ClusterPlan;
pub use fleet_plan::{FleetPlan, PlanContext, PlanEntry};
pub use limits::GroupSizes;
pub use plan_line::{LineKind, PlanLine};
pub use state::{Fencing, Ledger, NodeState, Tenure};
pub use status::{Standing, Status};
pub use survey::{Case, Goal, Survey};
