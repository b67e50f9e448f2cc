//! The driver of the core: it reads the store and the scheduler, has the core decide, and carries the orders out.
//!
//! The collector, the commands and the simulation all run these same two lanes. Locks are taken in the order
//! definition, fence, store, and the environment is never asked anything within a transaction of the store.

mod cables;
mod definition;
mod environment;
mod fence;
mod jobs;
mod plan;
mod repair;
mod stranded;

pub use cables::add_topology;
pub use definition::Summary;
pub use environment::{Environment, Heard, Held, Lanes, Lock};
pub use fence::{PATIENCE, decide_fences};
pub use plan::plan;
pub use repair::RepairCheck;
