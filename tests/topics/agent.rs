//! The agent, on a cgroup that is laid out as Slurm's are.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use bprof_harness::{
    Agent, Cgroup, Profile, Running, View, number, repository, run, text, wait_until,
};
use serde_json::json;

use crate::{PROFILER, assert_contains, assert_near, calls, family, files_in, profile};

pub const ANN: u32 = 61001;
pub const BEN: u32 = 61002;
const UNIT: &str = include_str!("../../deploy/bpftrace-prof-agent.service");

pub fn job(cgroup: &Cgroup, id: u32, uid: u32, words: &[&str]) -> Command {
    let mut command =
        cgroup.command(&format!("slurmstepd.scope/job_{id}/step_0/user/task_0"), words);
    command
        .uid(uid)
        .gid(uid)
        .env("SLURM_JOB_ID", id.to_string())
        .env("SLURM_CPUS_ON_NODE", "2")
        .env("SLURM_JOB_ACCOUNT", "physics");
    command
}

/// Leaves the command only the capabilities that the systemd unit does, less the one that the manual lets go, and its priority.
pub fn as_in_the_unit(command: &mut Command) -> &mut Command {
    let known = [
        (0, "CHOWN"),
        (2, "DAC_READ_SEARCH"),
        (6, "SETGID"),
        (7, "SETUID"),
        (19, "SYS_PTRACE"),
        (21, "SYS_ADMIN"),
        (38, "PERFMON"),
        (39, "BPF"),
        (40, "CHECKPOINT_RESTORE"),
    ];
    let line = UNIT.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).unwrap();
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let kept: Vec<u64> = line
        .split(' ')
        .filter(|&name| name != "CAP_SYS_ADMIN" || paranoia.trim().parse::<i32>().unwrap() > 2)
        .map(|name| known.iter().find(|(_, known)| name[4..] == **known).unwrap().0)
        .collect();
    let nice = UNIT.lines().find_map(|line| line.strip_prefix("Nice="));
    let nice = nice.map_or(0, |nice| nice.parse().unwrap());
    // SAFETY: the closure makes system calls that take no pointers.
    unsafe {
        command.pre_exec(move || {
            libc::setpriority(libc::PRIO_PROCESS, 0, nice);
            (0..64u64)
                .filter(|number| !kept.contains(number))
                .for_each(|number| _ = libc::prctl(libc::PR_CAPBSET_DROP, number));
            Ok(())
        })
    }
}

pub fn start(profile: &Profile, cgroup: &Cgroup, flags: &str) -> Agent {
    Agent::start(&mut Agent::command(profile, &format!("--cgroup {} {flags}", cgroup.path())))
}

pub fn parts(profile: &Profile, job: &str) -> Vec<PathBuf> {
    let hosts =
        fs::read_dir(profile.folder().join("jobs").join(job)).into_iter().flatten().flatten();
    let mut parts: Vec<_> = hosts
        .flat_map(|host| fs::read_dir(host.path()))
        .flatten()
        .flatten()
        .map(|part| part.path())
        .collect();
    parts.sort();
    parts
}

#[test]
fn each_job_has_its_series_its_figures_and_a_recording_that_only_its_owner_reads() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let [calls, family, profiler] =
        [&calls(), &family(), PROFILER].map(|program| profile.share(program));
    let agent = Agent::start(as_in_the_unit(&mut Agent::command(
        &profile,
        &format!("--cgroup {} -F 199 --linger 3s", cgroup.path()),
    )));
    // SAFETY: getpriority takes no pointers.
    assert_eq!(unsafe { libc::getpriority(libc::PRIO_PROCESS, agent.process.pid()) }, -10);
    let _endless = Running::start(
        job(&cgroup, 8, BEN, &[&family, "endless"]).env("SLURM_JOB_ACCOUNT", "biology"),
    );
    let mut finite = Running::start(&mut job(
        &cgroup,
        7,
        ANN,
        &["sh", "-c", "sleep 0.3; $0 work 1; read line; true", &calls],
    ));
    // By then the other job has done its one second, which is counted whole only if it was found at once.
    agent.wait_for_metric(&["cpu_seconds_total", "\"8\""], |seconds| seconds > Some(3.0));
    let seconds = ["cpu_seconds_total", "slurm_job_id=\"7\"", "category=\"binary\""];
    assert_near(agent.metric(&seconds).unwrap(), 1.0, 0.15);
    assert_eq!(agent.metric(&["allocated_cores", "\"7\""]), Some(2.0));
    assert_eq!(
        agent.metric(&["job_info", "\"8\"", "user=\"61002\"", "account=\"biology\""]),
        Some(1.0)
    );
    assert!(
        agent.metric(&["agent_cpu_seconds_total"]) > Some(0.0)
            && agent.metric(&["agent_lost_events_total"]) == Some(0.0)
    );
    assert_eq!(agent.get("/healthz"), "ok\n");
    let mut promtool = Running::start(Command::new("promtool").args(["check", "metrics"]));
    promtool.send(&agent.get("/metrics"));
    promtool.finish().succeeded();
    assert_eq!(View::parse("jobs", &agent.get("/jobs")).row("job", "7")["user"], "61001");

    let profile_for = |uid: u32| {
        let fetch = format!(
            "curl -sf --noproxy '*' 'http://{}/debug/pprof/profile?seconds=2'",
            agent.address
        );
        let script = format!(
            "setpriv --reuid {uid} {fetch} > cpu.gz && go tool pprof -symbolize=none -raw cpu.gz"
        );
        run(Command::new("sh").args(["-c", &script]).current_dir(profile.scratch()))
            .succeeded()
            .stdout
    };
    [0, BEN]
        .into_iter()
        .for_each(|uid| assert_contains(&profile_for(uid), &["endless_work", "slurm_job_id:[8]"]));
    assert!(!profile_for(ANN).contains("family"));

    finite.finish().succeeded();
    agent.wait_for_metric(&["slurm_job_id=\"7\""], |any| any.is_none());
    let report_as = |uid| {
        run(Command::new(&profiler)
            .args(["report", "out/jobs/7-61001", "--view", "functions"])
            .current_dir(profile.scratch())
            .uid(uid)
            .gid(uid))
    };
    assert_contains(&report_as(ANN).succeeded().stdout, &["inert_work"]);
    assert_contains(&report_as(BEN).stderr, &["Permission denied"]);
    let part = &parts(&profile, "7-61001")[0];
    assert_eq!(
        (part.metadata().unwrap().uid(), part.metadata().unwrap().mode() & 0o777),
        (ANN, 0o400)
    );
    let mut reader = bprof_recording::Reader::new(fs::File::open(part).unwrap()).unwrap();
    let recorded =
        format!("{:?}", std::iter::from_fn(|| reader.next_chunk().unwrap()).collect::<Vec<_>>());
    assert!(
        reader.ending() == bprof_recording::Ending::Finished
            && !["family", "endless", "biology"].iter().any(|theirs| recorded.contains(theirs))
    );

    agent.stop();
    let (jobs, summary) = (
        profile.view("jobs --since 7d"),
        profile.view_of("jobs/7-61001", "summary").rows.remove(0),
    );
    let seven = jobs.row("job", "7");
    assert_near(number(seven, "useful_s"), 1.0, 0.25);
    assert_near(number(seven, "allocated_s"), 2.0 * number(&summary, "duration_s"), 4.5);
    assert_near(
        number(seven, "idle_s") + number(seven, "useful_s"),
        number(seven, "allocated_s"),
        1e-6,
    );
    assert!(text(seven, "recording").ends_with("out/jobs/7-61001"));
    assert_eq!(profile.view("jobs --by account").row("account", "biology")["job"], "8");
    assert_eq!(profile.view("jobs --since 1ms").rows.len(), 0);
    assert_contains(
        &profile.report("--view jobs --by user").succeeded().stdout,
        &["Core-seconds", "7 61001 physics"],
    );
}

#[test]
fn parts_are_one_recording_across_rolls_and_a_restart_with_the_calls_that_were_asked_for() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let calls = profile.share(&calls());
    let flags = "-F 199 --max-age 16s --function calls:hot";
    let mut agent = start(&profile, &cgroup, flags);
    let _busy = Running::start(&mut job(&cgroup, 7, ANN, &[&calls, "work", "1000"]));
    wait_until("two parts are finished", || parts(&profile, "7-61001").len() >= 3);
    let mut late =
        Running::start(&mut job(&cgroup, 7, ANN, &["sh", "-c", "sleep 0.5; $0 late", &calls]));
    late.wait_for("ready");
    std::thread::sleep(Duration::from_millis(500));
    assert_contains(&late.finish().succeeded().stdout, &["patched: 1"]);
    wait_until("the calls are on disk", || {
        crate::count(&profile.view_of("jobs/7-61001", "tree"), "hot") == 7.0
    });
    assert_contains(
        &run(&mut Agent::command(&profile, &format!("--cgroup {}", cgroup.path()))).stderr,
        &["another agent"],
    );
    agent.process.signal(libc::SIGKILL);
    agent.process.finish();

    let before = parts(&profile, "7-61001");
    let agent = start(&profile, &cgroup, "-F 199");
    wait_until("there is a new part", || parts(&profile, "7-61001").len() > before.len());
    agent.stop();
    let each = parts(&profile, "7-61001");
    assert!(each.starts_with(&before));
    let samples = |folder: &str| number(&profile.view_of(folder, "summary").rows[0], "samples");
    assert_eq!(
        samples("jobs/7-61001"),
        each.iter().map(|part| samples(part.to_str().unwrap())).sum::<f64>()
    );
    let (categories, functions) = (
        profile.view_of("jobs/7-61001", "categories"),
        profile.view_of("jobs/7-61001", "functions"),
    );
    assert_eq!(
        categories
            .rows
            .iter()
            .filter(|row| row["level"] == "thread" && number(row, "time_s") > 0.2)
            .count(),
        1
    );
    assert_eq!(
        json!([functions.rows[0]["name"], functions.rows[0]["threads"]]),
        json!(["inert_work", 1])
    );
    assert_eq!(crate::count(&profile.view_of("jobs/7-61001", "tree"), "hot"), 7.0);

    let agent = start(&profile, &cgroup, "--max-age 1s");
    wait_until("the old parts are deleted", || each.iter().all(|part| !part.exists()));
    agent.stop();
}

#[test]
fn the_size_limit_takes_from_the_user_who_has_most() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let (calls, agent) =
        (profile.share(&calls()), start(&profile, &cgroup, "-F 999 --max-size 30kB"));
    run(&mut job(&cgroup, 1, BEN, &[&calls, "work", "0.3"])).succeeded();
    let _busy = Running::start(&mut job(&cgroup, 2, ANN, &[&calls, "work", "1000"]));
    wait_until("there is a part", || !parts(&profile, "2-61001").is_empty());
    let first = parts(&profile, "2-61001").remove(0);
    wait_until("it is deleted", || !first.exists());
    agent.stop();
    assert_eq!(files_in(&profile.folder().join("jobs")), ["1-61002", "2-61001"]);
    let all = [parts(&profile, "1-61002"), parts(&profile, "2-61001")].concat();
    assert!(all.iter().map(|part| part.metadata().unwrap().len()).sum::<u64>() <= 30_200);
    assert_contains(
        &profile.view_of("jobs/2-61001", "summary").notes,
        &["s at the job's start: parts of the recording are missing", "--max-size"],
    );
}

#[test]
fn slow_oversized_and_too_many_requests_are_refused_and_capture_goes_on() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let (family, agent) = (profile.share(&family()), start(&profile, &cgroup, ""));
    let _busy = Running::start(&mut job(&cgroup, 1, ANN, &[&family, "endless"]));
    let status = |request: &str| agent.send(request).0;
    assert_eq!(status("POST /metrics HTTP/1.1\r\n\r\n"), 405);
    assert_eq!(status("GET /metrics HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n"), 413);
    assert_eq!(status("GET /debug/pprof/profile?seconds=61 HTTP/1.1\r\n\r\n"), 400);
    assert_eq!(status("GET /../etc/passwd HTTP/1.1\r\n\r\n"), 404);
    assert!(
        [0, 431].contains(&status(&format!(
            "GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n",
            "x".repeat(20_000)
        )))
    );
    assert!((0..2000).any(|_| status("GET /jobs HTTP/1.1\r\n\r\n") == 429));

    let mut silent: Vec<_> =
        (0..140).map(|_| TcpStream::connect(&agent.address).unwrap()).collect();
    silent.iter_mut().for_each(|stream| drop(std::io::copy(stream, &mut std::io::sink())));
    agent.wait_for_metric(&["cpu_seconds_total", "\"1\""], |seconds| seconds > Some(1.0));
    assert!(
        agent.metric(&["refused_requests_total"]) > Some(140.0)
            && agent.metric(&["lost_events_total"]) == Some(0.0)
    );
}

/// More connections than the agent keeps open, each of which has sent `start` and reads nothing.
fn crowd(agent: &Agent, uid: u32, start: &[u8]) -> Vec<TcpStream> {
    let each = (0..300).map(|_| {
        let mut stream = agent.connect_as(uid);
        stream.write_all(start).ok();
        stream
    });
    each.collect()
}

fn request(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\n\r\n")
}

#[test]
fn no_client_keeps_another_from_being_served() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let agent = start(&profile, &cgroup, "");
    let (short, long) =
        (request("/debug/pprof/profile?seconds=1"), request("/debug/pprof/profile?seconds=60"));
    wait_until("the agent is healthy", || agent.send(&request("/healthz")).0 == 200);
    let scrape = |uid| ["/metrics", "/healthz"].map(|path| agent.send_as(uid, &request(path)).0);
    let large = format!("GET /metrics HTTP/1.1\r\nX: {}", "x".repeat(8000));
    let with_body = "GET /jobs HTTP/1.1\r\nContent-Length: 1000000\r\n\r\nx";
    for start in ["", "GET /met", &large, with_body, &request("/jobs"), &long] {
        // Ben was there first, and is slow to ask.
        let mut early = agent.connect_as(BEN);
        let _crowd = crowd(&agent, ANN, start.as_bytes());
        let mut answer = String::new();
        early.write_all(request("/jobs").as_bytes()).unwrap();
        early.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 200"), "{start:.20}: {answer}");
        // Another program of Ann's own is served too.
        assert_eq!([0, BEN, ANN].map(scrape), [[200; 2]; 3], "{start:.20}");
    }
    assert_eq!([ANN, BEN, 0].map(|uid| agent.send_as(uid, &short).0), [429, 200, 200]);
    assert!((0..2000).any(|_| agent.send_as(ANN, &request("/metrics")).0 == 429));
    assert_eq!([0, BEN].map(scrape), [[200; 2]; 2]);
}

#[test]
fn handshakes_that_never_finish_keep_nobody_out() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out chain \
                   -subj /CN=agent -addext subjectAltName=IP:127.0.0.1";
    run(Command::new("openssl").args(certify.split(' ')).current_dir(profile.scratch()))
        .succeeded();
    let agent = start(&profile, &cgroup, "--tls-cert chain --tls-key key");
    // The second is the start of a record that announces 512 bytes of a handshake.
    for (uid, start) in [(ANN, &[][..]), (ANN, &[22, 3, 1, 2, 0, 1]), (0, &[22, 3, 1, 2, 0, 1])] {
        let _crowd = crowd(&agent, uid, start);
        let fetched = run(Command::new("curl")
            .args(["-sSf", "--noproxy", "*", "--cacert", "chain"])
            .arg(format!("https://{}/metrics", agent.address))
            .current_dir(profile.scratch()));
        assert_contains(&fetched.succeeded().stdout, &["bpftrace_prof_agent_samples_total"]);
    }
}

#[test]
fn an_unsafe_set_up_is_refused() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let refusal = |flags: &str| {
        let finished = run(profile
            .command()
            .args(["agent", "--cgroup", cgroup.path()])
            .args(flags.split(' ')));
        assert_eq!(finished.status.code(), Some(1));
        finished.stderr
    };
    let file = |name: &str, text: &str, mode| {
        fs::write(profile.scratch().join(name), text).and_then(|()| {
            fs::set_permissions(profile.scratch().join(name), fs::Permissions::from_mode(mode))
        })
    };
    file("token", "0123456789abcdef\r\n", 0o600)
        .and(file("short", "abc", 0o600))
        .and(file("public", "0123456789abcdef", 0o644))
        .unwrap();
    // This address is for documentation, and no machine has it.
    assert_contains(
        &refusal("-o out --listen 192.0.2.1:9477 --token-file token"),
        &["not a loopback address", "--tls-cert"],
    );
    assert_contains(&refusal("-o out --listen 0 --token-file short"), &["16 to 1,024"]);
    assert_contains(&refusal("-o out --listen 0 --token-file public"), &["chmod o-r"]);
    assert_contains(&refusal("-o out --listen 0 --tls-cert token --tls-key token"), &["for TLS"]);
    fs::create_dir(profile.scratch().join("theirs")).unwrap();
    std::os::unix::fs::chown(profile.scratch().join("theirs"), Some(ANN), None).unwrap();
    assert_contains(&refusal("-o theirs/out --listen 0"), &["users other than root can change"]);
}

/// Puts the command under a seccomp filter that answers the system call `number` with ENOSYS.
fn refusing(command: &mut Command, number: u32) -> &mut Command {
    let instruction = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, number),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    // SAFETY: the closure makes one system call, whose arguments outlive it.
    unsafe {
        command.pre_exec(move || {
            let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
            let result = libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program);
            if result == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        })
    }
}

/// systemd's filters answer so for the calls that libseccomp does not know. Only an older kernel shows the refusal.
#[test]
fn under_a_filter_return_probes_need_a_kernel_that_lets_their_system_call_through() {
    const URETPROBE: u32 = 335;
    let mut caller = Command::new(PROFILER);
    // SAFETY: the closure makes system calls that take no pointers.
    unsafe {
        refusing(caller.arg("--version"), URETPROBE).pre_exec(|| {
            libc::signal(libc::SIGILL, libc::SIG_DFL);
            libc::syscall(URETPROBE.into());
            Ok(())
        })
    };
    let profile = profile();
    // The kernel answers the call with SIGILL when it does not come from a return probe.
    let gets_through =
        run(caller.current_dir(profile.scratch())).status.signal() == Some(libc::SIGILL);
    let checked = run(refusing(profile.command().arg("check"), URETPROBE)).succeeded();
    assert_contains(
        &checked.stdout,
        &[if gets_through { "yes return probes" } else { "no return probes" }],
    );
}

#[test]
fn promtool_and_systemd_accept_the_deployment_files() {
    let profile = profile();
    let script = format!(
        "promtool check rules deploy/alerts.yml
         promtool test rules tests/cluster/alerts-test.yml
         sed s,/usr/bin/bpftrace-prof,{PROFILER}, deploy/bpftrace-prof-agent.service > \
         \"$0/agent.service\"
         systemd-analyze verify --man=no \"$0/agent.service\"
         systemd-analyze security --offline=true --threshold=45 \"$0/agent.service\""
    );
    let checked = run(Command::new("sh")
        .args(["-ec", &script])
        .arg(profile.scratch())
        .current_dir(repository()))
    .succeeded();
    assert!(!checked.stderr.contains("agent.service"), "{}", checked.stderr);
}
