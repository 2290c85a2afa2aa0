//! Real munged, slurmctld, slurmd and Prometheus, with two nodes in namespaces of this machine.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use bprof_harness::{
    Cluster, Running, Synthetic, number, query_trace, repository, run, text, wait_until,
};
use serde_json::{Value, json};

use crate::{PROFILER, assert_contains, assert_near, faults, files_in, profile};

/// Rank 0 works for 0.5 s, and rank 1 for 1.5 s.
const STEP: &str = "srun --mpi=pmi2 --nodes 2 --ntasks 2 ./faults mpi-ranks planted";

#[test]
fn one_command_records_every_node_and_a_missing_one_is_named() {
    let profile = profile();
    let (_, cluster) = (profile.share(&faults()), Cluster::start(&profile));
    let job = cluster.submit(&format!("until [ -e go ]; do sleep 0.1; done; {STEP}"));
    let mut profiler = Running::start(
        &mut cluster.on("head", &format!("exec {PROFILER} --job {job} --every-node -F 499 -o out")),
    );
    profiler.wait_for("on 2 of 2 nodes");
    fs::write(profile.scratch().join("go"), "").unwrap();
    assert_contains(
        &profiler.finish().succeeded().stderr,
        &["on 2 nodes", "clocks are aligned to head", "agree within"],
    );

    assert_eq!(files_in(&profile.folder().join("n2")), ["recording.bprof"]);
    let mode = |path| profile.folder().join(path).metadata().unwrap().mode() & 0o777;
    assert_eq!([".", "n2", "n2/recording.bprof"].map(mode), [0o700, 0o700, 0o600]);
    for (rank, seconds) in [(0, 0.5), (1, 1.5)] {
        assert_near(
            profile
                .view(&format!("functions --rank {rank} --top 400"))
                .sum_named("time_s", "uneven_ranks"),
            seconds,
            0.2,
        );
    }
    let categories = profile.view("categories");
    let rank = categories.rows.iter().find(|row| row["rank"] == 1).unwrap();
    assert_eq!(
        json!([rank["job"], rank["step"], rank["user"], rank["account"]]),
        json!([job, "0", "nobody", "physics"])
    );
    // No rank leaves a barrier before the other has entered it.
    let [barriers] = query_trace(
        &profile.folder().join("perfetto-trace.proto"),
        ["select ts, ts + dur as end from slice where name = 'MPI_Barrier' order by end desc \
          limit 2"],
    );
    assert!(
        number(&barriers[0], "ts").max(number(&barriers[1], "ts"))
            < number(&barriers[1], "end") + 2e6,
        "{barriers:?}"
    );
    assert_contains(
        &profile.view_of("n1", "summary").notes,
        &["has 2 nodes, and there is no recording of n2"],
    );

    run(&mut cluster.on("n1", &format!("{PROFILER} -o out/local -- {STEP}"))).succeeded();
    assert_near(
        number(profile.view_of("local", "functions").row("name", "uneven_ranks"), "time_s"),
        0.5,
        0.2,
    );
    assert_eq!(profile.view_of("local", "summary").rows[0]["ranks"], 1);

    let job = cluster.submit("sleep 1000");
    run(&mut cluster.on("n2", "pkill -x slurmd")).succeeded();
    let partial =
        run(&mut cluster
            .on("head", &format!("{PROFILER} --job {job} --every-node -d 1 -o partial")))
        .succeeded();
    assert_contains(&partial.stderr, &["warning: on n2:", "there is no recording of n2"]);
    assert_contains(
        &run(&mut cluster.on("n1", &format!("{PROFILER} --job 77 -o none"))).stderr,
        &["job 77 has no process on this node"],
    );
    assert_contains(
        &run(&mut cluster.on("head", &format!("{PROFILER} --job 77 --every-node -o none"))).stderr,
        &["job 77 is not running"],
    );
}

#[test]
fn the_leaders_id_records_the_nodes_of_all_components_of_a_heterogeneous_job() {
    let profile = profile();
    let cluster = Cluster::start(&profile);
    let submit = "sbatch --parsable --wrap 'srun --het-group=0,1 sh -c \"touch \\$(hostname).up; sleep 1000\"' \
                  --nodelist n1 : --nodelist n2";
    let leader = run(&mut cluster.on("head", submit)).succeeded().stdout;
    wait_until("both components run", || {
        ["n1.up", "n2.up"].iter().all(|name| profile.scratch().join(name).exists())
    });
    let record = format!("{PROFILER} --job {} --every-node -d 0.5 -o out", leader.trim());
    run(&mut cluster.on("head", &record)).succeeded();
    assert_eq!(profile.summary()["hosts"], json!(["n1", "n2"]));
}

#[test]
fn prometheus_scrapes_both_agents_and_answers_the_dashboard() {
    let profile = profile();
    let (_, cluster) = (profile.share(&faults()), Cluster::start(&profile));
    let prepare = format!(
        "umask 077 && openssl rand -hex 32 > token && cp {0}/alerts.yml . &&
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=nodes \
         -addext subjectAltName=DNS:n1,DNS:n2 -keyout key.pem -out ca.pem &&
         sed 's,/etc/prometheus/bpftrace-prof/,,; s/node0/n/g; s/15s/1s/' {0}/prometheus.yml > \
         prometheus.yml && promtool check config prometheus.yml",
        repository().join("deploy").display()
    );
    run(&mut cluster.on("head", &prepare)).succeeded();
    let _agents = [1, 2].map(|node| {
        let flags = format!(
            "--cgroup {} -F 99 --listen 192.0.2.{node}:9477 --token-file token --tls-cert ca.pem \
             --tls-key key.pem -o out",
            cluster.cgroup.path()
        );
        let mut agent = Running::start(
            &mut cluster.on(&format!("n{node}"), &format!("exec {PROFILER} agent {flags}")),
        );
        agent.wait_for("serving https");
        agent
    });
    let _prometheus = Running::start(&mut cluster.on(
        "head",
        "exec prometheus --config.file prometheus.yml --storage.tsdb.path data \
         --web.listen-address 127.0.0.1:9090",
    ));
    let status = |flags: &str| {
        run(&mut cluster.on(
            "head",
            &format!("curl -s -o /dev/null -w '%{{http_code}}' --cacert ca.pem {flags}"),
        ))
        .stdout
    };
    assert_eq!(
        [
            "https://n1:9477/metrics",
            "--oauth2-bearer wrong https://n1:9477/jobs",
            "http://n1:9477/metrics"
        ]
        .map(status),
        ["401", "401", "000"]
    );

    let job = cluster.submit(&format!("while true; do {STEP}; done"));
    let query = |expression: &str| -> Vec<Value> {
        let answer = run(cluster
            .on("head", "curl -s 127.0.0.1:9090/api/v1/query --data-urlencode \"query=$QUERY\"")
            .env("QUERY", expression))
        .stdout;
        let answer: Value = serde_json::from_str(&answer).unwrap_or_default();
        assert_ne!(answer["status"], "error", "{expression}: {answer}");
        answer["data"]["result"].as_array().cloned().unwrap_or_default()
    };
    let growing = format!(
        "increase(bpftrace_prof_cpu_seconds_total{{slurm_job_id='{job}',category='binary'}}[1m]) \
         > 1"
    );
    wait_until("both nodes' series grow", || {
        std::thread::sleep(Duration::from_millis(500));
        query(&growing).len() == 2
    });
    // Rank 0 spins in MPI while it waits for rank 1, and any other exporter would call it busy.
    let most_mpi = query(&format!(
        "topk(1, bpftrace_prof_cpu_seconds_total{{slurm_job_id='{job}',category='mpi'}})"
    ));
    assert_eq!(most_mpi[0]["metric"]["instance"], "n1:9477");
    let dashboard: Value =
        serde_json::from_str(include_str!("../../deploy/grafana-dashboard.json")).unwrap();
    for target in dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let expression = text(target, "expr")
            .replace("$job", ".+")
            .replace("$__rate_interval", "1m")
            .replace("$__range", "5m");
        assert_eq!(query(&expression).is_empty(), expression.contains("_gpu_"), "{expression}");
    }

    let jobs = profile.view("jobs --since 7d");
    let row = jobs.row("job", job.as_str());
    assert_eq!(
        json!([row["user"], row["account"], row["hosts"]]),
        json!(["nobody", "physics", ["n1", "n2"]])
    );
    assert!(["useful_s", "mpi_s", "idle_s"].iter().all(|key| number(row, key) > 0.5), "{row}");
    let summary = profile.view_of(text(row, "recording"), "summary").rows.remove(0);
    assert_eq!(json!([summary["program"], summary["hosts"]]), json!(["faults", ["n1", "n2"]]));
    // Each step is a world. The last may have been recorded on only one node so far.
    let worlds = profile.view_of(text(row, "recording"), "worlds").rows;
    let steps: Vec<_> = worlds.iter().map(|world| text(world, "step")).collect();
    assert!(steps.len() > 1 && steps.windows(2).all(|pair| pair[0] != pair[1]), "{worlds:?}");
    assert_eq!(json!([worlds[0]["ranks"], worlds[0]["size"]]), json!([2, 2]), "{worlds:?}");
}

/// The recordings are synthetic, since nodes on one machine share its clock.
#[test]
fn a_clock_that_is_off_is_corrected_and_missing_ranks_are_named() {
    let profile = profile();
    Synthetic { nodes: 3, ranks_per_node: 2, steps: 100, step_ns: 10_000_000 }
        .write(&profile.folder());
    fs::remove_dir_all(profile.folder().join("node001")).unwrap();
    let summary = profile.view("summary");
    assert_eq!(summary.rows[0]["duration_s"], 1.0);
    assert_contains(
        &summary.notes,
        &[
            "Of 6 ranks, these are in no recording, so a node may be missing: 2-3.",
            "within 0.200 ms",
        ],
    );
}
