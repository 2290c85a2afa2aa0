//! The ids that a job's cgroup does not give: the number of a job whose cgroup is named by its
//! SLUID, and the leader of a heterogeneous job. Processes in that cgroup state them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::{MAX_REMEMBERED, is_number};
use crate::proc;
use crate::target::scout::cgroup_members;

/// How many processes of a cgroup are asked. slurmstepd and the first tasks have the lowest pids.
const MAX_ASKED: usize = 64;
const COMPONENT_ID: &str = "SLURM_JOB_ID_HET_GROUP_";

/// What one process says about its job.
pub(super) struct Statement {
    /// From the title of slurmstepd, `slurmstepd: [12.batch]`, which no user can set.
    title_id: Option<String>,
    /// From `SLURM_JOB_ID`, which is the leader's in every component of a heterogeneous job.
    variable_id: Option<String>,
    /// The index and the id of each component.
    components: Vec<(String, String)>,
}

impl Statement {
    pub(super) fn new(title: Option<&str>, uid: Option<u32>, environment: &[OsString]) -> Self {
        let number = |id: Option<&str>| id.filter(|id| is_number(id)).map(String::from);
        let variable = |name| proc::value_in(environment, name);
        let title = title.filter(|_| uid == Some(0));
        let components = environment.iter().filter_map(|entry| {
            let (index, id) = entry.to_str()?.strip_prefix(COMPONENT_ID)?.split_once('=')?;
            Some((index.into(), id.into()))
        });
        Self {
            title_id: number(
                title.and_then(|title| title.strip_prefix("slurmstepd: [")?.split('.').next()),
            ),
            variable_id: number(variable("SLURM_JOB_ID").or(variable("SLURM_JOBID"))),
            components: components.collect(),
        }
    }

    fn of_running(pid: u32) -> Self {
        let (arguments, uid) = (proc::strings(pid, "cmdline"), proc::status(pid).map(|it| it.euid));
        Self::new(arguments.first().and_then(|it| it.to_str()), uid, &proc::strings(pid, "environ"))
    }

    /// The job that it names.
    pub(super) fn id(&self) -> Option<&str> {
        self.variable_id.as_deref().or(self.title_id.as_deref())
    }

    /// The index of job `id`, if that is a later component of the heterogeneous job that it names.
    pub(super) fn component_index(&self, id: &str) -> Option<&str> {
        self.variable_id.as_ref().filter(|leader| *leader != id)?;
        self.components.iter().find(|(_, component)| component == id).map(|(index, _)| &**index)
    }

    fn leader_of(&self, id: &str) -> Option<String> {
        self.component_index(id).and(self.variable_id.clone())
    }
}

/// Those of one job.
#[derive(Clone)]
pub(super) struct Ids {
    /// Its number, or else its SLUID.
    pub(super) own: String,
    pub(super) leader: Option<String>,
}

/// The ids of each job, by its cgroup's folder.
#[derive(Default)]
pub(super) struct KnownIds(FxHashMap<PathBuf, Ids>);

impl KnownIds {
    /// Those of the job whose cgroup has this `folder` and `name`. The `statement` is that of a process in it.
    pub(super) fn of(&mut self, folder: &Path, name: &str, statement: &Statement) -> Ids {
        let mut ids = self.0.get(folder).cloned().unwrap_or_else(|| ask(folder, name, statement));
        ids.leader = ids.leader.or_else(|| statement.leader_of(&ids.own));
        if self.0.len() == MAX_REMEMBERED {
            self.0.clear();
        }
        if is_number(&ids.own) {
            self.0.insert(folder.into(), ids.clone());
        }
        ids
    }
}

/// A process may state nothing, as an adopted ssh login does, so the others in its cgroup are asked too.
fn ask(folder: &Path, name: &str, statement: &Statement) -> Ids {
    let is_enough = is_number(name) && statement.variable_id.is_some();
    let mut members = if is_enough { Vec::new() } else { cgroup_members(folder) };
    members.sort_unstable();
    let others: Vec<_> = members.into_iter().take(MAX_ASKED).map(Statement::of_running).collect();
    let all = || others.iter().chain([statement]);
    let own = Some(name)
        .filter(|name| is_number(name))
        .or_else(|| all().find_map(|statement| statement.title_id.as_deref()))
        .or_else(|| all().find_map(Statement::id))
        .unwrap_or(name);
    Ids { own: own.into(), leader: all().find_map(|statement| statement.leader_of(own)) }
}
