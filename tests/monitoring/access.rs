//! Who may read, and who may report.

use rusqlite::Connection;

use crate::{
    FOUR,
    common::{host::Host, site::Site},
};

const ROUTES: [&str; 8] = ["/", "/attention", "/changes", "/groups", "/warnings", "/nodes", "/nodes/n1", "/metrics"];

pub fn a_read_token_only_reads_and_a_nodes_token_only_reports() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    site.push("n1", FOUR);
    let (reader, credential) = (site.read_token(), host.read("credential"));
    let node = credential.split(' ').nth(2).unwrap();
    for route in ROUTES {
        for (options, status) in [
            (format!("--oauth2-bearer {reader}"), 200),
            (format!("-u anybody:{reader}"), 200),
            (String::new(), 401),
            (format!("--oauth2-bearer {node}"), 401),
            (format!("-u n1:{node}"), 401),
            (format!("-u {reader}:"), 401),
            (format!("-G -d token={reader}"), 401),
            ("-H 'Authorization: Basic ***'".into(), 401),
        ] {
            let (found, answer) = site.curl(&format!("-i {options}"), route);
            assert_eq!(found, status, "{options} {route}: {answer}");
            for header in ["content-security-policy: default-src 'none'", "nosniff", "cache-control: no-store"] {
                assert!(answer.contains(header), "{answer}");
            }
            assert_eq!(answer.contains("www-authenticate: Basic"), status == 401);
        }
    }
    for route in ["/v1/report", "/v1/heartbeat"] {
        let answer = site.post_with(&reader, route, b"{}");
        assert!(answer.0 == 403 && answer.1.contains("can only read"), "{answer:?}");
        assert_eq!(site.curl(&format!("-u n1:{node} -d {{}}"), route).0, 401);
    }
    assert_eq!(site.post_with(&reader, "/nodes/n1", b"{}").0, 405);
    let mistakes = ["/nodes/n2", "/nodes?q=n%5B", "/nodes?state=sad", "/groups?page=-1", "/groups?page=99", "/tokens"];
    assert_eq!(mistakes.map(|route| site.get(route).0), [404, 400, 400, 400, 200, 404]);
}

pub fn a_browser_gets_a_page_with_a_way_on_and_a_script_gets_json() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    site.push("n1", FOUR);
    let token = site.read_token();
    for (password, route, status, text, link) in [
        ("wrong", "/nodes/n1", 401, "the token is unknown", "./../"),
        (&token, "/nodes/", 200, ">n1<", "nodes/n1"),
        (&token, "/nodes/n1/", 200, "Topology", "../nodes"),
        (&token, "/nodes?state=Ok", 200, ">n1<", "nodes/n1"),
        (&token, "/nodes?state=sad", 400, "There are: braked, failed", "./nodes"),
        (&token, "/nodes/n1?page=last", 400, "takes a whole number", "./../nodes"),
        (&token, "/nodes?set=1", 400, "its nodes have changed", "./nodes"),
        (&token, "/nodes/%ff", 404, "has never reported", "../nodes"),
        (&token, "/a/b/c", 404, "no page at", "./../../"),
    ] {
        let (found, page) = site.curl(&format!("-iL -H 'Accept: text/html' -u me:{password}"), route);
        let is_right = page.contains("content-type: text/html") && page.contains(&format!("href=\"{link}\""));
        assert!(found == status && is_right && page.contains(text), "{route}: {page}");
        assert_eq!(page.contains("www-authenticate: Basic"), status == 401);
    }
    assert!(site.curl("-u me:wrong", "/").1.starts_with(r#"{"code":"read-denied""#));
}

pub fn read_tokens_are_listed_and_revoked_at_once_and_never_logged() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    for usage in ["", "--read n1", "n1 --name ann", "--name ann"] {
        site.admin(&format!("token create {usage}")).exits(2);
    }
    let fingerprint = host.ok("openssl x509 -in site/trust/server.pem -outform der | sha256sum | cut -c-64");
    let made = site.admin("token create --read --name grafana").exits(0).says(&format!("https://{}/ ", site.address));
    let made = made.says("site/trust/ca.pem").says(&fingerprint);
    let token = made.stdout.trim();
    let (id, secret) = token.split_once('.').unwrap();
    let read = || site.curl(&format!("-u me:{token}"), "/").0;
    assert_eq!(read(), 200);
    site.admin("token list").says("valid    (read: grafana)");
    assert!(!site.admin("certificate next-ca").exits(0).stdout.contains(id), "it holds no CA, so it holds up none");
    site.admin(&format!("token revoke {id}")).exits(0);
    assert_eq!([read(), site.curl(&format!("-u {token}:x"), "/").0], [401, 401]);
    site.admin("token list").says("revoked  (read: grafana)");
    site.wait_for_log(&format!("the token {id} is revoked"));
    host.run(&format!("grep -rF {secret} .")).exits(1);
}

/// After an upgrade, the packaged service meets a file of format 1 that it may not write to.
pub fn tokens_of_format_1_work_before_and_after_a_command_converts_the_file() {
    const FORMAT_1: &str = "
        CREATE TABLE tokens (
            id TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE, hosts TEXT NOT NULL, created INTEGER NOT NULL,
            revoked INTEGER, trusts TEXT NOT NULL
        ) STRICT;
        ATTACH ?1 AS made;
        INSERT INTO tokens SELECT id, hash, hosts, created, revoked, trusts FROM made.tokens;
        PRAGMA main.user_version = 1;";
    let host = Host::local();
    let mut site = Site::init(&host, "");
    site.admin("token create lost1 --output missing/credential").exits(1);
    let list = |site: &Site| {
        let rows = site.admin("token list").exits(0).stdout;
        // Without the time of the last use.
        rows.lines().map(|row| [&row[..32], &row[54..]].concat()).collect::<Vec<_>>()
    };
    let (before, file) = (list(&site), host.file("site/trust/tokens.db"));
    host.ok("mv site/trust/tokens.db made.db");
    let made = format!("'{}'", host.file("made.db").display());
    Connection::open(&file).unwrap().execute_batch(&FORMAT_1.replace("?1", &made)).unwrap();
    // Root acts as the owner of the files, and is then bound by their modes.
    host.ok("chmod 400 site/trust/tokens.db; [ $EUID != 0 ] || { chmod 755 .; chown -R nobody site; }");
    let version = || Connection::open(&file).unwrap().pragma_query_value(None, "user_version", |row| row.get(0));

    site.start();
    site.push("n1", FOUR);
    assert_eq!(version(), Ok(1));
    host.ok("chmod 600 site/trust/tokens.db");
    assert_eq!((list(&site), version()), (before, Ok(2)));
    assert_eq!(site.get("/nodes/n1").0, 200);
    site.push("n2", FOUR);
}
