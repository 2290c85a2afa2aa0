//! The Slurm cluster of `tests/cluster/start.sh`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use crate::{Cgroup, Profile, Running, repository, run};

/// Real daemons in namespaces of their own. They end when this is dropped.
pub struct Cluster {
    unshare: Running,
    folder: PathBuf,
    /// It has the daemons and the jobs, and nothing else.
    pub cgroup: Cgroup,
}

impl Cluster {
    /// Starts one in the profile's scratch folder, which its nodes share, and waits until both are idle.
    pub fn start(profile: &Profile) -> Self {
        let (folder, cgroup, script) = (
            profile.scratch().to_owned(),
            Cgroup::default(),
            repository().join("tests/cluster/start.sh"),
        );
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o1777)).unwrap();
        let mut command = cgroup.command(
            "",
            &["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"],
        );
        let mut unshare = Running::start(command.arg(script).arg(&folder));
        unshare.wait_for("ready");
        Self { unshare, folder, cgroup }
    }

    /// The command that runs `script` as root on `head`, `n1` or `n2`.
    pub fn on(&self, host: &str, script: &str) -> Command {
        let head = children(self.unshare.pid())[0];
        let is_node = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .unwrap_or_default()
                .contains(&format!("hostname {host};"))
        };
        let first =
            children(head).into_iter().find(is_node).map_or(head, |unshare| children(unshare)[0]);
        let mut command = Command::new("nsenter");
        command.args([
            "--net",
            "--uts",
            "--mount",
            "--pid",
            "--target",
            &first.to_string(),
            "sh",
            "-c",
            &format!("cd \"$HOME\" && {script}"),
        ]);
        command
            .env("HOME", &self.folder)
            .env("SLURM_CONF", self.folder.join("slurm.conf"))
            .env("UCX_TLS", "tcp,self")
            .env_remove("SUDO_UID");
        // Nothing outside can be reached, a proxy included.
        command.env("no_proxy", "*");
        command
    }

    /// Submits a job of the user `nobody` for both nodes, waits until it runs, and gives its id.
    pub fn submit(&self, script: &str) -> String {
        let submit = format!(
            "setpriv --reuid nobody --regid nogroup --clear-groups sbatch --parsable --nodes 2 --exclusive --account physics --wrap '{script}'"
        );
        let wait = "until [ -e slurm-$id.out ]; do sleep 0.1; done";
        run(&mut self.on("head", &format!("id=$({submit}) && {wait} && echo $id")))
            .succeeded()
            .stdout
            .trim()
            .into()
    }
}

fn children(pid: u32) -> Vec<u32> {
    fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))
        .unwrap()
        .split_whitespace()
        .map(|pid| pid.parse().unwrap())
        .collect()
}
