//! Two names of one machine are never in the scheduler together.

use super::{
    super::state::{Progress, Tenure},
    *,
};
use crate::{drift::Service, hardware::sample};

#[test]
fn a_name_waits_for_an_earlier_one_that_was_written_just_as_it_was_renamed() {
    let node = |name: &str, successor: Option<&str>| {
        let mut node = stored(&Node::first(sample::report(name, 2, &[]), None, Time(0), &Default::default()).0);
        node.watch.service = if successor.is_some() { Service::Retired } else { Service::Recalled };
        (node.watch.successor, node.ledger.tenure) = (successor.map(|it| it.parse().unwrap()), Tenure::Removed);
        node
    };
    let kept = |tenure| {
        let mut nodes = [node("a", None), node("b", Some("c")), node("c", Some("a")), node("x", Some("x"))];
        (nodes[1].ledger.tenure, nodes[3].ledger.tenure) = (tenure, Tenure::Described);
        fleet::desire(nodes.iter(), &configuration("mode = 'write'"), Time(0)).swap_remove(0).1
    };
    assert_eq!(kept(Tenure::Described), Some(Progress::Succeeds("b".parse().unwrap())));
    assert_eq!(kept(Tenure::Removed), None);
}
