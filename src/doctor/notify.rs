//! The checks of `[notify]` and of the site's command lines.

use std::{net::TcpStream, time::Duration};

use anyhow::{Result, anyhow};

use super::{Checks, Verdict};
use crate::{
    collector::{
        config::Config,
        notify::{Channel, Item, Notice, Subject, compose},
        now, shell,
        store::Store,
    },
    hardware::counted,
};

const TOPIC: &str = "notify";

/// Only with `sends_test` does a channel get anything.
pub fn examine(checks: &mut Checks, config: &Config, sends_test: bool) {
    for (what, line) in shell::lines(config) {
        let checked = shell::check(line, config).map_err(|error| error.context(what));
        if checks.need("commands", checked, "Mend the line. It runs in the configuration's folder").is_some() {
            checks.fine("commands", format!("{what} can be started"));
        }
    }
    if config.notify.channels().next().is_none() {
        let verdict = if sends_test { Verdict::Problem } else { Verdict::Note };
        return checks.say(verdict, TOPIC, "nobody is told of a fault; [notify] takes a command or a webhook");
    }
    for channel in config.notify.channels() {
        let remedy = format!("Mend the {channel}, and try it with `hwmuster doctor --notify`");
        if let Ok(Some(backlog)) = Store::open(config).and_then(|store| store.backlog(channel))
            && let Some(failure) = backlog.failure
        {
            let count = counted(backlog.count as usize, "message");
            checks.problem(
                TOPIC,
                format!("the {channel} has not taken {count} since {}: {failure}", backlog.since),
                &remedy,
            );
        }
        if sends_test {
            let sent = send_test(channel, config).map_err(|error| error.context(format!("the {channel} fails")));
            let sent = checks.need(TOPIC, sent, &format!("Mend the {channel}"));
            sent.into_iter().for_each(|()| checks.fine(TOPIC, format!("the {channel} has taken a test message")));
        } else if channel == Channel::Webhook {
            reach(checks, config, &remedy);
        }
    }
}

fn send_test(channel: Channel, config: &Config) -> Result<()> {
    let notice = Notice::new(Subject::Test, now(), None, "this is a test, and nothing is wrong");
    let messages = compose(&[Item::new(notice, &[])], now(), || fastrand::u128(..))?;
    messages.iter().try_for_each(|body| channel.deliver(body, config).map_err(|failure| anyhow!("{failure}")))
}

fn reach(checks: &mut Checks, config: &Config, remedy: &str) {
    let Some(webhook) = &config.notify.webhook else { return };
    let connect = |address| TcpStream::connect_timeout(&address, Duration::from_secs(5));
    let addresses = webhook.reveal().socket_addrs(|| None);
    let attempts = addresses.map(|all| all.into_iter().map(connect).reduce(Result::or));
    match attempts.transpose().map(Result::flatten) {
        Some(Err(error)) => {
            let text = format!("the webhook takes no direct connection: {error}");
            checks.problem(TOPIC, webhook.hide_in(&text), &format!("Behind a proxy that is as it should be. {remedy}"));
        }
        _ => checks.fine(TOPIC, "the webhook takes connections; `hwmuster doctor --notify` sends a test"),
    }
}
