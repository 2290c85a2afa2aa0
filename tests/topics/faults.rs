//! The fault matrix. In each case the target runs on, the recording opens, each loss is counted, and
//! aya finds none of the profiler's BPF objects left.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use bprof_harness::{Finished, Mpi, Profile, Running, build, frame_names, number, run, wait_until};

use crate::{
    PROFILER, assert_contains, assert_near, calls, count, family, mishaps, profile, ready,
};

const TRACE: &str = "--overhead off --probes none --function mishaps:traced";

/// A profiler, and the ids of the BPF objects that it held.
pub struct Watched {
    pub profile: Profile,
    profiler: Running,
    held: BTreeSet<(&'static str, u32)>,
}

fn loaded() -> BTreeSet<(&'static str, u32)> {
    let programs =
        aya::programs::loaded_programs().flatten().map(|program| ("prog_id:", program.id()));
    let maps = aya::maps::loaded_maps().flatten().map(|map| ("map_id:", map.id()));
    programs
        .chain(maps)
        .chain(aya::programs::loaded_links().flatten().map(|link| ("link_id:", link.id)))
        .collect()
}

impl Watched {
    pub fn attach(flags: &str, pid: u32) -> Self {
        let profile = profile();
        Self::of(profile.attach(flags, pid), profile)
    }

    /// `script` ends by running `$@`, which is the profiler.
    pub fn attach_by(script: &str, flags: &str, pid: u32) -> Self {
        let (profile, mut shell) = (profile(), Command::new("unshare"));
        shell
            .args([
                "--mount",
                "sh",
                "-c",
                script,
                "sh",
                PROFILER,
                "-o",
                "out",
                "-p",
                &pid.to_string(),
            ])
            .args(flags.split_whitespace());
        let mut profiler =
            Running::start(shell.current_dir(profile.scratch()).env_remove("SUDO_UID"));
        profiler.wait_for("Ctrl-C finishes");
        Self::of(profiler, profile)
    }

    fn of(profiler: Running, profile: Profile) -> Self {
        let descriptors =
            fs::read_dir(format!("/proc/{}/fdinfo", profiler.pid())).unwrap().flatten();
        let about: String =
            descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect();
        let ids = |kind: &'static str| {
            about
                .lines()
                .filter_map(move |line| Some((kind, line.strip_prefix(kind)?.trim().parse().ok()?)))
        };
        let held: BTreeSet<_> =
            ["prog_id:", "map_id:", "link_id:"].into_iter().flat_map(ids).collect();
        wait_until("aya sees each kind of object", || {
            held.intersection(&loaded()).map(|(kind, _)| kind).collect::<BTreeSet<_>>().len() == 3
        });
        Self { profile, profiler, held }
    }

    fn end(&mut self) -> Finished {
        let finished = self.profiler.finish();
        wait_until("the kernel has freed everything", || self.held.is_disjoint(&loaded()));
        finished
    }

    /// Lets the target go on, and waits for both.
    #[track_caller]
    pub fn finish(mut self, mut target: Running) -> Profile {
        target.finish().succeeded();
        self.end().succeeded();
        assert_eq!(self.profile.summary()["cut_short"], false);
        self.profile
    }
}

pub fn mishap(arguments: &str) -> Running {
    ready(Command::new(mishaps()).args(arguments.split(' ')))
}

/// Checks that the workload's last 0.2 s have whole stacks with names, and that its last call was seen.
#[track_caller]
pub fn assert_is_whole(profile: &Profile) {
    let is_whole = |row: &serde_json::Value| {
        row["complete"] == true && frame_names(row).contains(&"plain_work")
    };
    assert_near(profile.view("stacks").sum("exclusive_s", is_whole), 0.2, 0.1);
    assert_eq!(count(&profile.view("tree"), "traced"), 1.0);
}

#[test]
fn sigkill_loses_two_seconds_at_most() {
    let mut target = ready(Command::new(family()).arg("endless"));
    let (mut watched, began) = (Watched::attach("", target.pid()), Instant::now());
    std::thread::sleep(Duration::from_millis(3700));
    let lived = began.elapsed().as_secs_f64();
    watched.profiler.signal(libc::SIGKILL);
    watched.end();
    let functions = watched.profile.view("functions");
    assert!(number(&watched.profile.summary(), "duration_s") > lived - 2.0 && !target.has_exited());
    assert!(number(functions.row("name", "endless_work"), "coverage_pct") > 50.0);
    assert_contains(&functions.notes, &["cut short"]);
    assert_contains(&watched.profile.report("--format csv").stderr, &["cut short"]);
}

#[test]
fn sigstop_overflows_the_ring_and_every_lost_event_is_counted() {
    let mut target = ready(Command::new(calls()).args(["flood", "1500000"]));
    let watched = Watched::attach(
        "--overhead off --no-waits -F 1 --probes none --function calls:hot --set USE_PERFETTO=off",
        target.pid(),
    );
    watched.profiler.signal(libc::SIGSTOP);
    target.finish().succeeded();
    watched.profiler.signal(libc::SIGCONT);
    let tree = watched.finish(target).view("tree");
    let lost = tree
        .notes
        .lines()
        .find_map(|note| note.split_once(" entries and exits were lost"))
        .unwrap()
        .0
        .parse::<f64>()
        .unwrap();
    assert_eq!(2.0 * count(&tree, "hot") - tree.sum("partial", |_| true) + lost, 3_000_000.0);
}

#[test]
fn sigstop_does_not_stop_a_launched_command() {
    let (profile, script) = (
        profile(),
        format!("echo ready; read line; for n in 1 2 3; do {} brief; done; echo ended", family()),
    );
    let mut watched =
        Watched::of(ready(&mut profile.launcher("", &["sh", "-c", &script])), profile);
    watched.profiler.signal(libc::SIGSTOP);
    watched.profiler.send("go\n");
    watched.profiler.wait_for("ended");
    watched.profiler.signal(libc::SIGCONT);
    watched.end().succeeded();
    assert_eq!(watched.profile.summary()["processes"], 4);
}

#[test]
fn a_disk_that_fills_keeps_what_was_written() {
    let mut target = ready(Command::new(family()).arg("endless"));
    let mut watched = Watched::attach_by(
        "mkdir out && mount -t tmpfs -o size=256k none out && exec \"$@\"",
        "-F 999",
        target.pid(),
    );
    let inside = format!("/proc/{}/cwd/out", watched.profiler.pid());
    let mut recording = fs::File::open(format!("{inside}/recording.bprof")).unwrap();
    wait_until("samples are on the disk", || {
        run(watched.profile.command().args(["report", &inside])).stdout.contains("endless_work")
    });
    fs::write(format!("{inside}/filler"), vec![0; 256 << 10]).unwrap_err();
    let finished = watched.end();
    assert!(finished.status.code() == Some(1) && !target.has_exited());
    assert_contains(&finished.stderr, &["cannot write the recording", "No space left"]);
    std::io::copy(&mut recording, &mut fs::File::create(watched.profile.recording()).unwrap())
        .unwrap();
    assert_contains(&watched.profile.report("").succeeded().stdout, &["endless_work", "cut short"]);
}

#[test]
fn a_closed_pipe_ends_neither_a_recording_nor_a_report_badly() {
    let target = mishap("plain");
    let watched = Watched::attach_by(
        "mkfifo pipe; head -1 < pipe >&2 & exec \"$@\" 2> pipe",
        TRACE,
        target.pid(),
    );
    let profile = watched.finish(target);
    assert_is_whole(&profile);
    let closed = |command: &mut Command| {
        command.stdout(std::io::pipe().map(|(_, writer)| writer).unwrap()).output().unwrap()
    };
    for flags in
        ["report out --view stacks", "report out --format csv", "export out --format html -o -"]
    {
        let ended = closed(profile.command().args(flags.split(' ')));
        assert!(
            ended.status.success() && !String::from_utf8_lossy(&ended.stderr).contains("panic"),
            "{ended:?}"
        );
    }
}

#[test]
fn descriptors_run_out() {
    let target = mishap("threads 300");
    let profile = Watched::attach_by("ulimit -n 200 && exec \"$@\"", "--probes none", target.pid())
        .finish(target);
    let functions = profile.view("functions");
    assert_contains(&functions.notes, &["threads have no samples", "ulimit -n"]);
    assert_near(number(functions.row("name", "plain_work"), "time_s"), 0.2, 0.1);
}

#[test]
fn the_map_of_files_overflows() {
    let mut target = mishap("files 8300");
    let watched = Watched::attach(TRACE, target.pid());
    target.send("go\n");
    wait_until("the loss is noted", || {
        watched.profile.report("--view functions --format json").stdout.contains("limit of 8,192")
    });
    assert_is_whole(&watched.finish(target));
}

#[test]
fn the_map_of_processes_overflows() {
    bprof_harness::alone();
    let target = mishap("crowd 16500");
    let profile = Watched::attach("--probes none --no-waits --set USE_TIMEMORY=off", target.pid())
        .finish(target);
    let summary = profile.view("summary");
    assert_contains(&summary.notes, &["reports of forks and exits were lost"]);
    assert!(
        number(&summary.rows[0], "processes") == 16384.0
            && number(&summary.rows[0], "lost_events") >= 117.0,
        "{summary:?}"
    );
}

#[test]
fn the_target_exits_or_execs_during_the_attach() {
    for execs in [0, 50, 150, 300] {
        let (profile, mut target) = (
            profile(),
            Running::start(Command::new(mishaps()).args(["execs", &execs.to_string()])),
        );
        let mut profiler =
            Running::start(profile.recorder("").args(["-p", &target.pid().to_string()]));
        target.finish().succeeded();
        let finished = profiler.finish();
        match finished.status.code() {
            Some(0) => assert_eq!(profile.summary()["cut_short"], false),
            _ => assert!(
                finished.stderr.contains("there is no process") && !profile.folder().exists(),
                "{finished:?}"
            ),
        }
    }
    let mut target = Running::start(Command::new(mishaps()).args(["execs", "1000000"]));
    let mut watched = Watched::attach("-F 999", target.pid());
    watched.profiler.wait_for("1 s, ");
    watched.profiler.signal(libc::SIGINT);
    watched.end().succeeded();
    assert!(watched.profile.summary()["processes"] == 1 && !target.has_exited());
}

#[test]
fn the_target_has_lost_its_main_thread() {
    let target = mishap("leaderless");
    wait_until("it is a zombie", || {
        fs::read_to_string(format!("/proc/{}/stat", target.pid())).unwrap().contains(") Z ")
    });
    let profile = Watched::attach(TRACE, target.pid()).finish(target);
    assert_near(
        profile
            .view("stacks")
            .sum("exclusive_s", |row| frame_names(row).ends_with(&["survivor", "plain_work"])),
        0.2,
        0.1,
    );
    assert_eq!(count(&profile.view("tree"), "traced"), 1.0);
}

#[test]
fn probes_that_are_attached_singly_cover_what_is_named_for_dlsym_and_say_what_they_miss() {
    let program = Mpi::Mpich.build("looked_up", "mpicc -O2 -pthread looked_up.c");
    let target = ready(Command::new(program).env("UCX_TLS", "self"));
    let profile = Watched::attach("--overhead off --probes mpi", target.pid()).finish(target);
    let tree = profile.view("tree");
    assert_eq!([count(&tree, "MPI_Comm_rank"), count(&tree, "MPI_Comm_size")], [3.0, 5.0]);
    assert_contains(
        &tree.notes,
        &["only on the functions that the program's files import or name"],
    );
}

#[test]
fn probes_outlive_each_thread_through_which_they_were_placed() {
    let mut target = mishap("relay");
    let watched = Watched::attach(TRACE, target.pid());
    for thread in 0..3 {
        target.send("\n");
        // At 50 calls a second, these outlast what is left of the breakpoints of the thread before.
        wait_until(&format!("thread {thread} has been traced for a while"), || {
            let chunks = crate::chunks(&watched.profile.recording());
            let calls = chunks.iter().flat_map(|chunk| &chunk.calls);
            calls.filter(|it| it.thread == thread).flat_map(|it| it.iter()).count() > 40
        });
    }
    let tree = watched.finish(target).view("tree");
    assert_eq!(tree.rows.iter().filter(|row| row["name"] == "traced").count(), 3);
}

#[test]
fn the_target_forks_in_a_storm() {
    let target = mishap("storm 2000");
    let profile =
        Watched::attach(&format!("{TRACE} --set USE_TIMEMORY=off"), target.pid()).finish(target);
    assert_eq!(profile.summary()["processes"], 2001);
    assert_is_whole(&profile);
}

#[test]
fn the_target_has_2000_threads_and_our_soft_limit_is_1024_descriptors() {
    let target = mishap("threads 2000");
    let profile =
        Watched::attach_by("ulimit -Sn 1024 && exec \"$@\"", TRACE, target.pid()).finish(target);
    let summary = profile.view("summary");
    assert!(
        summary.rows[0]["threads"] == 2001
            && summary.rows[0]["lost_events"] == 0
            && !summary.notes.contains("have no samples"),
        "{summary:?}"
    );
    assert_eq!(count(&profile.view("tree"), "traced"), 2001.0);
}

#[test]
fn a_pid_is_used_twice() {
    let target = ready(Command::new("unshare").args(["--pid", "--fork", &mishaps(), "reuse"]));
    let profile = Watched::attach("", target.pid()).finish(target);
    assert_eq!(profile.summary()["processes"], 4);
    // The pid is the same only within its namespace.
    let inside = profile.scratch().join("inside");
    run(Command::new("unshare")
        .args(["--pid", "--fork", "--mount-proc", PROFILER, "-o"])
        .arg(&inside)
        .args(["--", &mishaps(), "reuse"]))
    .succeeded();
    let (categories, functions) =
        (profile.view_of("../inside", "categories"), profile.view_of("../inside", "functions"));
    let processes: Vec<_> =
        categories.rows.iter().filter(|row| row["level"] == "process").collect();
    assert!(
        processes.len() == 3
            && processes[1]["id"] == processes[2]["id"]
            && number(processes[1], "id") < 100.0,
        "{processes:?}"
    );
    for (process, name) in processes[1..].iter().zip(["first_life", "second_life"]) {
        assert_near(number(process, "time_s"), number(functions.row("name", name), "time_s"), 0.03);
    }
}

#[test]
fn the_binary_is_gone_or_out_of_reach() {
    let (here, other) = (mishaps(), family());
    for setup in [
        "cp $0 mishaps; (started; rm mishaps; echo changed) & exec ./mishaps plain",
        "cp $0 mishaps; (started; cp $1 new; mv new mishaps; echo changed) & exec ./mishaps plain",
        "mount -t tmpfs none . && cd $PWD && mkdir low up work both && cp $0 low && mount -t \
         overlay none -o lowerdir=low,upperdir=up,workdir=work both && echo changed && exec \
         both/mishaps plain",
        "mount -t tmpfs none /mnt && cp $0 /mnt && echo changed && exec unshare --pid --fork \
         --mount-proc /mnt/mishaps plain",
    ] {
        let scratch = profile();
        let mut target = ready(
            Command::new("unshare")
                .args([
                    "--mount",
                    "sh",
                    "-c",
                    &format!(
                        "started() {{ until readlink /proc/$$/exe | grep -q mishaps; do :; done; \
                         }}; {setup}"
                    ),
                    &here,
                    &other,
                ])
                .current_dir(scratch.scratch()),
        );
        target.wait_for("changed");
        assert_is_whole(&Watched::attach(TRACE, target.pid()).finish(target));
    }
}

#[test]
fn a_library_is_truncated_in_place() {
    let scratch = profile();
    let library = scratch.share(&build(
        "first_plugin.so",
        "gcc -O2 -g -shared -fPIC -DNAME=first_plugin -DFRAME_BYTES=200 plugin.c",
    ));
    let target = mishap(&format!("truncate {library}"));
    let profile = Watched::attach(TRACE, target.pid()).finish(target);
    assert_is_whole(&profile);
    assert!(profile.view("libraries").sum("samples", |row| row["path"] == library.as_str()) > 30.0);
}

#[test]
fn two_profilers_watch_one_target_and_one_is_killed() {
    let mut target = mishap("plain");
    let [first, second, mut killed] = [(); 3].map(|()| Watched::attach(TRACE, target.pid()));
    killed.profiler.signal(libc::SIGKILL);
    killed.end();
    target.finish().succeeded();
    for mut watched in [first, second] {
        watched.end().succeeded();
        assert_is_whole(&watched.profile);
    }
}
