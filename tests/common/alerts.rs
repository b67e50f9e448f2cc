//! What a site's `[notify]` command has been given.

use serde_json::Value;

use super::{host::Host, wait_until};

pub const NOTIFY: &str = "[notify]\nwait = '2s'\ncommand = 'cat >>../alerts'";

pub fn messages(host: &Host) -> Vec<Value> {
    let text = host.read("alerts");
    text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(|it| serde_json::from_str(it).unwrap()).collect()
}

pub fn events(host: &Host, node: &str) -> Vec<Value> {
    let all = messages(host).into_iter().flat_map(|message| message["events"].as_array().unwrap().clone());
    all.filter(|event| event["node"] == node).collect()
}

/// Gives the first such event.
#[track_caller]
pub fn wait_for(host: &Host, event: &str, node: &str) -> Value {
    let find = || events(host, node).into_iter().find(|it| it["event"] == event);
    wait_until(&format!("somebody is told of {event} on {node}"), || find().is_some());
    find().unwrap()
}
