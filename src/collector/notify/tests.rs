use serde_json::Value;

use super::*;

fn item(subject: Subject, node: &str, message: &str) -> Item {
    let notice = Notice::new(subject, Time(0), Some(&node.parse().unwrap()), message);
    Item::new(Notice { next_step: Some("Run `hwmuster apply HOSTLIST`".into()), ..notice }, &[])
}

fn messages(items: &[Item]) -> Vec<Value> {
    compose(items, Time(0), || 7).unwrap().iter().map(|body| serde_json::from_str(body).unwrap()).collect()
}

#[test]
fn like_nodes_fold_in_the_text_and_keep_their_own_events() {
    let mut items: Vec<_> = (1..=3).map(|n| item(Subject::Fault, &format!("n{n}"), "the driver is broken")).collect();
    items.push(item(Subject::Brake, "n3", "is open"));
    let [message] = &messages(&items)[..] else { panic!("not one message") };
    assert_eq!((&message["event"], &message["nodes"]), (&"brake".into(), &"n[1-3]".into()));
    assert_eq!(message["events"][1]["next_step"], "Run `hwmuster apply n2`");
    assert_eq!(
        message["text"],
        "hwmuster: BRAKE leaves `n3` open; fault on `n[1-3]`\n```\nn3: is open.\n  Run \"hwmuster apply n3\".\n\
         n[1-3]: the driver is broken.\n  Run \"hwmuster apply 'n[1-3]'\".\n```"
    );
}

#[test]
fn a_nodes_last_line_is_how_it_stands() {
    let (fault, back) = (|node| item(Subject::Fault, node, "fails"), item(Subject::BackInService, "n2", "is back"));
    let text = messages(&[fault("n1"), back, fault("n2")])[0]["text"].as_str().unwrap().to_owned();
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with([' ', '`'])).collect();
    assert_eq!(lines, ["hwmuster: fault on `n[1-2]`", "n1: fails.", "n2: is back.", "n2: fails."]);
}

#[test]
fn a_nodes_words_cannot_leave_the_code_block_or_call_anybody() {
    let hostile = "``` <!channel> @all <https://a.example|b>";
    let message = &messages(&[item(Subject::Fault, "n1", hostile)])[0];
    let text = message["text"].as_str().unwrap();
    assert!(text.matches("```").count() == 2 && !text.contains(['<', '>', '@']), "{text}");
    assert_eq!(message["events"][0]["message"], hostile);
}

#[test]
fn a_whole_cluster_fits_the_receivers_limits_and_loses_no_event() {
    let fault = |n| item(Subject::Fault, &format!("n{}", 2 * n), &format!("{n} {}", "ü".repeat(600)));
    let messages = messages(&(0..2000).map(fault).collect::<Vec<_>>());
    assert_eq!(messages.iter().map(|it| it["events"].as_array().unwrap().len()).sum::<usize>(), 2000);
    for message in messages {
        let text = message["text"].as_str().unwrap();
        assert!(text.len() < 4000 && text.ends_with("has them all.\n```"), "{text}");
        assert!(message.to_string().len() < 1 << 20);
    }
}

#[test]
fn no_error_repeats_a_webhook() {
    for address in ["chat.example/hooks/secret", "ftp://chat.example/secret", "https://chat example/secret"] {
        let error = toml::from_str::<Settings>(&format!("webhook = '{address}'")).unwrap_err();
        assert!(error.message().contains("https://HOST/PATH") && !error.message().contains("secret"), "{error}");
    }
    let settings: Settings = toml::from_str("webhook = ' HTTPS://chat.example/secret '").unwrap();
    assert!(!format!("{settings:?}").contains("secret"));
}
