//! What `qstat`, `qrstat` and `qhost` say about queue instances, their jobs, reservations and hosts.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use itertools::Itertools;
use roxmltree::{Document, Node};

use super::{client::Client, complex::Values};

/// A reservation that starts within this time makes its hosts busy.
const IMMINENT: Duration = Duration::from_secs(3600);
const JOBS_NAMED: usize = 10;

/// One queue on one host.
#[derive(Clone, Debug, Default)]
pub struct Instance {
    pub queue: String,
    pub slots: u32,
    /// By `qmod -d`. A calendar's `D` ends by itself, and does not count.
    pub disabled: bool,
    /// In its error state, which `qmod -cq` ends.
    pub failed: bool,
    pub jobs: Vec<Job>,
}

/// A running or suspended job, as far as it is in one queue instance.
#[derive(Clone, Debug, Default)]
pub struct Job {
    pub number: u64,
    /// Of an array job.
    pub task: Option<u64>,
    pub owner: String,
    pub slots: u32,
    /// Its hard requests, with the defaults of consumables. Filled only where they were asked for.
    pub requests: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct Reservation {
    pub id: String,
    pub imminent: bool,
}

/// What goes on on one host.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub instances: Vec<Instance>,
    pub reservations: Vec<Reservation>,
}

impl Activity {
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.instances.iter().flat_map(|instance| &instance.jobs)
    }

    pub fn busy(&self) -> Option<String> {
        let jobs = self.jobs().map(|job| job.number).sorted().dedup().collect_vec();
        let named = jobs.iter().take(JOBS_NAMED).join(", ");
        let jobs = match jobs.len() {
            0 => None,
            1 => Some(format!("job {named}")),
            2..=JOBS_NAMED => Some(format!("jobs {named}")),
            count => Some(format!("jobs {named} and {} more", count - JOBS_NAMED)),
        };
        let imminent = self.reservations.iter().filter(|reservation| reservation.imminent);
        let all = jobs.into_iter().chain(imminent.map(|reservation| format!("reservation {}", reservation.id)));
        Some(all.collect_vec().join(", ")).filter(|text| !text.is_empty())
    }
}

/// By host, of all or, with their jobs' requests, of `only` these. A host that is in no queue has no entry.
pub fn read_activity(client: &Client, only: Option<&[String]>) -> Result<HashMap<String, Activity>> {
    let mut hosts = HashMap::<_, Activity>::new();
    let instances = match only {
        None => read_instances(client, &[])?,
        Some([]) => return Ok(hosts),
        Some(_) => read_requests(client, only)?,
    };
    for (host, instance) in instances {
        hosts.entry(host).or_default().instances.push(instance);
    }
    let summary = xml(client, "qrstat", ["-u", "*"])?;
    let ids = parse(&summary)?.descendants().filter_map(|node| field(node, "id")).join(",");
    if !ids.is_empty() {
        for (host, reservation) in parse_reservations(&xml(client, "qrstat", ["-ar", &ids])?, SystemTime::now())? {
            hosts.entry(host).or_default().reservations.push(reservation);
        }
    }
    Ok(hosts)
}

/// The queue instances of all hosts or of `only` these, with their jobs' requests.
pub fn read_requests(client: &Client, only: Option<&[String]>) -> Result<Vec<(String, Instance)>> {
    match only {
        None => read_instances(client, &["-r"]),
        Some([]) => Ok(Vec::new()),
        Some(names) => read_instances(client, &["-r", "-q", &names.iter().map(|name| format!("*@{name}")).join(",")]),
    }
}

/// Queue instances with their hosts.
pub fn read_instances(client: &Client, options: &[&str]) -> Result<Vec<(String, Instance)>> {
    let list = xml(client, "qstat", ["-f", "-u", "*", "-s", "rs"].iter().chain(options).copied())?;
    let document = parse(&list)?;
    let lists = document.descendants().filter(|node| node.has_tag_name("Queue-List"));
    lists.map(|node| instance(node).context("qstat listed a queue or job without its name")).collect()
}

/// A host's name in the cell, and its values. Unlike `qconf -se` this works on a submit host, but of a consumable it
/// gives what is free.
pub fn read_host(client: &Client, name: &str) -> Result<(String, Values)> {
    let list = xml(client, "qhost", ["-F", "-h", name])?;
    let document = parse(&list)?;
    let host =
        document.descendants().find(|node| node.has_tag_name("host") && node.attribute("name") != Some("global"));
    let host = host.with_context(|| format!("qhost does not list {name}"))?;
    let values = host.children().filter(|node| node.has_tag_name("resourcevalue")).filter_map(named_text);
    Ok((host.attribute("name").unwrap_or(name).to_owned(), values.collect()))
}

fn named_text(node: Node) -> Option<(String, String)> {
    Some((node.attribute("name")?.into(), node.text()?.into()))
}

fn instance(node: Node) -> Option<(String, Instance)> {
    let (queue, host) = field(node, "name")?.split_once('@')?;
    let instance = Instance {
        queue: queue.to_owned(),
        slots: field(node, "slots_total").and_then(|slots| slots.parse().ok()).unwrap_or(0),
        disabled: field(node, "state").is_some_and(|state| state.contains('d')),
        failed: field(node, "state").is_some_and(|state| state.contains('E')),
        jobs: node.children().filter(|node| node.has_tag_name("job_list")).map(job).collect::<Option<_>>()?,
    };
    Some((host.to_owned(), instance))
}

pub fn job(node: Node) -> Option<Job> {
    let requests = |tag| node.children().filter(move |node| node.has_tag_name(tag));
    let requests = requests("def_hard_request").chain(requests("hard_request"));
    Some(Job {
        number: field(node, "JB_job_number")?.parse().ok()?,
        task: field(node, "tasks").and_then(|task| task.parse().ok()),
        owner: field(node, "JB_owner").unwrap_or_default().to_owned(),
        slots: field(node, "slots").and_then(|slots| slots.parse().ok()).unwrap_or(1),
        requests: requests.filter_map(named_text).collect(),
    })
}

pub fn parse_reservations(xml: &str, now: SystemTime) -> Result<Vec<(String, Reservation)>> {
    let mut found = Vec::new();
    for node in parse(xml)?.descendants().filter(|node| node.has_tag_name("ar_summary")) {
        let start = field(node, "start_time").and_then(|time| humantime::parse_rfc3339_weak(time).ok());
        let id = field(node, "id").unwrap_or_default().to_owned();
        let reservation = Reservation { id, imminent: start.is_none_or(|start| start < now + IMMINENT) };
        // An attribute, or in newer versions of Open Cluster Scheduler an element.
        let queues = node.descendants().filter_map(|it| it.attribute("queue_instance").or(field(it, "queue_instance")));
        let hosts = queues.filter_map(|queue| Some(queue.split_once('@')?.1));
        found.extend(hosts.unique().map(|host| (host.to_owned(), reservation.clone())));
    }
    Ok(found)
}

/// Grid Engine copies into its XML whatever a user put in a request, and one job must not make the list unreadable.
pub fn xml<'a>(client: &Client, program: &str, options: impl IntoIterator<Item = &'a str>) -> Result<String> {
    let arguments = options.into_iter().chain(["-xml"]).collect_vec();
    let finished = client.run(program, &arguments)?;
    // Where `-q` selects no queue instance, qstat fails and may not say a word.
    let is_empty = finished.stderr.trim().is_empty() || finished.stderr.contains("no queues remaining");
    if arguments.contains(&"-q") && finished.status.code() == Some(1) && is_empty {
        return Ok("<none/>".into());
    }
    let mut text = finished.success()?;
    text.retain(|c| c == '\n' || c == ' ' || c.is_ascii_graphic());
    Ok(text)
}

pub fn parse(xml: &str) -> Result<Document<'_>> {
    Document::parse(xml).context("Grid Engine's answer is not well-formed XML")
}

fn field<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.children().find(|child| child.has_tag_name(name))?.text()
}
