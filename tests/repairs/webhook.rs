//! A webhook on loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU16, Ordering::SeqCst},
    },
    thread,
};

use serde_json::Value;

pub const SECRET: &str = "xyzzy";
/// In place of a status.
pub const HANGS: u16 = 0;

pub struct Webhook {
    pub url: String,
    status: Arc<AtomicU16>,
    /// Each with the status that it got.
    requests: Arc<Mutex<Vec<(u16, Value)>>>,
}

impl Webhook {
    pub fn start(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/hooks/{SECRET}", listener.local_addr().unwrap());
        let webhook = Self { url, status: Arc::new(status.into()), requests: Arc::default() };
        let (status, requests) = (webhook.status.clone(), webhook.requests.clone());
        thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let (Some(body), status) = (body(&stream), status.load(SeqCst)) else { continue };
                requests.lock().unwrap().push((status, body));
                if status != HANGS {
                    // Some receivers repeat the address.
                    write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: 5\r\n\r\n{SECRET}").ok();
                }
                unanswered.push(stream);
            }
        });
        webhook
    }

    pub fn answer(&self, status: u16) {
        self.status.store(status, SeqCst);
    }

    pub fn answered(&self, status: u16) -> Vec<Value> {
        self.requests.lock().unwrap().iter().filter(|it| it.0 == status).map(|it| it.1.clone()).collect()
    }
}

/// `None` for a connection without a request.
fn body(stream: &TcpStream) -> Option<Value> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    assert_eq!(head.first()?, &format!("POST /hooks/{SECRET} HTTP/1.1"));
    assert!(head.contains(&"content-type: application/json".into()));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "))?.parse().ok()?;
    serde_json::from_reader(reader.take(length)).ok()
}
