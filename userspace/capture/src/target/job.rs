//! Which Slurm job a process is in. Its cgroup wins over its environment, which its user can set.

mod ids;

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bprof_recording::{Job, Process};
use nix::unistd::User;
use rustc_hash::FxHashMap;

use crate::proc;
use ids::{Ids, KnownIds, Statement};

const CGROUPS: &str = "/sys/fs/cgroup";
const MAX_REMEMBERED: usize = 4096;
const MAX_NAME_BYTES: usize = 64;
const MAX_NODE_LIST_BYTES: usize = 1 << 14;

/// What a cgroup's path says.
#[derive(Debug, PartialEq, Eq)]
struct Place<'a> {
    /// The path up to the job's own folder.
    folder: &'a str,
    /// Digits, or a SLUID.
    id: &'a str,
    step: Option<&'a str>,
    uid: Option<u32>,
}

/// Finds jobs and users, and remembers what is slow to find.
#[derive(Default)]
pub(super) struct Jobs {
    users: FxHashMap<u32, String>,
    ids: KnownIds,
}

impl Jobs {
    /// Sets the user and the job of `process`. It keeps its job if nothing says otherwise, as after `env -i`.
    pub(super) fn identify(&mut self, process: &mut Process, environment: &[OsString]) {
        let name = |variable: Option<&str>| variable.filter(|text| is_name(text)).map(String::from);
        let cgroups = fs::read(proc::path(process.pid, "cgroup")).unwrap_or_default();
        let cgroups = String::from_utf8_lossy(&cgroups);
        let places: Vec<_> = cgroups.lines().filter_map(trusted_place).collect();
        let title = process.arguments.first().map(String::as_str);
        let statement = Statement::new(title, process.uid, environment);
        let (earlier, place) = (process.job.take(), places.first().map(|(_, place)| place));
        let confined = earlier.as_ref().filter(|job| job.is_from_cgroup && cgroups.is_empty());
        let alone = |id: &str| Ids { own: id.into(), leader: None };
        let ids = match (places.first(), confined) {
            (Some((folder, place)), _) => Some(self.ids.of(folder, place.id, &statement)),
            (None, Some(job)) => Some(alone(&job.id)),
            (None, None) => statement
                .id()
                .or(earlier.as_ref().filter(|job| !job.is_from_cgroup).map(|job| &*job.id))
                .map(alone),
        };
        let is_from_cgroup = place.is_some() || confined.is_some();
        let component = ids.as_ref().and_then(|ids| statement.component_index(&ids.own));
        // Variables that name another job say nothing about this one.
        let agrees =
            component.is_some() || ids.as_ref().is_some_and(|ids| statement.id() == Some(&ids.own));
        let variable = |name: &str| {
            component
                .and_then(|index| proc::value_in(environment, &format!("{name}_HET_GROUP_{index}")))
                .or(proc::value_in(environment, name))
                .filter(|_| agrees)
        };
        process.job = ids.map(|Ids { own: id, leader }| {
            let earlier = earlier.clone().filter(|job| job.id == id).unwrap_or_default();
            let cpus = places.iter().find_map(|(folder, _)| {
                count_cpus(&fs::read_to_string(folder.join("cpuset.cpus")).ok()?)
            });
            let stated_cpus = variable("SLURM_CPUS_ON_NODE")
                .and_then(|cpus| cpus.parse::<u16>().ok())
                .map(u32::from);
            let nodes =
                variable("SLURM_JOB_NODELIST").filter(|list| list.len() <= MAX_NODE_LIST_BYTES);
            Job {
                id,
                step: name(
                    places.iter().find_map(|(_, place)| place.step).or(variable("SLURM_STEP_ID")),
                )
                .unwrap_or(earlier.step),
                account: name(variable("SLURM_JOB_ACCOUNT")).unwrap_or(earlier.account),
                is_from_cgroup,
                cpus: cpus.unwrap_or(earlier.cpus.max(stated_cpus.unwrap_or(0))),
                nodes: nodes.map_or(earlier.nodes, String::from),
                node: name(variable("SLURMD_NODENAME")).unwrap_or(earlier.node),
                leader: leader.unwrap_or(earlier.leader),
                sluid: place
                    .map(|place| place.id)
                    .filter(|name| !is_number(name))
                    .map_or(earlier.sluid, String::from),
            }
        });
        let of_roots_job = name(variable("SLURM_JOB_USER")).filter(|_| process.uid == Some(0));
        let of_cgroup = place.and_then(|place| place.uid).map(|uid| self.user(uid));
        process.user = of_cgroup
            .or(of_roots_job)
            .or_else(|| Some(self.user(process.uid?)))
            .unwrap_or_default();
    }

    fn user(&mut self, uid: u32) -> String {
        if self.users.len() == MAX_REMEMBERED {
            self.users.clear();
        }
        self.users.entry(uid).or_insert_with(|| user_name(uid)).clone()
    }
}

/// The name of a user, or else the number. It is safe as a file's name.
pub fn user_name(uid: u32) -> String {
    User::from_uid(uid.into())
        .ok()
        .flatten()
        .map(|user| user.name)
        .filter(|name| is_name(name))
        .unwrap_or(uid.to_string())
}

fn is_number(text: &str) -> bool {
    (1..=10).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && !text.starts_with('.')
        && text.chars().all(|c| c.is_alphanumeric() || "._-@+".contains(c))
}

/// The job in a line of `/proc/PID/cgroup`, and its folder. A user can name their own cgroups as they like.
fn trusted_place(line: &str) -> Option<(PathBuf, Place<'_>)> {
    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
    let place = place(path)?;
    let hybrid = Path::new(CGROUPS).join(if controllers.is_empty() {
        "unified"
    } else {
        controllers.trim_start_matches("name=")
    });
    let folder = if hybrid.exists() { hybrid } else { CGROUPS.into() }
        .join(place.folder.trim_start_matches('/'));
    let is_a_users = folder
        .ancestors()
        .skip(1)
        .take(2)
        .any(|above| above.metadata().is_ok_and(|above| above.uid() != 0));
    (!is_a_users).then_some((folder, place))
}

/// `slurm[_NODE]/uid_U/job_J/step_S` in version 1, and `[NODE_]slurmstepd.scope/job_J/step_S` in version 2.
fn place(path: &str) -> Option<Place<'_>> {
    let parts: Vec<_> = path.split('/').collect();
    (1..parts.len()).find_map(|index| {
        let (above, own) = (parts[index - 1], parts[index]);
        let is_under_slurm = index > 1 && parts[index - 2].split('_').next() == Some("slurm");
        let uid =
            above.strip_prefix("uid_").and_then(|uid| uid.parse().ok()).filter(|_| is_under_slurm);
        (uid.is_some() || above.ends_with("slurmstepd.scope")).then_some(())?;
        let is_sluid = own.len() == 14
            && own.starts_with('s')
            && own.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let id = own.strip_prefix("job_").filter(|id| is_number(id)).or(is_sluid.then_some(own))?;
        let folder = &path[..parts[..=index].iter().map(|part| part.len() + 1).sum::<usize>() - 1];
        Some(Place {
            folder,
            id,
            step: parts.get(index + 1).and_then(|step| step.strip_prefix("step_")),
            uid,
        })
    })
}

/// Counts `0-3,8`. An empty list is no limit, and so no count.
fn count_cpus(list: &str) -> Option<u32> {
    let sizes = list.trim().split(',').map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    });
    sizes.sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_slurms_layouts_is_known() {
        let found = |path| place(path).map(|place| (place.id, place.step, place.uid));
        assert_eq!(
            found("/slurm_n1/uid_1000/job_42/step_0/task_3"),
            Some(("42", Some("0"), Some(1000)))
        );
        assert_eq!(
            found("/system.slice/slurmstepd.scope/job_7/step_batch/user/task_0"),
            Some(("7", Some("batch"), None))
        );
        assert_eq!(
            found("/hpc.slice/n1_slurmstepd.scope/sEKNKTV3WPV500/step_extern/slurm"),
            Some(("sEKNKTV3WPV500", Some("extern"), None))
        );
        assert_eq!(
            found("/slurm/uid_5/job_1/step_2/slurmstepd.scope/job_9"),
            Some(("1", Some("2"), Some(5)))
        );
        assert_eq!(
            place("/a/slurmstepd.scope/job_7/step_1").unwrap().folder,
            "/a/slurmstepd.scope/job_7"
        );
        for other in [
            "/",
            "/user.slice/job_7",
            "/system.slice/slurmstepd.scope/system",
            "/uid_5/job_7",
            "/slurmstepd.scope/job_x",
        ] {
            assert_eq!(found(other), None, "{other}");
        }
        assert_eq!(["0-3,8\n", "\n"].map(count_cpus), [Some(5), None]);
    }
}
