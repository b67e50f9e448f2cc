//! Whether a boot has to pass a burn-in. That is decided once, with its first report, so a new policy drains nothing.

use crate::{
    collector::config::Config,
    drift::{Event, EventKind, Watch},
    policy::Policy,
    scheduler::Mode,
};

/// For a known node that has just reported a new boot.
pub fn follow_reboot(watch: &mut Watch, config: &Config, has_left: bool) -> Option<Event> {
    let may_fence = config.scheduler.is_some() && config.mode != Mode::Audit && !has_left;
    watch.awaits_burn_in = may_fence && Policy::of(&watch.full_name, &config.policy).burn_in_each_boot;
    let text = "has rebooted, so it takes no job until `hwmuster release --burn-in HOSTLIST`";
    watch.awaits_burn_in.then(|| EventKind::Waits.with(text))
}
