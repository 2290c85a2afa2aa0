//! The server's connections. It has a thread of its own, so no client can hold up the capture.

mod access;
mod routes;

use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::collector::{MAX_PROFILE, Shared};
use crate::{Config, Error};
use routes::Routes;

const MAX_CONNECTIONS: usize = 128;
const MAX_REQUEST_BYTES: usize = 8192;
/// For the handshake, and again for the request.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Server {
    listener: TcpListener,
    address: SocketAddr,
    token: Option<String>,
    tls: Option<TlsAcceptor>,
}

impl Server {
    pub(crate) fn bind(config: &Config) -> Result<Self, Error> {
        if !config.listen.ip().to_canonical().is_loopback()
            && (config.token.is_none() || config.tls.is_none())
        {
            return Err(Error::Exposed(config.listen));
        }
        let token = config.token.as_deref().map(access::read_token).transpose()?;
        let tls =
            config.tls.as_ref().map(|(chain, key)| access::acceptor(chain, key)).transpose()?;
        let bound = TcpListener::bind(config.listen)
            .and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|cause| Error::Listen(config.listen, cause))?;
        Ok(Self { listener, address, token, tls })
    }

    pub(crate) fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves until the process ends.
    pub(crate) fn start(self, shared: Arc<Shared>) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        self.listener.set_nonblocking(true)?;
        let listener =
            runtime.block_on(async { tokio::net::TcpListener::from_std(self.listener) })?;
        let (routes, room) =
            (Arc::new(Routes::new(shared, self.token)), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let accept = async move {
            loop {
                let Ok((stream, peer)) = listener.accept().await else {
                    sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let (place, routes, tls) =
                    (room.clone().try_acquire_owned(), routes.clone(), self.tls.clone());
                tokio::spawn(async move {
                    let served = timeout(
                        MAX_PROFILE + 3 * PATIENCE,
                        connect(stream, [peer, self.address], tls, &routes),
                    );
                    if place.is_err() || served.await != Ok(true) {
                        routes.shared.refused_requests.fetch_add(1, Ordering::Relaxed);
                    }
                    drop(place);
                });
            }
        };
        let serve = move || {
            // The capture has raised the priority that this thread inherits, and a request must not take a job's CPU.
            // SAFETY: setpriority takes no pointers.
            unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 0) };
            runtime.block_on(accept)
        };
        std::thread::Builder::new().name("server".into()).spawn(serve).map(drop)
    }
}

/// Returns whether the client kept within the limits. `ends` are its address and ours.
async fn connect(
    stream: TcpStream,
    ends: [SocketAddr; 2],
    tls: Option<TlsAcceptor>,
    routes: &Routes,
) -> bool {
    match tls {
        None => serve(stream, ends, routes).await,
        Some(tls) => match timeout(PATIENCE, tls.accept(stream)).await {
            Ok(Ok(stream)) => serve(stream, ends, routes).await,
            _ => false,
        },
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    ends: [SocketAddr; 2],
    routes: &Routes,
) -> bool {
    let service =
        service_fn(
            |request| async move { Ok::<_, Infallible>(routes.answer(request, ends).await) },
        );
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(MAX_REQUEST_BYTES)
        .keep_alive(false)
        .half_close(true);
    http.serve_connection(TokioIo::new(stream), service).await.is_ok()
}
