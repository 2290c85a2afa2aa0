//! The signals that end a recording.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;

/// How we were asked to stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// By the terminal, which signals a launched command as well.
    Terminal,
    /// By `kill`. A launched command is sent the signal too.
    Killed,
}

pub struct Signals(SignalsInfo<WithOrigin>);

impl Signals {
    pub fn watch() -> std::io::Result<Self> {
        // Under nohup, a hangup is not meant to end anything.
        let ignores_hangup = bprof_capture::was_ignored(SIGHUP);
        let signals = [SIGINT, SIGTERM].into_iter().chain((!ignores_hangup).then_some(SIGHUP));
        Ok(Self(SignalsInfo::new(signals)?))
    }

    /// The request that has come since the last call, if any.
    pub fn received(&mut self) -> Option<Stop> {
        self.0
            .pending()
            .last()
            .map(|origin| if origin.process.is_some() { Stop::Killed } else { Stop::Terminal })
    }
}
