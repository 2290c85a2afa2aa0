//! The node service. One capture feeds rolling recordings and each job's figures, which a server shows.

mod accounts;
mod captures;
mod collector;
mod http;
mod metrics;
mod recent;
mod store;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bprof_capture::{Options, Scope};

use collector::{Collector, Shared};

/// Why the agent cannot run.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Error {
    #[error(transparent)]
    Capture(#[from] bprof_capture::Error),
    #[error("{0} is not a loopback address, so it needs --token-file, --tls-cert and --tls-key")]
    Exposed(SocketAddr),
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    #[error("cannot use {0} as the token: {1}; make one with `openssl rand -hex 32`")]
    Token(PathBuf, String),
    #[error("cannot use {0} for TLS: {1}; give a certificate chain and its private key, in PEM")]
    Tls(PathBuf, String),
    #[error(
        "cannot write to {0}: {1}; choose another folder with -o, or under systemd add this one to ReadWritePaths="
    )]
    Folder(PathBuf, io::Error),
}

/// How the agent is set up.
pub struct Config {
    /// Whom it watches.
    pub scope: Scope,
    /// What it records.
    pub options: Options,
    /// Where it writes.
    pub folder: PathBuf,
    /// The most that this node's recordings may take.
    pub max_bytes: u64,
    /// When recordings and figures are deleted.
    pub max_age: Duration,
    /// How long a job's series outlast it, so that its last values are scraped.
    pub linger: Duration,
    /// How often the capture starts afresh. That frees its tables, and the files that old jobs mapped.
    pub renew_every: Duration,
    /// Where it serves.
    pub listen: SocketAddr,
    /// The file with the token that requests must bear.
    pub token: Option<PathBuf>,
    /// The files of the certificate chain and of its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Writes a line to its log.
    pub log: fn(&str),
}

/// Runs until `should_stop`, or until its cgroup is removed.
pub fn run(config: &Config, mut should_stop: impl FnMut() -> bool + Send) -> Result<(), Error> {
    let server = http::Server::bind(config)?;
    let shared = Arc::new(Shared::default());
    let (first, collector) = (captures::load(config)?, Collector::new(config, &shared)?);
    let greeting = format!("serving {}, and writing to {}", server.url(), config.folder.display());
    server.start(shared.clone()).map_err(|cause| Error::Listen(config.listen, cause))?;
    let mut greeting = Some(greeting);
    let supervise = || {
        greeting.take().into_iter().for_each(|line| (config.log)(&line));
        should_stop()
    };
    Ok(captures::run(config, &shared, first, collector, supervise)?)
}
