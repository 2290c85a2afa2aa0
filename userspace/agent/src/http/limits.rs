//! How often each client may ask, and for how many profiles at once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::clients::Client;

/// The rate limit is one request per `SPACING`, with bursts of up to `BURST`.
const SPACING: Duration = Duration::from_millis(50);
const BURST: u32 = 100;
/// How often the callers that have their whole burst again are forgotten.
const SWEEP_EVERY: Duration = Duration::from_secs(1);
pub(super) const MAX_PROFILES: usize = 4;

/// Requests without the token do not use up the limits of those with it, even from one machine.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Caller {
    pub(super) client: Client,
    pub(super) has_token: bool,
}

/// The rate limit of each caller on each route.
#[derive(Default)]
pub(super) struct Pace {
    /// When the requests so far would have come, had they been evenly spaced.
    spaced_until: HashMap<(Caller, &'static str), Instant>,
    swept: Option<Instant>,
}

impl Pace {
    /// Counts a request, unless it is over the limit.
    pub(super) fn admits(&mut self, caller: Caller, route: &'static str, now: Instant) -> bool {
        if self.swept.is_none_or(|swept| now - swept > SWEEP_EVERY) {
            self.spaced_until.retain(|_, until| *until > now);
            self.swept = Some(now);
        }
        let until = self.spaced_until.entry((caller, route)).or_insert(now);
        let is_admitted = *until < now + BURST * SPACING;
        if is_admitted {
            *until = now.max(*until) + SPACING;
        }
        is_admitted
    }
}

/// One of a caller's profiles. It is free again when the last clone is dropped.
pub(super) type Place = Arc<Caller>;

/// The profiles that are under way.
#[derive(Default)]
pub(super) struct Profiles(Vec<Weak<Caller>>);

impl Profiles {
    pub(super) fn reserve(&mut self, caller: Caller) -> Option<Place> {
        self.0.retain(|place| place.strong_count() > 0);
        let taken = self.0.iter().filter_map(Weak::upgrade).filter(|place| **place == caller);
        let place = (taken.count() < MAX_PROFILES).then(|| Arc::new(caller))?;
        self.0.push(Arc::downgrade(&place));
        Some(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANN: Caller = Caller { client: Client::User(1), has_token: false };
    const BEN: Caller = Caller { client: Client::User(2), has_token: false };

    #[test]
    fn each_caller_has_a_burst_of_100_and_then_20_a_second_on_each_route() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let mut admitted = |caller, route, seconds| {
            let now = start + Duration::from_secs(seconds);
            (0..500).filter(|_| pace.admits(caller, route, now)).count()
        };
        assert_eq!(admitted(ANN, "/jobs", 0), 100);
        assert_eq!(admitted(BEN, "/jobs", 0), 100);
        assert_eq!(admitted(ANN, "/metrics", 0), 100);
        assert_eq!(admitted(Caller { has_token: true, ..ANN }, "/jobs", 0), 100);
        assert_eq!(admitted(ANN, "/jobs", 2), 40);
        assert_eq!(admitted(ANN, "/jobs", 60), 100);
        assert_eq!(pace.spaced_until.len(), 1);
    }

    #[test]
    fn each_caller_has_four_profiles_at_once() {
        let mut profiles = Profiles::default();
        let mut places: Vec<_> = (0..9).filter_map(|_| profiles.reserve(ANN)).collect();
        assert_eq!(places.len(), 4);
        assert!(profiles.reserve(BEN).is_some());
        places.pop();
        assert!(profiles.reserve(ANN).is_some());
    }
}
