use super::*;
use crate::{
    collector::{notify::Subject, reconcile::Fencing},
    drift::{Hold, Node, Safety},
    hardware::{Defect, Finding, Report, Severity, sample},
};

const HOUR: i64 = 3600;

/// A node with four GPUs, and the outages that the store would have of it.
struct Story {
    node: Node,
    fencing: Fencing,
    outages: Vec<Outage>,
    told: Vec<Subject>,
}

fn healthy() -> Report {
    sample::report("n1", 2, &[2, 2])
}

fn without(gpus: &[usize]) -> Report {
    let mut report = healthy();
    gpus.iter().rev().for_each(|&gpu| drop(report.hardware.gpus.remove(gpu)));
    report
}

fn with_card(uuid: &str) -> Report {
    let mut report = healthy();
    report.hardware.gpus[0].uuid = Some(uuid.into());
    report
}

impl Story {
    fn new() -> Self {
        let node = Node::first(healthy(), None, Time(0), &Safety::default()).0;
        Self { node, fencing: Fencing::default(), outages: Vec::new(), told: Vec::new() }
    }

    fn follow(&mut self, hour: i64) {
        let (ended, mut open): (Vec<_>, Vec<_>) = self.outages.drain(..).partition(|outage| outage.end.is_some());
        let condition =
            Condition { node: &self.node, fencing: &self.fencing, last_heard: None, now: Time(hour * HOUR) };
        self.told.extend(follow(&mut open, &condition).iter().map(|notice| notice.subject));
        self.outages = [ended, open].concat();
        self.outages.iter_mut().zip(0..).for_each(|(outage, id)| outage.id = Some(id));
    }

    /// Often enough to end a fault.
    fn hear(&mut self, hour: i64, report: &Report) {
        for _ in 0..3 {
            self.node.hear(Some(report.clone()), None, (Time(0), Time(hour * HOUR)), &Safety::default());
            self.follow(hour);
        }
    }

    fn fence(&mut self, hour: i64, kind: Option<FenceKind>, is_closed: bool) {
        (self.fencing.shown, self.fencing.is_closed) = (kind, is_closed);
        self.follow(hour);
    }

    /// Each as its UUID, its first and last hour, and the GPU-hours.
    fn summary(&self) -> Vec<(&str, i64, Option<i64>, f64)> {
        let rows = self.outages.iter().map(|outage| {
            let uuid = outage.card.as_ref().and_then(Card::identity).map_or("", Text::as_str);
            (uuid, outage.start.0 / HOUR, outage.end.map(|end| end.0 / HOUR), outage.gpu_hours(Time(100 * HOUR)))
        });
        rows.collect()
    }
}

#[test]
fn gpu_hours_follow_the_fence_and_count_no_gpu_twice() {
    let mut story = Story::new();
    story.hear(1, &without(&[2]));
    story.fence(1, Some(FenceKind::Fault), false);
    story.fence(3, Some(FenceKind::Fault), true);
    story.hear(4, &without(&[2, 3]));
    story.hear(6, &healthy());
    story.fence(7, Some(FenceKind::Change), true);
    story.fence(8, None, false);
    // One GPU for two hours, and then all four for five.
    assert_eq!(story.summary(), [("GPU-n1-2", 1, Some(8), 2.0 + 4.0 + 12.0), ("GPU-n1-3", 4, Some(8), 4.0)]);
    assert_eq!(story.told, [Subject::Fault, Subject::Fence, Subject::Fault, Subject::BackInService]);
}

#[test]
fn a_new_card_does_not_inherit_the_fault_of_the_old_one_and_answers_for_its_own() {
    let mut story = Story::new();
    story.hear(1, &without(&[0]));
    let mut bad = with_card("GPU-bad");
    bad.hardware.gpus[0].defects.push(Defect::RowRemappingFailed);
    bad.findings.push(Finding::new(Severity::Fault, "gpu-remapping-failed", "worn").about(bad.hardware.gpus[0].pci));
    story.hear(2, &bad);
    story.hear(4, &with_card("GPU-good"));
    assert_eq!(story.summary(), [("GPU-n1-0", 1, Some(2), 1.0), ("GPU-bad", 2, Some(4), 2.0)]);
    assert_eq!(story.outages[1].findings().collect::<Vec<_>>(), [&Text::from("gpu-remapping-failed")]);
}

#[test]
fn a_fault_that_returns_behind_the_fence_is_another_failure() {
    let mut story = Story::new();
    for hour in [1, 3] {
        story.hear(hour, &without(&[0]));
        story.fence(hour, Some(FenceKind::Fault), true);
        story.hear(hour + 1, &healthy());
    }
    story.fence(5, Some(FenceKind::Flapping), true);
    assert_eq!(story.summary(), [("GPU-n1-0", 1, Some(3), 8.0), ("GPU-n1-0", 3, None, 97.0 * 4.0)]);
    assert_eq!(story.told, [Subject::Fault, Subject::Fence, Subject::Fault, Subject::Fence]);
    let (card, name) = (story.outages[0].card.as_ref().unwrap(), &story.node.watch.name);
    let named = Failures::new(&story.outages).repeated([(card, name), (card, name)].into_iter());
    assert_eq!(named, ["GPU-n1-0 (NVIDIA A100) keeps failing: 2 times in n1, last at 1970-01-01T03:00:00Z"]);
}

#[test]
fn nobody_is_told_of_what_a_person_has_ordered() {
    let mut story = Story::new();
    story.fence(1, Some(FenceKind::BurnIn), true);
    story.fence(2, Some(FenceKind::Change), true);
    story.fence(3, None, false);
    story.node.hold(Hold { until: None });
    story.hear(4, &without(&[1]));
    assert_eq!((&story.told[..], story.outages[2].failed_card()), (&[][..], None));

    // What is still wrong after the hold is news.
    story.node.release();
    story.follow(5);
    story.node.retire();
    story.follow(6);
    assert_eq!(story.told, [Subject::Fault]);
    assert_eq!(story.summary(), [("", 1, Some(2), 4.0), ("", 2, Some(3), 4.0), ("GPU-n1-1", 4, Some(6), 2.0)]);
}

#[test]
fn a_time_is_taken_as_people_type_it() {
    let day = Since::At(Time(86_400));
    for text in ["1970-01-02", "1970-01-02T00:00", "1970-01-02 00:00:00", " 1970-01-02t00:00:00z"] {
        assert_eq!(text.parse::<Since>().unwrap(), day, "{text}");
    }
    assert_eq!("1day".parse::<Since>().unwrap(), Since::Ago(std::time::Duration::from_secs(86_400)));
    for text in ["", "yesterday", "1970-13-01", "1970-01-02T00:00:00+02:00"] {
        assert!(text.parse::<Since>().unwrap_err().to_string().contains("such as 30d"), "{text}");
    }
}
