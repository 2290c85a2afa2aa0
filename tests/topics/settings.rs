//! Settings, the names of files, and metadata.

use std::fs;
use std::process::Command;

use bprof_harness::{Finished, Mpi, Profile, repository, run, text};
use serde_json::Value;

use crate::{assert_contains, chunks, files_in, profile};

/// Runs `config` with a file `a.cfg` of these bytes.
fn config(
    profile: &Profile,
    file: impl AsRef<[u8]>,
    change: impl FnOnce(&mut Command) -> &mut Command,
) -> Finished {
    fs::write(profile.scratch().join("a.cfg"), file).unwrap();
    run(change(profile.command().args(["config", "--format", "json", "--config", "a.cfg"])))
}

fn value(finished: &Finished, name: &str) -> Value {
    serde_json::from_str::<Value>(&finished.stdout).unwrap()["settings"]
        [format!("OMNITRACE_{name}")]["value"]
        .clone()
}

fn metadata(file: std::path::PathBuf) -> Value {
    serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap()["omnitrace"]["metadata"]
        .clone()
}

#[test]
fn flags_beat_the_environment_which_beats_files() {
    let profile = profile();
    fs::write(
        profile.scratch().join(".omnitrace.cfg"),
        "OMNITRACE_MAX_DEPTH = 4\nOMNITRACE_MAX_WIDTH = 40",
    )
    .unwrap();
    let file = "OMNITRACE_SAMPLING_FREQ = 1\nROCPROFSYS_TIMING_PRECISION = 1\nmax-width = 41\nROCPROFSYS_TRACE = false";
    let variables = [("OMNITRACE_SAMPLING_FREQ", "2"), ("ROCPROFSYS_TIMING_PRECISION", "2")];
    let listed = config(&profile, file, |command| {
        command.envs(variables).args(["--set", "BPFTRACE_PROF_SAMPLING_FREQ=3"])
    })
    .succeeded();
    assert_eq!(
        ["SAMPLING_FREQ", "TIMING_PRECISION", "MAX_WIDTH", "MAX_DEPTH"]
            .map(|name| value(&listed, name)),
        [3, 2, 41, 4]
    );
    assert_eq!((value(&listed, "USE_PERFETTO"), listed.stderr), (false.into(), String::new()));

    run(profile.launcher("-F 7 --set SAMPLING_FREQ=3 --config a.cfg", &["true"]).envs(variables))
        .succeeded();
    let settings = &metadata(profile.folder().join("metadata.json"))["settings"];
    assert_eq!(settings["OMNITRACE_SAMPLING_FREQ"]["value"], 7);
    assert_eq!(
        [
            &settings["OMNITRACE_TIMING_PRECISION"]["environ_updated"],
            &settings["OMNITRACE_MAX_WIDTH"]["config_updated"]
        ],
        [true; 2]
    );
    assert!(!files_in(&profile.folder()).contains(&"perfetto-trace.proto".into()));
}

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    let (profile, text) = (
        profile(),
        "# Einstellungen für\r\nOMNITRACE_OUTPUT_PREFIX = \"größe\"\r\nOMNITRACE_USE_PID\u{a0}=\u{a0}Yes \r\n",
    );
    let wide: Vec<u8> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = r#"{"omnitrace": {"settings": {"OMNITRACE_OUTPUT_PREFIX": {"value": "größe"}, "OMNITRACE_USE_PID": true}}}"#;
    for file in [
        text.into(),
        format!("\u{feff}{text}").into_bytes(),
        text.replace("\r\n", "\r").into(),
        wide,
        json.into(),
    ] {
        let listed = config(&profile, file, |command| command).succeeded();
        assert_eq!(
            (value(&listed, "OUTPUT_PREFIX"), value(&listed, "USE_PID")),
            ("größe".into(), true.into())
        );
    }
    assert_contains(
        &config(&profile, b"# f\xfcr\nLABEL = gr\xf6\xdfe", |command| command).stderr,
        &["a.cfg, line 2", "UTF-8"],
    );
}

/// It has the form that rocprofiler-systems exports, and each setting that we use differs from its default.
const PRESET: &str = r#"{
    "metadata": {"name": "ours", "description": "For the group", "schema_version": "1"},
    "tracing": {"enabled": false, "buffer_size_kb": {"value": 1024}},
    "profiling": {"enabled": false, "flat_profile": {"enabled": true, "description": "No callers"}},
    "sampling": {"enabled": false, "frequency_hz": {"value": 50, "unit": "Hz"}, "duration_sec": 2.5},
    "domains": {
        "gpu": {"enabled": true, "metrics": {"power": {"enabled": true}}},
        "rocm": {"enabled": false},
        "parallel": {"runtimes": {"mpi": {"enabled": false}, "openmp": {"enabled": false}}}
    },
    "output": {"path": {"value": "runs"}, "time_output": {"enabled": false}},
    "hardware_counters": {"papi_events": {"value": ["PAPI_TOT_INS", "PAPI_TOT_CYC"]}},
    "advanced": {"collapse_threads": {"enabled": true}, "max_depth": {"value": 9}},
    "output": {"use_pid": {"enabled": true}}
}"#;

#[test]
fn a_preset_in_sections_gives_what_its_flat_form_does() {
    let profile = profile();
    let flat = "TRACE off\nPROFILE off\nFLAT_PROFILE on\nUSE_SAMPLING off\nSAMPLING_FREQ 50\n\
                SAMPLING_DURATION 2.5\nUSE_ROCM off\nUSE_MPIP off\nUSE_OMPT off\nOUTPUT_PATH runs\n\
                TIME_OUTPUT off\nUSE_PID on\nCOLLAPSE_THREADS on\nMAX_DEPTH 9";
    let [preset, flat] = [PRESET, flat].map(|file| config(&profile, file, |it| it).succeeded());
    assert_eq!(value(&preset, "SAMPLING_FREQ"), 50);
    assert_eq!(preset.stdout, flat.stdout);
    assert_eq!(preset.stderr.lines().count(), 1, "{}", preset.stderr);
    assert_contains(
        &preset.stderr,
        &["here: domains.gpu, domains.gpu.metrics.power, hardware_counters.papi_events, \
           tracing.buffer_size_kb;"],
    );
    let misspelt = config(&profile, PRESET.replace("frequency_hz", "frequncy_hz"), |it| it);
    assert_contains(&misspelt.stderr, &["line 5", "did you mean sampling.frequency_hz?"]);
    let bad = config(&profile, PRESET.replace("50", "0"), |it| it);
    assert_eq!(bad.status.code(), Some(2));
    assert_contains(&bad.stderr, &["line 5: sampling.frequency_hz cannot be `0`"]);
}

#[test]
fn no_setting_of_a_json_file_is_dropped_in_silence_and_null_is_the_default() {
    let profile = profile();
    let read = |file: &str| config(&profile, file, |it| it).succeeded();
    fs::write(profile.scratch().join(".bpftrace-prof.cfg"), "LABEL = earlier").unwrap();
    let nulls = read(
        r#"{"LABEL": null, "OUTPUT_PREFIX": {"value": null}, "sampling": {"frequency_hz": null}}"#,
    );
    assert_eq!(["LABEL", "OUTPUT_PREFIX"].map(|name| value(&nulls, name)), ["", ""]);
    assert_eq!((value(&nulls, "SAMPLING_FREQ"), nulls.stderr), (199.into(), String::new()));

    let beside = read(
        r#"{"MAX_DEPTH": 3, "settings": {"PROBES": ["mpi", "io"]}, "ours": {"MAX_WIDTH": 9}}"#,
    );
    assert_eq!(
        (value(&beside, "MAX_DEPTH"), value(&beside, "PROBES")),
        (3.into(), "mpi,io".into())
    );
    assert_contains(&beside.stderr, &["no use here: ours.MAX_WIDTH;"]);
    assert_eq!(config(&profile, r#"[{"MAX_DEPTH": 3}]"#, |it| it).status.code(), Some(2));

    let many: String = (0..300).map(|number| format!("THEIRS_{number} = 1\n")).collect();
    assert_eq!(read(&many).stderr.matches("THEIRS_").count(), 300);

    profile.launch("-F 7", &["true"]);
    let of_run = read(&fs::read_to_string(profile.folder().join("metadata.json")).unwrap());
    assert_eq!((value(&of_run, "SAMPLING_FREQ"), of_run.stderr), (7.into(), String::new()));
}

#[test]
fn mistakes_are_named() {
    let profile = profile();
    let unused = config(
        &profile,
        "OMNITRACE_USE_KOKKOSP = ON\nOMNITRACE_SAMPLING_DELAY = 0.5\nOMNITRACE_USE_MPI = ON",
        |command| command.env("OMNITRACE_USE_KOKKOSP", "1"),
    );
    assert_eq!(
        (unused.stderr.lines().count(), unused.stderr.matches("USE_KOKKOSP").count()),
        (1, 1),
        "{}",
        unused.stderr
    );
    assert_contains(
        &unused.succeeded().stderr,
        &["no use", "OMNITRACE_SAMPLING_DELAY", "OMNITRACE_USE_MPI"],
    );
    for name in ["OMNITRACE_COLAPSE_THREADS", "OMNITRAC_COLLAPSE_THREADS"] {
        let misspelt = config(&profile, format!("\n{name} = ON"), |command| command).succeeded();
        assert_contains(&misspelt.stderr, &["a.cfg, line 2", "did you mean COLLAPSE_THREADS?"]);
    }
    for (line, remedy) in [
        ("USE_PID = maybe", "on or off"),
        ("SAMPLING_FREQ = 1,000", "whole number"),
        ("TIMING_UNITS = days", "msec"),
        ("USE_PID", "KEY = value"),
    ] {
        let bad = config(&profile, format!("# first\n\n{line}"), |command| command);
        assert_eq!(bad.status.code(), Some(2));
        assert_contains(&bad.stderr, &["a.cfg, line 3", remedy]);
    }
}

#[test]
fn a_generated_file_reads_back_and_the_manual_has_the_table() {
    let profile = profile();
    let listed =
        |flags: &[&str]| run(profile.command().arg("config").args(flags)).succeeded().stdout;
    listed(&["--generate", "new.cfg", "--set", "LABEL=a # b"]);
    let read = run(profile.command().args(["config", "--format", "json", "--config", "new.cfg"]))
        .succeeded();
    assert_eq!(
        (value(&read, "LABEL"), value(&read, "TIME_FORMAT"), read.stderr),
        ("a # b".into(), "%F_%H.%M".into(), String::new())
    );
    assert_contains(
        &run(profile.command().args(["config", "--generate", "new.cfg"])).stderr,
        &["exists"],
    );
    let manual = fs::read_to_string(repository().join("docs/settings.md")).unwrap();
    assert!(
        manual.contains(&listed(&["--format", "markdown"])),
        "paste the output of `bpftrace-prof config --format markdown` into docs/settings.md"
    );
}

#[test]
fn files_are_named_by_prefix_time_and_rank() {
    let (profile, ring) = (profile(), Mpi::Open.build("ring", "mpicc -O2 -g ring.c"));
    let trace = profile.scratch().join("elsewhere/%size%.pftrace");
    let variables = [
        ("OUTPUT_PATH", "runs/%env{CASE}%"),
        ("TIME_FORMAT", "at/%Y"),
        ("OUTPUT_PREFIX", "%argt%-%size%"),
        ("USE_PID", "ON"),
        ("USE_SAMPLING", "OFF"),
        ("JSON_OUTPUT", "OFF"),
        ("TREE_OUTPUT", "OFF"),
        ("OUTPUT_FILE", trace.to_str().unwrap()),
    ];
    let variables = variables.map(|(name, value)| (format!("OMNITRACE_{name}"), value));
    run(profile
        .command()
        .envs(variables)
        .env("CASE", "../../up")
        .arg("--")
        .args(Mpi::Open.command(2, &[&ring, "a/b"])))
    .succeeded();
    let year = run(Command::new("date").arg("+%Y")).stdout;
    let folder = profile.scratch().join(format!("runs/up/at_{}", year.trim()));
    let names = [
        "metadata-0.json",
        "recording.bprof",
        "report-0.html",
        "wall_clock-0.txt",
        "wall_clock-1.txt",
    ];
    assert_eq!(files_in(&folder), names.map(|name| format!("ringa_b-2-{name}")));
    assert_eq!(files_in(trace.parent().unwrap()), ["2.pftrace"]);
    assert_contains(
        &run(profile.command().arg("report").arg(&folder)).succeeded().stdout,
        &["2 ranks"],
    );
}

#[test]
fn the_lowest_rank_stands_for_the_run_in_whatever_order_the_ranks_start() {
    let profile = profile();
    // The loop is a stand-in for a launcher.
    let script = "for rank in 3 1 2; do PMI_RANK=$rank OMP_NUM_THREADS=1$rank sleep 0.1; done";
    profile.launch("--set USE_PID=on", &["sh", "-c", script]);
    let found = metadata(profile.folder().join("metadata-1.json"));
    let environment = found["environment"].as_array().unwrap();
    let threads = environment.iter().find(|entry| entry["key"] == "OMP_NUM_THREADS");
    assert_eq!(threads.unwrap()["value"], "11");
}

#[test]
fn metadata_has_the_references_shape_and_no_secret_is_in_any_file() {
    let (profile, secrets) = (
        profile(),
        [
            ("MY_API_TOKEN", "hunter2-hunter2"),
            ("NCCL_STORE", "http://ann:hunter2@proxy"),
            ("OMP_PLAIN", "seen"),
        ],
    );
    let job = ["sh", "-c", "sleep 0.2; true", "--password=hunter2"];
    run(profile.launcher("", &job).envs(secrets)).succeeded();
    let names = ["metadata.json", "perfetto-trace.proto", "recording.bprof", "report.html"]
        .map(String::from)
        .into_iter();
    let metrics = ["sampling_cpu_clock", "sampling_wall_clock", "wall_clock"]
        .map(|name| [".json", ".tree.json", ".txt"].map(|end| format!("{name}{end}")));
    assert_eq!(files_in(&profile.folder()), names.chain(metrics.concat()).collect::<Vec<_>>());
    let found = metadata(profile.folder().join("metadata.json"));
    let variable = |found: &Value, name: &str| {
        found["environment"].as_array().unwrap().iter().find(|entry| entry["key"] == name).unwrap()
            ["value"]
            .clone()
    };
    assert_eq!(
        secrets.map(|(name, _)| variable(&found, name)),
        ["[redacted]", "http://[redacted]@proxy", "seen"]
    );
    let system =
        |name: &str| run(Command::new("getconf").arg(name)).stdout.trim().parse::<u64>().unwrap();
    let info = &found["info"];
    assert_eq!(
        [&info["HW_CONCURRENCY"], &info["HW_L1_CACHE_SIZE"]],
        [system("_NPROCESSORS_ONLN"), system("LEVEL1_DCACHE_SIZE")]
    );
    assert!(
        info["memory_maps"].as_array().unwrap().iter().any(|map| text(map, "pathname")
            .ends_with("/libc.so.6")
            && map["permissions"] == "r-xp")
    );
    assert_eq!(
        found["output"]["text"][2]["value"][0],
        profile.folder().join("wall_clock.txt").to_str().unwrap()
    );

    let recorded = format!("{:?}", chunks(&profile.recording()));
    assert!(recorded.contains("--password=[redacted]") && !recorded.contains("hunter2"));

    let profile = crate::profile();
    run(profile.launcher("--set REDACT=off", &job).envs(secrets)).succeeded();
    assert_eq!(
        variable(&metadata(profile.folder().join("metadata.json")), "MY_API_TOKEN"),
        "hunter2-hunter2"
    );
}

#[test]
fn man_pages_and_completions_have_every_command_and_its_flags() {
    let profile = profile();
    run(profile.command().args(["man", "pages"])).succeeded();
    let page = |name: &str| fs::read_to_string(profile.scratch().join("pages").join(name)).unwrap();
    assert_contains(&page("bpftrace-prof.1"), &[r"\-\-overhead", r"bpftrace\-prof\-agent(1)"]);
    assert_contains(&page("bpftrace-prof-agent.1"), &[r"\-\-listen"]);

    let script = r#"source <("$0" completions bash); COMP_WORDS=(bpftrace-prof report --vi); COMP_CWORD=2
        $(complete -p bpftrace-prof | grep -o '_bpf[a-z_-]*') bpftrace-prof --vi report; echo "${COMPREPLY[@]}""#;
    let completed = run(Command::new("bash").args(["-c", script, crate::PROFILER]));
    assert_eq!(completed.succeeded().stdout, "--view\n");
}

#[test]
fn a_small_config_file_cannot_stand_for_much() {
    let profile = profile();
    let lines = |count, line: &dyn Fn(u32) -> String| (0..count).map(line).collect::<String>();
    let long = format!("$a = {}\n", "x".repeat(60_000));
    for (file, expected) in [
        // The 70th value of 60,000 bytes passes 4 MiB.
        (long.clone() + &lines(4000, &|i| format!("$v{i} = $a\n")), "line 70: the values so far"),
        (long + "OUTPUT_PREFIX = $a", "limit of 4096 bytes"),
        (lines(4097, &|i| format!("K{i} = 1\n")), "limit of 4096 settings"),
        (
            format!("{{{}\"k\":1}}", lines(4096, &|i| format!("\"k{i}\":1,"))),
            "limit of 4096 settings",
        ),
        (format!("PROBES = {}", lines(33, &|i| format!("{i}.toml,"))), "at most 32 probe sets"),
    ] {
        let refused = config(&profile, file, |command| command);
        assert!(refused.status.code() == Some(2) && refused.stderr.len() < 500, "{refused:?}");
        assert_contains(&refused.stderr, &[expected]);
    }
    let most = lines(4095, &|i| format!("$v{i} = {i}\n")) + "LABEL = $v4094";
    assert_eq!(value(&config(&profile, most, |command| command), "LABEL"), "4094");
}
