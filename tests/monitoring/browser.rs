//! Headless Chromium, driven over its DevTools pipe. It can reach nothing but loopback.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::common::site::Site;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --hide-scrollbars \
    --disable-lcd-text --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.*' --user-data-dir=chromium \
    --remote-debugging-pipe";

pub struct Browser {
    child: Child,
    messages: BufReader<ChildStdout>,
    session: Value,
    last_id: u64,
    loaded: bool,
    token: String,
    pub origin: String,
    /// Every address that a page has asked for.
    pub requests: Vec<String>,
    /// What the browser has complained of, such as a breach of the page's policy.
    pub complaints: Vec<String>,
    /// How often it has asked for a password.
    pub prompts: usize,
}

impl Browser {
    /// It trusts the collector's key, and answers a prompt with a read token.
    pub fn start(site: &Site) -> Self {
        let key = site.host.ok("openssl x509 -in site/trust/server.pem -pubkey -noout | \
             openssl pkey -pubin -outform der | openssl dgst -sha256 -binary | base64");
        let sandbox = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
        let trust = format!("--ignore-certificate-errors-spki-list={}", key.trim());
        let script = format!("exec timeout 900 chromium {FLAGS} {sandbox} {trust} 3<&0 4>&1 </dev/null &>chromium.log");
        let mut child = site.host.command(&script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut browser = Self {
            messages: BufReader::new(child.stdout.take().unwrap()),
            child,
            session: Value::Null,
            last_id: 0,
            loaded: false,
            token: site.read_token(),
            origin: format!("https://{}", site.address),
            requests: Vec::new(),
            complaints: Vec::new(),
            prompts: 0,
        };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        let attach = json!({ "targetId": target, "flatten": true });
        browser.session = browser.call("Target.attachToTarget", attach)["sessionId"].take();
        browser.call("Page.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser.call("Fetch.enable", json!({ "handleAuthRequests": true }));
        browser.resize(1180);
        browser
    }

    fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let mut message = json!({ "id": self.last_id, "method": method, "params": params });
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        self.child.stdin.as_mut().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        self.last_id
    }

    /// The next message, which is dealt with if it is an event.
    fn receive(&mut self) -> Value {
        let mut bytes = Vec::new();
        self.messages.read_until(0, &mut bytes).unwrap();
        assert!(bytes.pop().is_some(), "Chromium has ended");
        let message: Value = serde_json::from_slice(&bytes).unwrap();
        let params = &message["params"];
        match message["method"].as_str().unwrap_or_default() {
            "Page.frameNavigated" => self.loaded = false,
            "Page.loadEventFired" => self.loaded = true,
            "Log.entryAdded" => self.complaints.push(params["entry"].to_string()),
            "Fetch.requestPaused" => {
                self.requests.push(params["request"]["url"].as_str().unwrap().to_owned());
                self.send("Fetch.continueRequest", json!({ "requestId": params["requestId"] }));
            }
            "Fetch.authRequired" => {
                self.prompts += 1;
                assert!(self.prompts < 5, "the token is not taken");
                let typed = json!({ "response": "ProvideCredentials", "username": "me", "password": self.token });
                let answer = json!({ "requestId": params["requestId"], "authChallengeResponse": typed });
                self.send("Fetch.continueWithAuth", answer);
            }
            _ => {}
        }
        message
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        let mut answer = std::iter::repeat_with(|| self.receive()).find(|message| message["id"] == id).unwrap();
        assert!(answer["error"].is_null() && answer["result"]["exceptionDetails"].is_null(), "{method}: {answer}");
        answer["result"].take()
    }

    /// The value of an expression. The page's policy does not bind DevTools.
    pub fn value(&mut self, expression: &str) -> Value {
        let params = json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    /// The text of each element that the selector finds, with its white space as single blanks.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({selector:?})]");
        serde_json::from_value(self.value(&format!("{all}.map(it => it.textContent.trim().replace(/\\s+/g, ' '))")))
            .unwrap()
    }

    /// Gives an order that leads to another page, and waits for that.
    fn leave(&mut self, method: &str, params: Value) {
        self.send(method, params);
        while self.receive()["method"] != "Page.frameNavigated" {}
        while !self.loaded {
            self.receive();
        }
    }

    pub fn go(&mut self, url: &str) {
        self.leave("Page.navigate", json!({ "url": url }));
    }

    pub fn open(&mut self, route: &str) {
        self.go(&format!("{}{route}", self.origin));
    }

    pub fn click(&mut self, text: &str) {
        let link = format!("[...document.links].find(link => link.textContent.trim() == {text:?})");
        assert_eq!(self.value(&format!("!!{link}")), true, "no link is called {text}");
        self.leave("Runtime.evaluate", json!({ "expression": format!("{link}.click()") }));
    }

    pub fn search(&mut self, text: &str) {
        let typing = format!("document.forms[0].q.value = {}; document.querySelector('button').click()", json!(text));
        self.leave("Runtime.evaluate", json!({ "expression": typing }));
    }

    pub fn resize(&mut self, width: u32) {
        let screen = json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", screen);
    }

    pub fn scrolls_sideways(&mut self) -> bool {
        self.value("document.documentElement.scrollWidth > innerWidth") == true
    }

    /// A PNG of the page from its top to just below this element.
    pub fn screenshot(&mut self, down_to: &str) -> Vec<u8> {
        let bottom = format!("document.querySelector({down_to:?}).getBoundingClientRect().bottom + scrollY");
        let clip =
            self.value(&format!("({{ x: 0, y: 0, width: innerWidth, height: Math.ceil({bottom}) + 16, scale: 1 }})"));
        let shot = self.call("Page.captureScreenshot", json!({ "clip": clip, "captureBeyondViewport": true }));
        BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends when its pipe is closed, but not while it waits for us to read.
        self.child.stdin = None;
        std::io::copy(&mut self.messages, &mut std::io::sink()).ok();
        self.child.wait().unwrap();
    }
}
