//! One pass over the scheduler: plan, fence, write, read back. The collector and the commands run the same pass.

mod brake;
mod decide;
pub mod fleet;
mod ledger;
mod pass;
mod status;
mod survey;
#[cfg(test)]
mod tests;

pub use decide::Wish;
pub use ledger::{Cause, Ledger};
pub use pass::{Consent, Pass, Summary};
pub use status::{Standing, Status};
pub use survey::Survey;
