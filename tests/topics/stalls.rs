//! A launched job runs to its end while the profiler can write nothing.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use bprof_harness::{Profile, Running, build, number, run, wait_until};
use nix::fcntl::{FcntlArg, fcntl};

use crate::{assert_contains, count, is_guest, profile, ready};

/// With no budget, every call is either in the recording or lost.
const FLAGS: &str = "--overhead off";

/// Where the guest's first process mounts a file system on a disk in memory.
const GUEST_DISK: &str = "/disk";

/// It makes calls for long enough to fill any queue of chunks, and then forks and execs.
/// Each child loads an OpenMP runtime, which is where a launched process may be paused.
fn job(seconds: u32) -> [String; 4] {
    let program = build("restless", "gcc -O2 restless.c");
    let child = build("forks", "gcc -O2 -Wl,--no-as-needed -fopenmp forks.c");
    [program, seconds.to_string(), child, "0".into()]
}

/// Lets the job go, and gives the number of calls that it has made by the time that it has exited.
fn run_to_end(profiler: &mut Running) -> f64 {
    let stat = format!("/proc/{}/stat", profiler.stdout().split(' ').next().unwrap());
    profiler.close_input();
    // A profiler that is stalled may leave it unreaped.
    wait_until("the job has exited, while the profiler is stalled", || {
        fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "))
    });
    let printed = profiler.stdout();
    let calls = printed.lines().find_map(|line| line.strip_suffix(" calls")?.parse().ok());
    calls.unwrap_or_else(|| panic!("the job failed: {printed}"))
}

fn assert_every_call_is_counted_or_said_to_be_lost(profile: &Profile, made: f64) {
    let (summary, tree) = (profile.summary(), profile.view("tree"));
    let (counted, lost) = (count(&tree, "pwrite"), number(&summary, "lost_events"));
    assert_eq!(summary["cut_short"], false);
    assert!(
        counted > 0.0 && counted <= made && counted + lost >= made,
        "{counted} of {made} calls were counted, and {lost} events lost"
    );
    if counted < made {
        assert_contains(&tree.notes, &["lost"]);
    }
}

#[test]
fn a_full_pipe_for_the_profilers_messages_does_not_reach_the_job() {
    let (profile, (mut reader, mut writer)) = (profile(), io::pipe().unwrap());
    let capacity = fcntl(&writer, FcntlArg::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![b'\n'; capacity as usize]).unwrap();
    let mut launcher = profile.launcher(FLAGS, &job(3));
    // SAFETY: dup2 may be called after a fork, and the closure keeps the descriptor open.
    unsafe {
        launcher.pre_exec(move || {
            libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO);
            Ok(())
        })
    };
    let mut profiler = ready(&mut launcher);
    drop(launcher);
    let made = run_to_end(&mut profiler);

    let messages = std::thread::spawn(move || io::read_to_string(&mut reader).unwrap());
    profiler.finish().succeeded();
    assert_contains(&messages.join().unwrap(), &["101 processes"]);
    assert_every_call_is_counted_or_said_to_be_lost(&profile, made);
}

/// Keeps the guest's disk frozen until it is dropped. Every write to it then blocks, and cannot be killed.
struct Frozen;

impl Frozen {
    fn new() -> Self {
        assert!(is_guest(), "run this with `cargo xtask vmtest`");
        run(Command::new("fsfreeze").args(["--freeze", GUEST_DISK])).succeeded();
        Self
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        run(Command::new("fsfreeze").args(["--unfreeze", GUEST_DISK]));
    }
}

#[test]
#[ignore = "it runs in the QEMU guest"]
fn a_frozen_file_system_does_not_reach_the_job() {
    assert!(is_guest(), "run this with `cargo xtask vmtest`");
    let profile = Profile::under(crate::PROFILER, GUEST_DISK);
    let mut profiler = ready(&mut profile.launcher(FLAGS, &job(10)));
    let (frozen, witness) = (Frozen::new(), profile.scratch().join("witness"));
    let writer = std::thread::spawn(|| File::create(witness).map(drop));
    let made = run_to_end(&mut profiler);
    assert!(!writer.is_finished(), "the file system was not frozen");

    drop(frozen);
    writer.join().unwrap().unwrap();
    profiler.finish().succeeded();
    assert_every_call_is_counted_or_said_to_be_lost(&profile, made);
}
