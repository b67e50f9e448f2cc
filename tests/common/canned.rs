//! Stands at a site's address with its certificate, and gives answers that our own collector never would.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::Arc,
    thread::JoinHandle,
};

use itertools::Itertools;
use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::site::Site;

/// Gives each answer to one request. The thread ends with the routes that were asked for.
pub fn answer(site: &Site, answers: Vec<String>) -> JoinHandle<Vec<String>> {
    let pem = site.host.file("site/trust/server.pem");
    let (chain, key) =
        (vec![CertificateDer::from_pem_file(&pem).unwrap()], PrivateKeyDer::from_pem_file(&pem).unwrap());
    let tls = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = Arc::new(tls.with_single_cert(chain, key).unwrap());
    let listener = TcpListener::bind(&site.address).unwrap();
    let serve = move |answer: String| {
        let connection = ServerConnection::new(tls.clone()).unwrap();
        let mut stream = BufReader::new(StreamOwned::new(connection, listener.accept().unwrap().0));
        let mut line = String::new();
        stream.read_line(&mut line).unwrap();
        stream.get_mut().write_all(answer.as_bytes()).unwrap();
        stream.read_to_end(&mut Vec::new()).ok();
        line.split(' ').nth(1).unwrap().to_owned()
    };
    std::thread::spawn(move || answers.into_iter().map(serve).collect_vec())
}
