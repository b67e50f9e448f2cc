//! Hands our parsers to libFuzzer. `scripts/fuzz.sh` builds the unit tests with `--cfg fuzzing` for that.

pub mod commands;
#[cfg(fuzzing)]
mod engine;
mod targets;

use std::str::FromStr;

/// Says whether the parser took the text.
pub type Parse = Box<dyn Fn(&str) -> bool>;

#[cfg_attr(not(fuzzing), expect(dead_code))]
pub struct Target {
    pub name: &'static str,
    pub good: fn() -> String,
    pub prepare: fn() -> Parse,
}

inventory::collect!(Target);

/// `target!(name, good text, parse)` makes a fuzz target, and a unit test that `parse` takes the text that the fuzzer
/// starts from. `parse` may be a block that prepares something once and ends in a closure.
macro_rules! target {
    ($name:ident, $good:expr, $parse:expr $(,)?) => {
        #[test]
        fn $name() {
            use $crate::fuzz::Target;
            const TARGET: Target =
                Target { name: stringify!($name), good: || $good.to_string(), prepare: || Box::new($parse) };
            inventory::submit!(TARGET);
            assert!((TARGET.prepare)()(&(TARGET.good)()), "the good text is refused");
        }
    };
}
pub(crate) use target;

/// Several texts in one input, with an empty line between them.
pub fn parts<const N: usize>(text: &str) -> [&str; N] {
    let mut parts = text.splitn(N, "\n\n");
    [(); N].map(|()| parts.next().unwrap_or_default())
}

/// What parses must print as something that parses to the same value.
pub fn round_trips<T: FromStr + ToString + PartialEq>(text: &str) -> bool {
    let Ok(value) = text.parse::<T>() else { return false };
    assert!(value.to_string().parse::<T>().is_ok_and(|again| again == value));
    true
}
