//! libFuzzer's entry points. Its `main` replaces the test harness's.

#![allow(unsafe_code)]

use std::{cell::LazyCell, env, fs, process, ptr};

use itertools::Itertools;
use nix::{
    libc,
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction},
};

use super::{Parse, Target};

const CHOICE: &str = "HWMUSTER_FUZZ_TARGET";

thread_local! {
    static PARSE: LazyCell<Parse> = LazyCell::new(|| {
        let name = env::var(CHOICE).unwrap();
        let named = inventory::iter::<Target>().filter(|target| target.name == name);
        (named.exactly_one().ok().expect("no target has this name, or several do").prepare)()
    });
}

libfuzzer_sys::fuzz_target!(init: start(), |bytes: &[u8]| {
    // It names the temporary files.
    fastrand::seed(1);
    PARSE.with(|parse| parse(&String::from_utf8_lossy(bytes)));
});

/// Without a choice, it writes each target's good text to a file of that name in the working directory.
fn start() {
    if env::var_os(CHOICE).is_none() {
        inventory::iter::<Target>().for_each(|target| fs::write(target.name, (target.good)()).unwrap());
        process::exit(0);
    }
    catch_stack_overflows();
}

/// libFuzzer's handler, which saves the input, inherits this flag and so gets a stack of its own.
fn catch_stack_overflows() {
    let stack = vec![0_u8; 1 << 20].leak();
    let stack = libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() };
    // SAFETY: the stack is never freed, and the default action runs no code.
    unsafe {
        assert_eq!(libc::sigaltstack(&stack, ptr::null_mut()), 0);
        sigaction(Signal::SIGSEGV, &SigAction::new(SigHandler::SigDfl, SaFlags::SA_ONSTACK, SigSet::empty())).unwrap();
    }
}

/// The standard library takes the keys of hash maps from here. Random keys would make coverage differ from run to run.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: u32) -> usize {
    // SAFETY: the caller of getrandom(2) gives a buffer of this length.
    unsafe { buffer.write_bytes(1, length) };
    length
}
