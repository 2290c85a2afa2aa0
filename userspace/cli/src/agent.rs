//! `bpftrace-prof agent`.

use anyhow::Result;
use bprof_agent::Config;
use bprof_capture::{Invoker, Options, Scope};

use crate::args::Agent;
use crate::settings::Key;
use crate::signals::Signals;
use crate::{options, terminal};

/// The others are about a run's folder and files, or cost too much to be always on.
const USED_SETTINGS: [Key; 9] = [
    Key::SAMPLING_FREQ,
    Key::PROBES,
    Key::USE_MPIP,
    Key::USE_OMPT,
    Key::USE_ROCTRACER,
    Key::OVERHEAD,
    Key::WAITS,
    Key::LABEL,
    Key::REDACT,
];

pub fn run(args: Agent) -> Result<()> {
    let invoker = Invoker::detect();
    let mut settings = options::settings(&args.capture, None, &invoker)?;
    settings.keep_only(&USED_SETTINGS, "the agent");
    for (key, value) in [(Key::SAMPLING_FREQ, "19"), (Key::PROBES, "none"), (Key::WAITS, "off")] {
        settings.set_default(key, value);
    }
    let config = Config {
        scope: args.cgroup.as_deref().map_or(Ok(Scope::All), Scope::cgroup)?,
        options: Options {
            is_frugal: true,
            loops: false,
            ..options::options(&args.capture, &settings, &invoker)?
        },
        folder: args.output,
        max_bytes: args.max_size,
        max_age: args.max_age,
        linger: args.linger,
        renew_every: args.renew_every,
        listen: args.listen,
        token: args.token_file,
        tls: args.tls_cert.zip(args.tls_key),
        log: |line| terminal::say(&format!("bpftrace-prof: {}", bprof_output::printable(line))),
    };
    let mut signals = Signals::watch()?;
    Ok(bprof_agent::run(&config, || signals.received().is_some())?)
}
