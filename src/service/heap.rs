//! Lets the threads of a daemon reuse each other's memory.

/// glibc gives each thread a heap of its own, so the peaks of a storm of reports, a pass and a page would add up.
/// Call this before the first thread starts. Unlike `MALLOC_ARENA_MAX`, it does not reach the commands that we run.
#[allow(unsafe_code, reason = "mallopt has no safe wrapper")]
pub fn share_heap() {
    // SAFETY: it takes two integers, and only limits the heaps that are made from now on.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}
