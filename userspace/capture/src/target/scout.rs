//! Finds the processes that belong in the selection without descending from one that is in it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bprof_recording::Process;
use procfs::net::TcpState;
use procfs::process::FDTarget;

use super::select::{describe_with, process_of};
use super::{Describer, Tasks};
use crate::bpf::Bpf;
use crate::{Error, proc};

/// A process can be born in a cgroup with no event for it, so cgroups are also listed this often.
const LIST_EVERY: Duration = Duration::from_secs(1);
/// Listing takes at most one part in so many of the time: on its own, and after processes have moved.
const ROUTINE_REST: u32 = 2000;
const PROMPTED_REST: u32 = 100;
/// A job's processes come in a burst, so this much of an idle time counts as rest in advance.
const MAX_SAVED_REST: Duration = Duration::from_secs(5);

/// A selection that processes can enter at any time.
#[derive(Clone, Debug)]
pub enum Scope {
    /// Every process of the node.
    All,
    /// Those in the cgroup with this folder, or below it.
    Cgroup(PathBuf),
    /// Those of the Slurm job with this id, and of its components if it leads a heterogeneous job.
    Job(String),
}

impl Scope {
    /// The cgroup at `path`, which is a folder or is as `/proc/PID/cgroup` has it.
    pub fn cgroup(path: &Path) -> Result<Self, Error> {
        let within = path.strip_prefix("/").unwrap_or(path);
        let folders = [
            path.into(),
            Path::new("/sys/fs/cgroup").join(within),
            Path::new("/sys/fs/cgroup/unified").join(within),
        ];
        let found =
            folders.into_iter().find(|folder: &PathBuf| folder.join("cgroup.procs").exists());
        found.map(Self::Cgroup).ok_or_else(|| Error::NoSuchCgroup(path.into()))
    }

    /// Its processes now.
    pub(crate) fn members(&self) -> Vec<u32> {
        match self {
            Self::All => proc::processes(),
            Self::Cgroup(folder) => cgroup_members(folder),
            Self::Job(id) => {
                let mut describer = Describer::for_identity();
                proc::processes()
                    .into_iter()
                    .filter(|&pid| is_of_job(&mut describer, pid, id))
                    .collect()
            }
        }
    }

    /// What timers on the CPUs would be limited to, if they can serve: a cgroup, or nothing.
    pub(crate) fn on_cpus(&self) -> Option<Option<File>> {
        match self {
            Self::All => Some(None),
            Self::Cgroup(folder) => File::open(folder).ok().map(Some),
            Self::Job(_) => None,
        }
    }
}

fn is_of_job(describer: &mut Describer, pid: u32, id: &str) -> bool {
    describe_with(describer, pid).is_ok_and(|process| process.job.is_some_and(|job| job.has_id(id)))
}

/// The processes in the cgroup with this folder, or below it.
pub(super) fn cgroup_members(root: &Path) -> Vec<u32> {
    let (mut members, mut pending) = (Vec::new(), vec![root.to_owned()]);
    while let Some(folder) = pending.pop() {
        // A process that is outside our pid namespace is listed as 0.
        members.extend(
            fs::read_to_string(folder.join("cgroup.procs"))
                .unwrap_or_default()
                .lines()
                .filter_map(|pid| pid.parse::<u32>().ok())
                .filter(|&pid| pid > 0),
        );
        let below = fs::read_dir(folder).into_iter().flatten().flatten();
        pending.extend(
            below
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    members
}

/// Watches a scope, or with none for the steps of a selected `srun`.
pub(crate) struct Scout {
    scope: Option<Scope>,
    describer: Describer,
    /// The processes that slurmstepd has started, or that have changed their cgroup.
    suspects: Vec<u32>,
    /// Whether processes may have entered the scope with no event for it.
    is_stale: bool,
    listed: Instant,
    listing_took: Duration,
    /// The rest that the listings so far had still to pay for at `listed`.
    owed_rest: Duration,
}

impl Scout {
    pub(crate) fn new(scope: Option<Scope>) -> Self {
        Self {
            scope,
            describer: Describer::for_identity(),
            suspects: Vec::new(),
            is_stale: false,
            listed: Instant::now(),
            listing_took: Duration::ZERO,
            owed_rest: Duration::ZERO,
        }
    }

    pub(crate) fn suspect(&mut self, pid: u32) {
        self.suspects.push(pid);
    }

    /// Whether a newcomer's descendants belong too.
    pub(crate) fn takes_trees(&self) -> bool {
        matches!(self.scope, None | Some(Scope::Job(_)))
    }

    /// Has the next round look for the steps that a selected `srun` already has, or else for all of the scope.
    pub(crate) fn suspect_running_steps(&mut self, tasks: &Tasks<'_>) {
        self.is_stale = self.scope.is_some();
        if self.scope.is_none() && tasks.named("srun").next().is_some() {
            let daemons = proc::processes()
                .into_iter()
                .filter(|&pid| proc::status(pid).is_some_and(|status| status.name == "slurmstepd"));
            self.suspects.extend(daemons.flat_map(proc::children));
        }
    }

    fn until_listing(&self) -> Duration {
        let rest = if self.suspects.is_empty() && !self.is_stale {
            LIST_EVERY.max(self.listing_took * ROUTINE_REST)
        } else {
            self.owed_rest.saturating_sub(MAX_SAVED_REST)
        };
        rest.saturating_sub(self.listed.elapsed())
    }

    fn charge_listing(&mut self, took: Duration) {
        self.owed_rest =
            self.owed_rest.saturating_sub(self.listed.elapsed()) + took * PROMPTED_REST;
        (self.listed, self.listing_took) = (Instant::now(), took);
        self.is_stale = false;
    }

    /// How much of a `tick` may pass before the next round. A newcomer has no samples until then.
    pub(crate) fn patience(&self, tick: Duration) -> Duration {
        if self.suspects.is_empty() { tick } else { tick.min(self.until_listing()) }
    }

    /// The processes to add now.
    pub(crate) fn newcomers(&mut self, bpf: &Bpf, tasks: &Tasks<'_>) -> Vec<u32> {
        let must_list = self.is_stale && self.until_listing().is_zero();
        let mut found = match &self.scope {
            None => self
                .suspects
                .drain(..)
                .filter(|&pid| tasks.named("srun").any(|srun| has_started(srun, pid)))
                .collect(),
            Some(Scope::Job(id)) if !must_list => self
                .suspects
                .drain(..)
                .filter(|&pid| is_of_job(&mut self.describer, pid, id))
                .collect(),
            Some(scope) => {
                if !self.until_listing().is_zero() {
                    return Vec::new();
                }
                let busy_since = proc::own_cpu_time();
                let members = scope
                    .members()
                    .into_iter()
                    .filter(|&pid| !bpf.is_selected(pid) && process_of(pid).is_ok())
                    .collect::<Vec<_>>();
                self.charge_listing(proc::own_cpu_time().saturating_sub(busy_since));
                // One of them may fork before it is selected, so another listing follows soon.
                self.suspects.clone_from(&members);
                members
            }
        };
        found.retain(|&pid| process_of(pid).is_ok());
        found
    }
}

/// A task's environment has the port on which its `srun` listens.
fn has_started(srun: &Process, pid: u32) -> bool {
    let listens = || {
        proc::status(pid).filter(|status| Some(status.euid) == srun.uid)?;
        let port: u16 =
            proc::value_in(&proc::strings(pid, "environ"), "SLURM_SRUN_COMM_PORT")?.parse().ok()?;
        let srun = procfs::process::Process::new(srun.pid as i32).ok()?;
        let sockets = [srun.tcp(), srun.tcp6()].into_iter().flatten().flatten();
        let inodes: Vec<_> = sockets
            .filter(|socket| {
                socket.state == TcpState::Listen && socket.local_address.port() == port
            })
            .map(|socket| socket.inode)
            .collect();
        srun.fd()
            .ok()?
            .flatten()
            .find(|open| matches!(open.target, FDTarget::Socket(inode) if inodes.contains(&inode)))
    };
    listens().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_moves_is_listed_at_once_and_a_storm_waits_for_its_rest_but_not_for_the_tick() {
        let (mut scout, tick) = (Scout::new(Some(Scope::All)), Duration::from_secs(500));
        assert_eq!(scout.patience(tick), tick);
        scout.suspect(7);
        for _ in 0..10 {
            scout.charge_listing(Duration::from_millis(5));
            assert_eq!(scout.patience(tick), Duration::ZERO);
        }
        scout.charge_listing(Duration::from_secs(1));
        assert!((50..=100).contains(&scout.patience(tick).as_secs()));
    }
}
