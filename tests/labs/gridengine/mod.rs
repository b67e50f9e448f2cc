//! Tests on a real gridengine.

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials("gridengine", &["bookworm"], crate::cases![])
}
