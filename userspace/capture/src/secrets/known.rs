//! The values of an environment's secret variables, which are hidden wherever else they appear.
//!
//! A shell turns `app $DB_PASSWORD` into an argument that nothing else marks as a secret.

use std::ffi::{OsStr, OsString};
use std::fmt;

use bprof_recording::Process;

use super::{names, text};
use crate::proc;

/// A shorter value, such as `true`, would match too much ordinary text.
const SHORTEST_VALUE: usize = 6;
/// This bounds the time that one process's environment can cost.
const MAX_VALUES: usize = 64;

/// Secrets that are known by their values.
#[derive(Clone, Default)]
pub struct KnownSecrets(Vec<String>);

impl KnownSecrets {
    /// Those among pairs of a name and a value.
    pub fn of_variables<T: AsRef<OsStr>>(variables: impl IntoIterator<Item = (T, T)>) -> Self {
        let values = variables.into_iter().filter_map(|(name, value)| {
            let (name, value) = (name.as_ref().to_str()?, value.as_ref().to_str()?);
            // A path says where a secret is kept, and is not the secret.
            let is_secret = value.len() >= SHORTEST_VALUE
                && !value.starts_with('/')
                && names::ends_in_secret(name);
            is_secret.then(|| value.into())
        });
        Self(values.take(MAX_VALUES).collect())
    }

    /// Those among entries of the form `NAME=value`.
    pub(crate) fn of_entries(environment: &[OsString]) -> Self {
        Self::of_variables(environment.iter().filter_map(|entry| proc::variable(entry)))
    }

    pub(super) fn add(&mut self, other: Self) {
        self.0.extend(other.0);
        self.0.sort();
        self.0.dedup();
    }

    pub(super) fn hide_in(&self, text: &mut String) {
        let found = self.0.iter().flat_map(|secret| text.match_indices(secret.as_str()));
        let spans: Vec<_> = found.map(|(start, secret)| start..start + secret.len()).collect();
        if !spans.is_empty() {
            *text = text::replace(text, spans);
        }
    }

    /// Hides them in the name, the command line and the variables' values of `process`.
    pub(crate) fn hide_in_process(&self, process: &mut Process) {
        self.hide_in(&mut process.name);
        process.arguments.iter_mut().for_each(|argument| self.hide_in(argument));
        for entry in process.environment.iter_mut().filter(|_| !self.0.is_empty()) {
            let mut value = entry.split_off(entry.find('=').map_or(0, |at| at + 1));
            self.hide_in(&mut value);
            *entry += &value;
        }
    }
}

impl fmt::Debug for KnownSecrets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} secrets", self.0.len())
    }
}
