//! The server's connections. It has a thread of its own, so no client can hold up the capture.

mod access;
mod clients;
mod limits;
mod pool;
mod routes;

use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::collector::Shared;
use crate::recent::MAX_PROFILE;
use crate::{Config, Error};
use clients::Identifier;
use pool::{Connection, Pool};
use routes::Routes;

const MAX_CONNECTIONS: usize = 256;
/// The most connections whose clients are looked up together.
const ACCEPT_BATCH: usize = MAX_CONNECTIONS / 2;
/// Every task that is ready runs between two batches. With fewer, a flood would queue them without end.
const TASKS_PER_ROUND: u32 = 4 * MAX_CONNECTIONS as u32;
/// The kernel's queue of new connections. One that finds it full is retried only after a second.
const BACKLOG: i32 = 4096;
/// What the kernel holds for a client that does not read counts against the agent's memory.
const SEND_BUFFER_BYTES: usize = 128 << 10;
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
        // The one blocking thread makes profiles, in the order in which they are due.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(1)
            .event_interval(TASKS_PER_ROUND)
            .thread_name("profiles")
            .enable_all()
            .build()?;
        self.listener.set_nonblocking(true)?;
        SockRef::from(&self.listener).set_send_buffer_size(SEND_BUFFER_BYTES)?;
        SockRef::from(&self.listener).listen(BACKLOG)?;
        let listener =
            runtime.block_on(async { tokio::net::TcpListener::from_std(self.listener) })?;
        let routes = Arc::new(Routes::new(shared, self.token));
        let serve = move || {
            // The capture has raised the priority that this thread inherits, and a request must not take a job's CPU.
            // SAFETY: setpriority takes no pointers.
            unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 0) };
            runtime.block_on(accept(listener, Identifier::new(self.address), self.tls, routes))
        };
        std::thread::Builder::new().name("server".into()).spawn(serve).map(drop)
    }
}

/// Admits every connection. When the pool is full, the client that has the most loses one.
async fn accept(
    listener: tokio::net::TcpListener,
    identifier: Identifier,
    tls: Option<TlsAcceptor>,
    routes: Arc<Routes>,
) {
    let mut pool = Pool::new(MAX_CONNECTIONS);
    loop {
        let Ok(first) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let waiting = std::iter::from_fn(|| {
            match listener.poll_accept(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(accepted) => accepted.ok(),
                Poll::Pending => None,
            }
        });
        let (streams, ends): (Vec<_>, Vec<_>) = std::iter::once(first)
            .chain(waiting)
            .take(ACCEPT_BATCH)
            .filter_map(|(stream, peer)| stream.local_addr().ok().map(|own| (stream, [peer, own])))
            .unzip();
        for (stream, client) in streams.into_iter().zip(identifier.identify(&ends)) {
            let connection = Arc::new(Connection::new(client));
            let task =
                tokio::spawn(connect(stream, connection.clone(), tls.clone(), routes.clone()));
            pool.add(&connection, task.abort_handle());
        }
        routes.shared.refused_requests.fetch_add(pool.trim() as u64, Ordering::Relaxed);
        // Those that have sent their requests are answered before the next batch can displace them.
        tokio::task::yield_now().await;
    }
}

/// Serves one connection, and counts it as refused if it breaks a limit.
async fn connect(
    stream: TcpStream,
    connection: Arc<Connection>,
    tls: Option<TlsAcceptor>,
    routes: Arc<Routes>,
) {
    let served = async {
        match tls {
            None => serve(stream, &connection, &routes).await,
            Some(tls) => match timeout(PATIENCE, tls.accept(stream)).await {
                Ok(Ok(stream)) => serve(stream, &connection, &routes).await,
                _ => false,
            },
        }
    };
    if timeout(MAX_PROFILE + 3 * PATIENCE, served).await != Ok(true) {
        routes.shared.refused_requests.fetch_add(1, Ordering::Relaxed);
    }
}

/// Returns whether the client kept within the limits.
async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    connection: &Connection,
    routes: &Routes,
) -> bool {
    let service = service_fn(|request| async move {
        connection.note_request();
        Ok::<_, Infallible>(routes.answer(request, connection).await)
    });
    let mut http = http1::Builder::new();
    // Without `writev`, each connection would get its own copy of an answer that many share.
    http.timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(MAX_REQUEST_BYTES)
        .writev(true)
        .keep_alive(false)
        .half_close(true);
    http.serve_connection(TokioIo::new(stream), service).await.is_ok()
}
