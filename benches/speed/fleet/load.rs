//! Plays a fleet of agents against a collector on loopback. Every request has a new connection and a full handshake.

use std::{
    fs::File,
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use reqwest::Client;
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::move_into_link_name_space,
};
use rustls::{
    ClientConfig, RootCertStore,
    client::Resumption,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{sync::Semaphore, task::JoinSet, time::sleep_until};

use crate::common::{host::Host, site::Site};

/// More than the collector has places for.
const AT_ONCE: usize = 5000;
/// For each request. Together they bound a run, whatever the collector does.
const ATTEMPTS: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(30);
/// What the collector asks for when it is busy.
const PAUSE: Duration = Duration::from_secs(5);

pub struct Load<'a> {
    pub site: &'a Site<'a>,
    pub token: &'a str,
}

pub struct Outcome {
    /// Until the last receipt.
    pub took: Duration,
    /// Requests that were refused or broke off, and were sent again.
    pub repeated: usize,
}

impl Load<'_> {
    /// Posts one body for each node, spread evenly over `period`. Panics unless each gets its receipt.
    pub fn send(&self, route: &str, nodes: usize, period: Duration, body: impl Fn(usize) -> String + Send) -> Outcome {
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
        let (client, url) = (self.client(), format!("https://{}{route}", self.site.address));
        let (token, network) = (self.token, network_of(self.site.host));
        let run = async move {
            let (start, places, mut requests) = (Instant::now(), Arc::new(Semaphore::new(AT_ONCE)), JoinSet::new());
            let mut repeated = 0;
            for number in 0..nodes {
                if !period.is_zero() {
                    sleep_until((start + period.mul_f64(number as f64 / nodes as f64)).into()).await;
                }
                let place = places.clone().acquire_owned().await.unwrap();
                let request = client.post(&url).bearer_auth(token).body(body(number));
                requests.spawn(async move {
                    let _place = place;
                    deliver(request).await
                });
                repeated += std::iter::from_fn(|| requests.try_join_next()).map(Result::unwrap).sum::<usize>();
            }
            repeated += requests.join_all().await.into_iter().sum::<usize>();
            Outcome { took: start.elapsed(), repeated }
        };
        // A thread of its own, since that is what enters a namespace.
        std::thread::scope(|scope| {
            let thread = scope.spawn(|| {
                network.iter().for_each(|network| move_into_link_name_space(network.as_fd(), None).unwrap());
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(run)
            });
            thread.join().unwrap()
        })
    }

    fn client(&self) -> Client {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.site.host.file("site/trust/ca.pem")).unwrap()).unwrap();
        let mut tls = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        tls.resumption = Resumption::disabled();
        let client = Client::builder().tls_backend_preconfigured(tls).no_proxy().pool_max_idle_per_host(0);
        client.timeout(TIMEOUT).build().unwrap()
    }
}

fn network_of(host: &Host) -> Option<File> {
    let Host::Lab { pid, .. } = host else { return None };
    Some(File::open(format!("/proc/{pid}/ns/net")).unwrap())
}

/// Gives the number of attempts that failed.
async fn deliver(request: reqwest::RequestBuilder) -> usize {
    let mut failures = Vec::new();
    while failures.len() < ATTEMPTS {
        let answer = async {
            let response = request.try_clone().unwrap().send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.text().await?))
        };
        match answer.await {
            Ok((status, _)) if status.is_success() => return failures.len(),
            Ok((status, text)) if status.is_client_error() && status != 408 => panic!("{status}: {text}"),
            failure => failures.push(failure),
        }
        tokio::time::sleep(PAUSE).await;
    }
    panic!("no receipt after {ATTEMPTS} attempts: {failures:#?}")
}
