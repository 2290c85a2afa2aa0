//! What each request is answered with.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bprof_analysis::views::jobs::{self, By};
use bprof_analysis::{Filter, Run};
use bprof_recording::Process;
use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Method, Request, Response, StatusCode};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use super::clients::Client;
use super::limits::{Caller, MAX_PROFILES, Pace, Profiles};
use super::pool::Connection;
use crate::accounts::Accounts;
use crate::collector::Shared;
use crate::metrics;
use crate::recent::MAX_PROFILE;

const PROFILE: &str = "/debug/pprof/profile";
/// Each has its own rate limit, so a user's dashboard does not use up their scraper's.
const PACED_ROUTES: [&str; 3] = ["/metrics", "/jobs", PROFILE];
/// The capture hands over a chunk every second.
const STALE: Duration = Duration::from_secs(15);
const TEXT: &str = "text/plain; charset=utf-8";

/// A body in two parts, the first of which many answers may share.
type Content = Chain<Bytes, Bytes>;
type Refusal = (StatusCode, String);
/// A content type and a body.
type Answer = Result<(&'static str, Content), Refusal>;

/// The long texts, which are made once for each state of the accounts however many clients ask.
#[derive(Clone)]
struct Rendered {
    accounts: Arc<Accounts>,
    series: Bytes,
    jobs: Bytes,
}

pub(super) struct Routes {
    pub(super) shared: Arc<Shared>,
    token: Option<String>,
    pace: Mutex<Pace>,
    profiles: Mutex<Profiles>,
    rendered: Mutex<Option<Rendered>>,
}

impl Routes {
    pub(super) fn new(shared: Arc<Shared>, token: Option<String>) -> Self {
        let (pace, profiles, rendered) = Default::default();
        Self { shared, token, pace, profiles, rendered }
    }

    pub(super) async fn answer(
        &self,
        request: Request<Incoming>,
        connection: &Connection,
    ) -> Response<Full<Content>> {
        let (status, kind, body) = match self.route(&request, connection).await {
            Ok((kind, body)) => (StatusCode::OK, kind, body),
            Err((status, message)) => (status, TEXT, whole(message + "\n")),
        };
        self.shared.refused_requests.fetch_add(status.is_client_error().into(), Ordering::Relaxed);
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        response.headers_mut().extend(
            (status == StatusCode::UNAUTHORIZED)
                .then_some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
        );
        response
    }

    async fn route(&self, request: &Request<Incoming>, connection: &Connection) -> Answer {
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
        let (caller, path) =
            (Caller { client: connection.client, has_token }, request.uri().path());
        let route = PACED_ROUTES.into_iter().find(|&route| route == path).unwrap_or_default();
        match path {
            // An answer about health costs no more than a refusal would.
            _ if path != "/healthz" && !self.pace.lock().admits(caller, route, Instant::now()) => {
                refuse(StatusCode::TOO_MANY_REQUESTS, "the limit is 20 requests a second")
            }
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                refuse(StatusCode::METHOD_NOT_ALLOWED, "use GET")
            }
            _ if !request.body().is_end_stream() => {
                refuse(StatusCode::PAYLOAD_TOO_LARGE, "a request has no body")
            }
            "/healthz" if self.shared.last_chunk.lock().is_some_and(|at| at.elapsed() < STALE) => {
                Ok((TEXT, whole("ok\n")))
            }
            "/healthz" => refuse(
                StatusCode::SERVICE_UNAVAILABLE,
                "the capture is not running; see the agent's log",
            ),
            _ if self.token.is_some() && !has_token => {
                refuse(StatusCode::UNAUTHORIZED, "send the header `Authorization: Bearer TOKEN`")
            }
            "/metrics" => self.metrics(),
            "/jobs" => Ok(("application/json", whole(self.rendered()?.jobs))),
            PROFILE => {
                self.profile(request.uri().query().unwrap_or_default(), caller, connection).await
            }
            _ => refuse(
                StatusCode::NOT_FOUND,
                "there are /metrics, /jobs, /healthz and /debug/pprof/profile",
            ),
        }
    }

    fn metrics(&self) -> Answer {
        let Rendered { accounts, series, .. } = self.rendered()?;
        let refused = self.shared.refused_requests.load(Ordering::Relaxed);
        let own = metrics::of_agent(&accounts, refused).map_err(failed)?;
        Ok(("text/plain; version=0.0.4; charset=utf-8", series.chain(own.into())))
    }

    fn rendered(&self) -> Result<Rendered, Refusal> {
        let (accounts, mut last) = (self.shared.accounts.lock().clone(), self.rendered.lock());
        if let Some(last) = last.as_ref().filter(|last| Arc::ptr_eq(&last.accounts, &accounts)) {
            return Ok(last.clone());
        }
        let rows = accounts
            .jobs
            .values()
            .map(|account| account.row.clone())
            .filter(|row| row.job.is_some());
        let notes = Vec::from_iter((accounts.lost_events > 0).then(|| {
            format!("The agent has lost {} events since it started.", accounts.lost_events)
        }));
        let jobs = serde_json::to_vec(&jobs::ranked(rows, By::Job, notes)).map_err(failed)?.into();
        let series = metrics::of_jobs(&accounts).map_err(failed)?.into();
        Ok(last.insert(Rendered { accounts, series, jobs }).clone())
    }

    /// Only root and the bearer of the token see the stacks of other users.
    async fn profile(&self, query: &str, caller: Caller, connection: &Connection) -> Answer {
        let parameter = |name: &str| {
            query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        };
        let seconds = parameter("seconds").map_or(Ok(10), str::parse).ok().map(Duration::from_secs);
        let length = seconds
            .filter(|length| !length.is_zero() && *length <= MAX_PROFILE)
            .ok_or((StatusCode::BAD_REQUEST, "give seconds from 1 to 60".into()))?;
        let user = match caller {
            Caller { has_token: true, .. } => 0,
            Caller { client: Client::User(uid), .. } => uid,
            Caller { client: Client::Address(_), .. } => {
                let message = "your user is not known; start the agent with --token-file";
                return Err((StatusCode::FORBIDDEN, message.into()));
            }
        };
        let place = self.profiles.lock().reserve(caller).ok_or_else(|| {
            let message = format!("the limit is {MAX_PROFILES} profiles at once for each client");
            (StatusCode::TOO_MANY_REQUESTS, message)
        })?;
        // The place is taken until the profile is both made and read, since it takes memory till then.
        connection.keep(place.clone());
        tokio::time::sleep(length).await;
        let (shared, job) = (self.shared.clone(), parameter("job").map(String::from));
        let made = tokio::task::spawn_blocking(move || {
            let _place = place;
            make_profile(&shared, length, user, job.as_deref())
        });
        Ok(("application/octet-stream", whole(made.await.map_err(failed)??)))
    }
}

/// The last samples of a user, or of all for root, in pprof's format.
fn make_profile(
    shared: &Shared,
    length: Duration,
    user: u32,
    job: Option<&str>,
) -> Result<Vec<u8>, Refusal> {
    let wants = |process: &Process| {
        (user == 0 || process.uid == Some(user))
            && job.is_none_or(|id| process.job.as_ref().is_some_and(|job| job.has_id(id)))
    };
    // Chunks are a little over a second apart.
    let excerpt = shared.recent.lock().last(length + Duration::from_millis(500), wants);
    let (run, mut bytes) = (Run::of_chunk(excerpt, Filter::default()).map_err(failed)?, Vec::new());
    bprof_output::pprof::write(&run, &mut bytes).map_err(failed)?;
    Ok(bytes)
}

fn whole(body: impl Into<Bytes>) -> Content {
    body.into().chain(Bytes::new())
}

fn failed(cause: impl ToString) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
}
