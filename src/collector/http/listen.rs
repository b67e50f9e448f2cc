//! Accepts connections and takes each through TLS and HTTP, with a deadline for every step.

use std::{convert::Infallible, future::poll_fn, sync::Arc, task::Poll, time::Duration};

use anyhow::{Context, Result};
use axum::Router;
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::ServerConfig;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy, sink},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
    task::{JoinSet, yield_now},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    PATIENCE, Shared,
    slots::{Slot, Slots},
};
use crate::protocol::BODY_LIMIT;

/// Connections that wait in the kernel, which may allow fewer: `net.core.somaxconn`.
const BACKLOG: u32 = 8192;
const HEADER_LIMIT: usize = 16 * 1024;
/// With this many connections open, new ones gather for a moment. Handshakes in a row find the caches warm.
const CROWD: usize = 8;
const GATHERING: Duration = Duration::from_millis(100);
const LINGER: Duration = Duration::from_secs(2);

pub fn bind(address: std::net::SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

pub async fn serve(listener: TcpListener, tls: watch::Receiver<Arc<ServerConfig>>, shared: Arc<Shared>) -> Infallible {
    // As a task, it takes turns with the connections.
    JoinSet::from_iter([accept(listener, tls, shared)]).join_all().await[0]
}

async fn accept(listener: TcpListener, tls: watch::Receiver<Arc<ServerConfig>>, shared: Arc<Shared>) -> Infallible {
    let (router, slots) = (super::router(shared.clone()), Slots::new());
    let closing = |peer| {
        shared.log_refusal(&format!("closed a slow connection from {peer}: all {} were in use", slots.capacity));
    };
    loop {
        // Work that has begun goes first. In a storm the rest waits in the kernel, and does not run into its deadlines.
        yield_now().await;
        let waiting = poll_fn(|context| Poll::Ready(listener.poll_accept(context))).await;
        let accepted = match waiting {
            Poll::Ready(accepted) => accepted,
            Poll::Pending if slots.taken() >= CROWD => {
                sleep(GATHERING).await;
                continue;
            }
            Poll::Pending => listener.accept().await,
        };
        let (stream, peer) = match accepted {
            Ok(connection) => connection,
            Err(error) => {
                shared.log_refusal(&format!("cannot accept a connection: {error}"));
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let slot = Arc::new(slots.admit(peer.ip().to_canonical(), closing).await);
        let talk = talk(stream, tls.borrow().clone().into(), router.clone(), slot.clone());
        tokio::spawn(async move {
            tokio::select! { _ = talk => {}, () = slot.evicted() => {} }
        });
    }
}

/// A connection that breaks is the client's to report.
async fn talk(stream: TcpStream, tls: TlsAcceptor, router: Router, slot: Arc<Slot>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut stream = timeout(PATIENCE, tls.accept(stream)).await.ok()?.ok()?;
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(HEADER_LIMIT);
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(slot.clone());
        router.call(request)
    });
    http.serve_connection(TokioIo::new(&mut stream), service).await.ok()?;
    // Closing on an unread body resets the connection, and the client would never learn why it was refused.
    let drain = async {
        stream.shutdown().await.ok();
        copy(&mut stream.get_mut().0.take(4 * BODY_LIMIT as u64), &mut sink()).await.ok()
    };
    timeout(LINGER, drain).await.ok()?.map(drop)
}
