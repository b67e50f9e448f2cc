//! One node, both lanes' decisions, and a scheduler whose definition of the node is written by hand.

use super::*;
use crate::{
    hardware::{Hardware, Hostlist, Minor, Report, sample},
    scheduler::{Change, FenceKind, Intent, Kind},
};

/// How a backend tells of a wrong device number.
#[derive(Clone, Copy, Debug)]
pub enum Telling {
    Problem,
    Change,
}

pub struct Site {
    pub config: Config,
    pub node: Node,
    pub records: (Ledger, Fencing),
    /// The minor that the definition gives each GPU.
    pub minors: Vec<u16>,
    pub telling: Telling,
    /// What the scheduler shows besides.
    pub shown: NodePlan,
    /// Whether the last pass would have written the node.
    pub writes: bool,
    heard: u32,
}

/// Of a node with three GPUs, which have these minors.
pub fn report(minors: [u16; 3]) -> Report {
    let mut report = sample::report("n1", 2, &[1, 1, 1]);
    report.hardware.gpus.iter_mut().zip(minors).for_each(|(gpu, minor)| gpu.minor = Some(Minor(minor)));
    report
}

impl Site {
    /// `settings` follow `[collector]`. No lane has run yet.
    pub fn new(settings: &str, first: Report, minors: &[u16]) -> Self {
        let config = configuration(settings);
        let (node, _) = Node::first(first, Some("first".into()), Time(0), &config.safety);
        let (shown, records) = (NodePlan { presence: Presence::Described, ..NodePlan::default() }, Default::default());
        Self { config, node, records, minors: minors.into(), telling: Telling::Problem, shown, writes: false, heard: 1 }
    }

    pub fn hear(&mut self, report: Report) {
        self.node.hear(Some(report), None, (Time(0), Time(0)), &self.config.safety);
        self.heard += 1;
    }

    pub fn boot(&mut self, id: &str) {
        let before = self.node.watch.clone();
        self.node.hear(None, Some(id.into()), (Time(0), Time(0)), &self.config.safety);
        if self.node.watch.has_rebooted_since(&before) {
            burn_in::follow_reboot(&mut self.node.watch, &self.config, false);
        }
        self.heard += 1;
    }

    /// Runs both lanes until they are at rest, and gives the fence that the node then has.
    pub fn settle(&mut self) -> Option<FenceKind> {
        (0..3).for_each(|_| self.pass(None));
        self.shown.fence
    }

    pub fn pass(&mut self, consent: Option<Option<&Hostlist>>) {
        self.fence_round();
        self.definition_pass(consent);
    }

    pub fn definition_pass(&mut self, consent: Option<Option<&Hostlist>>) {
        let (scheduler, context) = (self.reading(), definitions::Context { consent, ..Default::default() });
        let mut nodes = vec![self.state()];
        definitions::readmit(&mut nodes, &self.config, &context);
        let mut survey = Survey::new(nodes, Some(&scheduler), &self.config, Time(0));
        let decision = definitions::decide(&mut survey, Some((&scheduler, Kind::Oar)), &self.config, &context);
        let case = survey.cases.remove(0);
        if case.has_caught_up() {
            self.node.earlier.clear();
        }
        (self.node.watch, self.records.0, self.writes) = (case.node.watch, case.node.ledger, decision.writes == [0]);
    }

    fn fence_round(&mut self) {
        if !self.state().is_watched() {
            return;
        }
        let scheduler = self.reading();
        let mut survey = Survey::new(vec![self.state()], Some(&scheduler), &self.config, Time(0));
        let heard = [(self.node.watch.name.clone(), self.heard)].into();
        let context = fences::Context { heard, ..Default::default() };
        let orders = fences::decide(&mut survey, &scheduler, Kind::Oar, &self.config, &context);
        let case = survey.cases.remove(0);
        self.records.1 = case.node.fencing;
        if !orders.is_empty() {
            let fence = case.goal.fence();
            (self.shown.fence, self.shown.closed) =
                (fence.map(|it| it.kind), fence.is_some_and(|it| it.gpus.is_empty()));
        }
    }

    pub fn state(&self) -> NodeState {
        NodeState { ledger: self.records.0.clone(), fencing: self.records.1.clone(), ..stored(&self.node) }
    }

    pub fn status(&self) -> Status {
        Status::of(&self.node.watch, &self.records.0, &self.records.1, Time(0))
    }

    #[track_caller]
    pub fn assert_says(&self, text: &str) {
        assert!(self.status().to_string().contains(text), "{}", self.status());
    }

    pub fn passes_gate(&self) -> bool {
        Status::is_settled(&self.node.watch, &self.records.0, &self.records.1)
    }

    fn reading(&self) -> impl Scheduler + use<> {
        let (shown, minors, telling) = (self.shown.clone(), self.minors.clone(), self.telling);
        Showing(move |node: &DesiredNode| match (node.intent, shown.presence) {
            (Intent::Keep, _) | (Intent::Retire, Presence::New) => shown.clone(),
            (Intent::Retire, _) => NodePlan { refusal: Some("it is the site's".into()), ..shown.clone() },
            (Intent::Define, Presence::New) => NodePlan { changes: vec![Change::Add("n1".into())], ..shown.clone() },
            (Intent::Define, _) => compare(&node.hardware, &minors, telling, shown.clone()),
        })
    }
}

fn compare(hardware: &Hardware, minors: &[u16], telling: Telling, mut plan: NodePlan) -> NodePlan {
    for (place, &written) in minors.iter().enumerate() {
        let real = hardware.gpus.get(place).and_then(|gpu| gpu.minor).map(|minor| minor.0);
        let (key, old, new) = (format!("gpu{place}"), Some(written.to_string()), real.map(|it| it.to_string()));
        match telling {
            _ if old == new => {}
            Telling::Problem => plan.problems.push(format!("{key} is {real:?}, not {written}")),
            Telling::Change => plan.changes.push(Change::Value { key, old, new }),
        }
    }
    plan.needs_idle |= !plan.changes.is_empty();
    NodePlan { surplus_gpus: minors.len() > hardware.gpus.len(), ..plan }
}
