//! What each request is answered with.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bprof_analysis::views::jobs::{self, By};
use bprof_analysis::{Filter, Run};
use bprof_recording::Process;
use http_body_util::Full;
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Method, Request, Response, StatusCode};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::access;
use crate::collector::{MAX_PROFILE, Shared};
use crate::metrics;

/// Requests may come this far apart for good, or this many at once.
const SPACING: Duration = Duration::from_millis(50);
const BURST: u32 = 100;
const MAX_PROFILES: usize = 4;
/// The capture hands over a chunk every second.
const STALE: Duration = Duration::from_secs(15);
const TEXT: &str = "text/plain; charset=utf-8";

/// A content type and a body.
type Answer = Result<(&'static str, Vec<u8>), (StatusCode, String)>;

pub(super) struct Routes {
    pub(super) shared: Arc<Shared>,
    token: Option<String>,
    /// When the requests so far would have come, had they been spaced. Those without the token have their own.
    paced_until: Mutex<[Instant; 2]>,
    profiles: Semaphore,
}

impl Routes {
    pub(super) fn new(shared: Arc<Shared>, token: Option<String>) -> Self {
        Self {
            shared,
            token,
            paced_until: Mutex::new([Instant::now(); 2]),
            profiles: Semaphore::new(MAX_PROFILES),
        }
    }

    pub(super) async fn answer(
        &self,
        request: Request<Incoming>,
        ends: [SocketAddr; 2],
    ) -> Response<Full<Bytes>> {
        let (status, kind, body) = match self.route(&request, ends).await {
            Ok((kind, body)) => (StatusCode::OK, kind, body),
            Err((status, message)) => (status, TEXT, (message + "\n").into()),
        };
        self.shared.refused_requests.fetch_add(status.is_client_error().into(), Ordering::Relaxed);
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        response.headers_mut().extend(
            (status == StatusCode::UNAUTHORIZED)
                .then_some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
        );
        response
    }

    async fn route(&self, request: &Request<Incoming>, ends: [SocketAddr; 2]) -> Answer {
        let given = request
            .headers()
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let has_token = self
            .token
            .as_ref()
            .zip(given)
            .is_some_and(|(token, given)| token.as_bytes().ct_eq(given.as_bytes()).into());
        let refuse = |status, message: &str| Err((status, message.into()));
        match request.uri().path() {
            _ if !self.is_paced(has_token) => {
                refuse(StatusCode::TOO_MANY_REQUESTS, "the limit is 20 requests a second")
            }
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                refuse(StatusCode::METHOD_NOT_ALLOWED, "use GET")
            }
            _ if !request.body().is_end_stream() => {
                refuse(StatusCode::PAYLOAD_TOO_LARGE, "a request has no body")
            }
            "/healthz" if self.shared.last_chunk.lock().is_some_and(|at| at.elapsed() < STALE) => {
                Ok((TEXT, "ok\n".into()))
            }
            "/healthz" => refuse(
                StatusCode::SERVICE_UNAVAILABLE,
                "the capture is not running; see the agent's log",
            ),
            _ if self.token.is_some() && !has_token => {
                refuse(StatusCode::UNAUTHORIZED, "send the header `Authorization: Bearer TOKEN`")
            }
            "/metrics" => Ok((
                "text/plain; version=0.0.4; charset=utf-8",
                metrics::render(&self.shared).map_err(failed)?.into(),
            )),
            "/jobs" => self.jobs(),
            "/debug/pprof/profile" => {
                let user = if has_token { Some(0) } else { access::local_user(ends) };
                self.profile(request.uri().query().unwrap_or_default(), user).await
            }
            _ => refuse(
                StatusCode::NOT_FOUND,
                "there are /metrics, /jobs, /healthz and /debug/pprof/profile",
            ),
        }
    }

    fn is_paced(&self, has_token: bool) -> bool {
        let (until, now) = (&mut self.paced_until.lock()[usize::from(has_token)], Instant::now());
        let is_paced = *until < now + BURST * SPACING;
        *until = if is_paced { now.max(*until) + SPACING } else { *until };
        is_paced
    }

    fn jobs(&self) -> Answer {
        let accounts = self.shared.accounts.lock().clone();
        let rows = accounts
            .jobs
            .values()
            .map(|account| account.row.clone())
            .filter(|row| row.job.is_some());
        let notes = Vec::from_iter((accounts.lost_events > 0).then(|| {
            format!("The agent has lost {} events since it started.", accounts.lost_events)
        }));
        Ok((
            "application/json",
            serde_json::to_vec(&jobs::ranked(rows, By::Job, notes)).map_err(failed)?,
        ))
    }

    /// Only root sees the stacks of other users.
    async fn profile(&self, query: &str, user: Option<u32>) -> Answer {
        let parameter = |name: &str| {
            query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        };
        let seconds = parameter("seconds").map_or(Ok(10), str::parse).ok().map(Duration::from_secs);
        let length = seconds
            .filter(|length| !length.is_zero() && *length <= MAX_PROFILE)
            .ok_or((StatusCode::BAD_REQUEST, "give seconds from 1 to 60".into()))?;
        let user = user.ok_or((
            StatusCode::FORBIDDEN,
            "your user is not known; start the agent with --token-file".into(),
        ))?;
        let _place = self.profiles.try_acquire().map_err(|_| {
            (StatusCode::TOO_MANY_REQUESTS, format!("the limit is {MAX_PROFILES} profiles at once"))
        })?;
        tokio::time::sleep(length).await;
        let wants = |process: &Process| {
            (user == 0 || process.uid == Some(user))
                && parameter("job")
                    .is_none_or(|id| process.job.as_ref().is_some_and(|job| job.id == id))
        };
        let live = self.shared.live.lock();
        // Chunks are a little over a second apart.
        let excerpt =
            live.excerpt(live.now().since((length + Duration::from_millis(500)).into()), wants);
        drop(live);
        let mut bytes = Vec::new();
        bprof_output::pprof::write(
            &Run::of_chunk(excerpt, Filter::default()).map_err(failed)?,
            &mut bytes,
        )
        .map_err(failed)?;
        Ok(("application/octet-stream", bytes))
    }
}

fn failed(cause: impl ToString) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
}
