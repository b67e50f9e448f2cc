//! Looks at a real OAR and submits jobs to it, with OAR's own commands.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::common::{
    cpus,
    host::{Host, Run},
    site::Site,
    wait_until,
};

pub struct Oar {
    pub host: Host,
}

/// A row of `resources`, as `oarnodes` prints it.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource(pub Value);

impl Resource {
    /// Empty for NULL.
    pub fn get(&self, property: &str) -> String {
        match &self.0[property] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }
}

/// The values of one property.
pub fn distinct(resources: &[Resource], property: &str) -> BTreeSet<String> {
    resources.iter().map(|resource| resource.get(property)).collect()
}

pub fn cpuset(resources: &[Resource]) -> BTreeSet<u32> {
    resources.iter().flat_map(|resource| cpus(&resource.get("cpuset"))).collect()
}

impl Oar {
    pub fn start(release: &str) -> Self {
        Self::with(release, &[])
    }

    /// `variables` are those of `labs/oar/start.sh`.
    pub fn with(release: &str, variables: &[(&str, &str)]) -> Self {
        Self { host: Host::lab("oar", release, variables) }
    }

    /// A running collector in write mode.
    pub fn site(&self) -> Site<'_> {
        Site::init(&self.host, "--scheduler oar --mode write").started()
    }

    pub fn sql(&self, statement: &str) -> String {
        self.host.write("statement.sql", statement);
        self.host.ok("/labs/oar/sql.sh <statement.sql").trim().to_owned()
    }

    /// In order of id.
    pub fn resources(&self, condition: &str) -> Vec<Resource> {
        let found = self.host.run(&format!("oarnodes -J --sql {}", shlex::try_quote(condition).unwrap())).json();
        let mut found: Vec<_> = found.as_object().unwrap().values().cloned().map(Resource).collect();
        found.sort_by_key(|resource| resource.get("resource_id").parse::<u32>().unwrap());
        found
    }

    pub fn of_host(&self, name: &str) -> Vec<Resource> {
        self.resources(&format!("network_address = '{name}'"))
    }

    /// All that a write could change.
    pub fn fingerprint(&self) -> String {
        self.sql("SELECT * FROM resources ORDER BY resource_id; SELECT count(*) FROM resource_logs; SELECT id FROM admission_rules")
    }

    /// Asks for a job that holds its resources and runs nothing, so it needs no node.
    pub fn oarsub(&self, options: &str) -> Run {
        self.host.run_as_user(&format!("oarsub -t noop {options} x"))
    }

    pub fn submit(&self, options: &str) -> u32 {
        job_id(&self.oarsub(options).exits(0))
    }

    pub fn state(&self, job: u32) -> String {
        self.sql(&format!("SELECT state FROM jobs WHERE job_id = {job}"))
    }

    #[track_caller]
    pub fn wait_for(&self, job: u32, state: &str) {
        wait_until(&format!("job {job} is {state}"), || self.state(job) == state);
    }

    /// What a job was given, once it runs.
    #[track_caller]
    pub fn granted(&self, job: u32) -> Vec<Resource> {
        self.wait_for(job, "Running");
        self.resources(&format!(
            "resource_id IN (SELECT a.resource_id FROM assigned_resources a, jobs j \
             WHERE j.job_id = {job} AND a.moldable_job_id = j.assigned_moldable_job)"
        ))
    }

    /// Asserts that a job still waits after the scheduler has had a whole round with it.
    #[track_caller]
    pub fn assert_waits(&self, job: u32) {
        // A round leaves its message before it starts the job, so only the next one shows that it has ended.
        let considered =
            format!("SELECT count(*) FROM jobs WHERE job_id = {job} AND (message <> '' OR state <> 'Waiting')");
        wait_until("the scheduler has looked at the job", || self.sql(&considered) == "1");
        self.sql(&format!("UPDATE jobs SET message = '' WHERE job_id = {job}"));
        self.host.ok("oarnotify Scheduling");
        wait_until("the scheduler has looked again", || self.sql(&considered) == "1");
        assert_eq!(self.state(job), "Waiting");
    }

    pub fn cancel(&self, job: u32) {
        self.host.ok(&format!("oardel {job}"));
        wait_until("the job has ended", || ["Error", "Terminated"].contains(&self.state(job).as_str()));
    }
}

pub fn job_id(oarsub: &Run) -> u32 {
    oarsub.stdout.lines().find_map(|line| line.strip_prefix("OAR_JOB_ID=")).unwrap().parse().unwrap()
}
