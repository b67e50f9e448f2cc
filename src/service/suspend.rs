//! Puts off Ctrl-Z while this process holds a lock that others wait for.

use std::{
    ffi::c_int,
    marker::PhantomData,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal::SIGTSTP, raise, sigaction};

/// How many guards there are, and the action that the first one replaced.
static GUARDS: Mutex<(usize, Option<SigAction>)> = Mutex::new((0, None));
static DEFERRED: AtomicBool = AtomicBool::new(false);

/// A SIGTSTP takes effect only when the process's last guard is dropped. SIGSTOP cannot be put off.
pub struct Unsuspended {
    earlier_mask: Option<SigSet>,
    /// The mask is one thread's.
    _not_send: PhantomData<*const ()>,
}

extern "C" fn defer(_: c_int) {
    DEFERRED.store(true, Ordering::SeqCst);
}

#[allow(unsafe_code, reason = "no safe call puts an earlier action back")]
fn replace_action(action: &SigAction) -> Option<SigAction> {
    // SAFETY: the action is `defer`, which only sets an atomic, or the one that was in place before it.
    unsafe { sigaction(SIGTSTP, action) }.ok()
}

impl Unsuspended {
    /// The mask spares this thread's calls an interruption. Any other thread would still take the signal and stop the
    /// whole process, hence the handler.
    #[must_use]
    pub fn begin() -> Self {
        let (count, earlier) = &mut *GUARDS.lock().unwrap_or_else(PoisonError::into_inner);
        if *count == 0 {
            *earlier =
                replace_action(&SigAction::new(SigHandler::Handler(defer), SaFlags::SA_RESTART, SigSet::empty()));
        }
        *count += 1;
        Self {
            earlier_mask: SigSet::from(SIGTSTP).thread_swap_mask(SigmaskHow::SIG_BLOCK).ok(),
            _not_send: PhantomData,
        }
    }
}

impl Drop for Unsuspended {
    fn drop(&mut self) {
        let (count, earlier) = &mut *GUARDS.lock().unwrap_or_else(PoisonError::into_inner);
        self.earlier_mask.map(|mask| mask.thread_set_mask());
        *count -= 1;
        if *count == 0 && earlier.as_ref().and_then(replace_action).is_some() && DEFERRED.swap(false, Ordering::SeqCst)
        {
            raise(SIGTSTP).ok();
        }
    }
}
