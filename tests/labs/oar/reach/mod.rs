//! OAR on MariaDB, and what replaces OAR's own tools.

pub fn trials() -> Vec<libtest_mimic::Trial> {
    Vec::new()
}
