//! Through the real sudo, as a user who exists only in a private mount namespace.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use bprof_harness::{Finished, Profile, run};

use crate::{PROFILER, assert_contains, profile};

const UID: u32 = 61234;

/// Runs `script` in the user's shell and home folder. They have one group that no file lists.
fn as_user(profile: &Profile, sudo_defaults: &str, script: &str) -> Finished {
    let setup = format!(
        "set -e
         mkdir etc home private && chmod 755 . && chmod 700 private home && chown {UID} home
         cp {PROFILER} prof && cp /etc/passwd /etc/group etc
         echo \"tester:x:{UID}:{UID}::$PWD/home:/bin/sh\" >> etc/passwd
         echo 'tester:x:{UID}:' >> etc/group
         printf 'root:*:19000::::::\\ntester:*:19000::::::\\n' > etc/shadow
         printf 'Defaults \
         env_reset,!fqdn,!syslog,secure_path=/usr/bin:/bin{sudo_defaults}\\ntester ALL=(ALL) \
         NOPASSWD:SETENV: ALL\\n' > etc/sudoers
         chmod 440 etc/sudoers
         for file in etc/*; do mount --bind $file /$file; done
         cd home
         exec setpriv --reuid {UID} --regid {UID} --groups {UID},61999 env -i HOME=$PWD \
         PATH=/usr/bin:/bin bash -c \"$0\""
    );
    run(Command::new("unshare")
        .args(["--mount", "sh", "-c", &setup, script])
        .current_dir(profile.scratch()))
}

const COMPARE: &str = r#"
    mkdir bin
    printf '#!/bin/bash\nid; umask; ulimit -Sa; env | grep -vE "^(_|SHLVL|EXTRA)=" | sort\n' > bin/show
    chmod +x bin/show
    export PATH=$HOME/bin:$PATH LD_LIBRARY_PATH=/opt/module/lib OMP_NUM_THREADS=3 'ODD=two
lines'
    ulimit -Ss 20000 -Sn 777
    umask 027
    show > direct
    sudo ../prof -o out -- show > profiled
    sudo EXTRA=through ../prof -o extra -- printenv EXTRA > extra.txt
    true"#;

#[track_caller]
fn assert_same_as_without_sudo(profile: &Profile) {
    let home = profile.scratch().join("home");
    let read = |name| fs::read_to_string(home.join(name)).unwrap().replace('\r', "");
    assert_contains(
        &read("direct"),
        &["uid=61234", "61999", "0027", "20000", "777", "OMP_NUM_THREADS=3", "/opt/module/lib"],
    );
    assert_eq!(read("profiled"), read("direct"));
    assert_eq!(read("extra.txt"), "through\n");
    for (path, mode) in [("out", 0o700), ("out/recording.bprof", 0o600), ("out/report.html", 0o600)]
    {
        let file = fs::metadata(home.join(path)).unwrap();
        assert_eq!((file.uid(), file.gid(), file.mode() & 0o777), (UID, UID, mode), "{path}");
    }
}

#[test]
fn a_command_runs_as_it_would_in_the_users_shell() {
    let profile = profile();
    as_user(&profile, "", COMPARE).succeeded();
    assert_same_as_without_sudo(&profile);
}

#[test]
fn the_same_holds_when_sudo_has_a_terminal_of_its_own() {
    let profile = profile();
    fs::write(profile.scratch().join("compare.sh"), COMPARE).unwrap();
    as_user(&profile, ",use_pty", "script -qec 'bash ../compare.sh' /dev/null").succeeded();
    assert_same_as_without_sudo(&profile);
}

#[test]
fn output_goes_only_where_the_user_can_write() {
    let profile = profile();
    let finished = as_user(
        &profile,
        "",
        "ln -s ../private link; sudo ../prof -o link/out -- touch ran; exit $?",
    );
    assert_eq!(finished.status.code(), Some(1));
    assert_contains(&finished.stderr, &["cannot write to link/out", "Permission denied", "-o"]);
    assert!(
        !profile.scratch().join("private/out").exists()
            && !profile.scratch().join("home/ran").exists()
    );
}
