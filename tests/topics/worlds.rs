//! Recordings with more than one MPI world.

mod program_names;
mod short_threads;

use std::fs::{self, File};

use bprof_harness::{
    Cgroup, Cluster, Mpi, Profile, Running, Terminal, View, browse, command, number, query_trace,
    run, text,
};
use bprof_recording::Writer;
use serde_json::{Value, json};

use super::agent::{self, ANN};
use crate::{PROFILER, assert_contains, assert_near, chunks, profile};

const FLAGS: &str =
    "--probes mpi --overhead off --set USE_HTML=off --set USE_PERFETTO=off --set USE_TIMEMORY=off";

fn program(mpi: Mpi) -> String {
    mpi.build("worlds", "mpicc -O2 -g worlds.c")
}

/// The command line that runs the workload on two ranks.
fn launch(mpi: Mpi, arguments: &str) -> String {
    mpi.command(2, &[&program(mpi), arguments]).join(" ")
}

/// The values of `keys` in each of `rows`, sorted.
fn cells<'a>(rows: impl IntoIterator<Item = &'a Value>, keys: &[&str]) -> Value {
    let each = rows.into_iter().map(|row| keys.iter().map(|&key| row[key].clone()).collect());
    let mut each: Vec<Value> = each.collect();
    each.sort_by_key(Value::to_string);
    each.into()
}

/// Each world's number of steps, which must be that of both its ranks.
#[track_caller]
fn steps(mpi: &View) -> Vec<u64> {
    let barriers: Vec<_> = mpi.rows.iter().filter(|row| row["call"] == "MPI_Barrier").collect();
    let each = (0..).zip(barriers.chunks(2)).map(|(world, rows)| {
        let count = &rows[0]["count"];
        assert_eq!(
            cells(rows.iter().copied(), &["world", "rank", "count"]),
            json!([[world, 0, count], [world, 1, count]])
        );
        count.as_u64().unwrap()
    });
    each.collect()
}

/// Rewrites a recording as an earlier release made it, with no names of launches.
fn forget_launches(recording: &std::path::Path) {
    let chunks = chunks(recording);
    let mut writer = Writer::new(File::create(recording).unwrap()).unwrap();
    for mut chunk in chunks {
        chunk.processes.iter_mut().for_each(|process| process.launch.clear());
        writer.write(&chunk).unwrap();
    }
}

fn script(profile: &Profile, script: &str) {
    profile.launch(FLAGS, &["bash", "-c", script]);
}

#[test]
fn launches_that_follow_each_other_are_told_apart_in_every_view_and_export() {
    let profile = profile();
    let launches = [(Mpi::Open, "3 0.3"), (Mpi::Mpich, "5 0.15"), (Mpi::Open, "7 0.2")];
    script(&profile, &launches.map(|(mpi, arguments)| launch(mpi, arguments)).join("; "));

    assert_eq!(steps(&profile.view("mpi")), [3, 5, 7]);
    assert_eq!(
        cells(&profile.view("mpi-matrix").rows, &["world", "from", "to", "messages"]),
        json!([[0, 0, 1, 3], [1, 0, 1, 5], [2, 0, 1, 7]])
    );
    let worlds = profile.view("worlds");
    assert_eq!(
        cells(&worlds.rows, &["world", "program", "ranks", "size"]),
        json!([[0, "worlds", 2, 2], [1, "worlds", 2, 2], [2, "worlds", 2, 2]])
    );
    assert!(worlds.rows.is_sorted_by(|a, b| number(a, "end_s") < number(b, "start_s")));
    let summary = profile.summary();
    assert_eq!(cells([&summary], &["worlds", "ranks", "label"]), json!([[3, 6, "2x1"]]));
    let all_ranks = json!([[0, 0], [0, 1], [1, 0], [1, 1], [2, 0], [2, 1]]);
    for (view, key, value) in
        [("tree", "depth", json!(0)), ("categories", "level", json!("process"))]
    {
        let rows = profile.view(view).rows;
        assert!(rows.iter().all(|row| row.get("world").is_some()), "{view}");
        let ranks = rows.iter().filter(|row| row[key] == value && row["rank"].is_number());
        assert_eq!(cells(ranks, &["world", "rank"]), all_ranks, "{view}");
        assert_contains(&profile.report(&format!("--view {view}")).stdout, &["1 of world 2"]);
    }

    let efficiency = profile.view("efficiency");
    for (world, seconds) in [(0, 0.3), (1, 0.15), (2, 0.2)] {
        let own = efficiency.rows.iter().filter(|row| row["world"] == world);
        let alone = profile.view(&format!("efficiency --world {world}"));
        assert!(!alone.rows.is_empty() && own.eq(&alone.rows), "{efficiency:?}");
        let (_, elapsed) = alone.notes.split_once("working threads over ").unwrap();
        let elapsed: f64 = elapsed.split(' ').next().unwrap().parse().unwrap();
        let life = ["start_s", "end_s"].map(|key| number(&worlds.rows[world], key));
        assert!((2.0 * seconds..life[1] - life[0] + 0.01).contains(&elapsed), "{elapsed} {life:?}");
        let functions = profile.view(&format!("functions --world {world} --rank 1"));
        assert_near(number(functions.row("name", "work"), "time_s"), 2.0 * seconds, 0.08);
    }
    assert_contains(&profile.report("--world 3").stderr, &["no world 3", "0 to 2"]);

    let exported = |format: &str, name: &str| {
        profile.export(&format!("--format {format} -o {name}")).succeeded();
        profile.scratch().join(name)
    };
    let [named] = query_trace(
        &exported("perfetto", "trace"),
        ["select p.name, count(*) as count from slice s join thread_track t on s.track_id = t.id \
          join thread using (utid) join process p using (upid) \
          where s.name = 'MPI_Send' group by upid"],
    );
    assert_eq!(
        cells(&named, &["name", "count"]),
        json!([
            ["rank 0 of world 0: worlds", 3],
            ["rank 0 of world 1: worlds", 5],
            ["rank 0 of world 2: worlds", 7]
        ])
    );
    let flat = fs::read(exported("timemory", "trees").join("wall_clock.json")).unwrap();
    let flat: Value = serde_json::from_slice(&flat).unwrap();
    assert_eq!(
        cells(
            &flat["timemory"]["wall_clock"]["ranks"].as_array().unwrap()[..6],
            &["rank", "world", "world_rank"]
        ),
        json!([[0, 0, 0], [1, 0, 1], [2, 1, 0], [3, 1, 1], [4, 2, 0], [5, 2, 1]])
    );
    let folded = fs::read_to_string(exported("folded", "folded")).unwrap();
    assert_contains(&folded, &["[world 0];_start", "[world 2];_start"]);
    for (flags, steps) in [("--world 1", "5"), ("--world 2", "7")] {
        let metadata = fs::read(exported(&format!("metadata {flags}"), steps)).unwrap();
        let metadata: Value = serde_json::from_slice(&metadata).unwrap();
        assert_eq!(metadata["omnitrace"]["metadata"]["info"]["COMMAND"][1], steps);
    }
    let page = browse(&exported("html", "page.html"), &["worlds", "1"]);
    assert_contains(text(&page, "overview"), &["MPI worlds"]);
    assert_contains(text(&page, "pair"), &["From rank 0 to rank 1: 20 B"]);
    assert_contains(text(&page, "calls"), &["Rank 1 of world"]);
    assert_near(number(&page, "flame_s"), number(&worlds.rows[1], "cpu_s"), 0.06);

    forget_launches(&profile.recording());
    assert_eq!(steps(&profile.view("mpi")), [3, 5, 7]);
}

#[test]
fn launches_that_run_at_once_and_a_spawned_world_are_told_apart() {
    let profile = profile();
    let launches = [(Mpi::Mpich, "2 0"), (Mpi::Mpich, "3 0"), (Mpi::Open, "4 0 5")];
    let launches = launches.map(|(mpi, arguments)| launch(mpi, arguments));
    // Open MPI's worlds reach each other only over TCP.
    let launches = launches.join(" & ").replace("vader", "vader,tcp --mca btl_tcp_if_include lo");
    script(&profile, &format!("{launches} & wait"));
    for _ in 0..2 {
        let mut steps = steps(&profile.view("mpi"));
        steps.sort();
        assert_eq!(steps, [2, 3, 4, 5]);
        forget_launches(&profile.recording());
    }
}

#[test]
fn wrapper_scripts_and_children_of_ranks_make_no_new_world() {
    for mpi in [Mpi::Open, Mpi::Mpich] {
        let profile = profile();
        let wrapper = format!("/bin/true; (sleep 0.1 &); sh -c '{} 3 0; true'; true", program(mpi));
        profile.launch(FLAGS, &mpi.command(2, &["sh", "-c", &wrapper]));
        for _ in 0..2 {
            assert_eq!(cells([&profile.summary()], &["worlds", "ranks"]), json!([[1, 2]]));
            assert!(
                profile.view("mpi --world 0").rows.iter().all(|row| row.get("world").is_none())
            );
            forget_launches(&profile.recording());
        }
    }
}

#[test]
fn a_wrapper_that_states_its_rank_in_another_variable_makes_no_new_world() {
    let profile = profile();
    let task = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=$rank";
    let wrapper = "export PMI_RANK=$SLURM_PROCID; sleep 0.01; sleep 0.01; true";
    script(&profile, &format!("for rank in 0 1; do {task} sh -c '{wrapper}' & done; wait"));
    assert_eq!(cells([&profile.summary()], &["worlds", "ranks"]), json!([[1, 2]]));
}

/// With one rank of each and no launcher, only the names of the launches tell them apart.
#[test]
fn an_attach_to_single_ranks_of_several_jobs_tells_them_apart() {
    for mpi in [Mpi::Open, Mpi::Mpich, Mpi::Mpich5] {
        let profile = profile();
        let wrapper =
            format!("echo $$ > $0.$PMI_RANK$OMPI_COMM_WORLD_RANK; exec {} 0 0", program(mpi));
        let _jobs = ["a", "b"].map(|name| {
            let words = mpi.command(2, &["sh", "-c", &wrapper, name]);
            let mut job = Running::start(command(&words).current_dir(profile.scratch()));
            job.wait_for("ready 0");
            job.wait_for("ready 1");
            job
        });
        let pids =
            ["a.0", "b.1"].map(|name| fs::read_to_string(profile.scratch().join(name)).unwrap());
        let pids = format!("-p {},{}", pids[0].trim(), pids[1].trim());
        run(&mut profile.recorder(&format!("{FLAGS} -d 0.5 {pids}"))).succeeded();
        let places = profile.view("where");
        let mains = places.rows.iter().filter(|row| row["call"] == "MPI_Recv");
        assert_eq!(cells(mains, &["world", "ranks"]), json!([[0, [0]], [1, [1]]]), "{places:?}");
        if mpi == Mpi::Open {
            let mut top = profile.command();
            top.arg("top").args(pids.split(' '));
            Terminal::start(top, 40, 120).wait_until(|screen| {
                let lines =
                    screen.lines().map(|line| line.trim_start_matches('>').split_whitespace());
                let starts: Vec<_> = lines.map(|words| words.take(2).collect::<Vec<_>>()).collect();
                [["World", "Rank"], ["0", "0"], ["1", "1"]]
                    .iter()
                    .all(|it| starts.contains(&it.into()))
            });
        }
    }
}

#[test]
fn the_agents_parts_keep_a_world_whole_across_a_restart() {
    let (profile, cgroup) = (profile(), Cgroup::default());
    let program = profile.share(&program(Mpi::Mpich));
    let [short, endless] =
        ["3 0.1", "0 0.1"].map(|words| Mpi::Mpich.command(2, &[&program, words]).join(" "));
    let first = agent::start(&profile, &cgroup, "");
    let script = format!("{short}; exec {endless}");
    let mut job =
        Running::start(agent::job(&cgroup, 7, ANN, &["sh", "-c", &script]).current_dir("/"));
    job.wait_for("ready 1");
    first.stop();
    let second = agent::start(&profile, &cgroup, "");
    second.wait_for_metric(&["agent_samples_total"], |samples| samples > Some(20.0));
    second.stop();
    job.signal(libc::SIGTERM);
    job.finish();
    assert_eq!(agent::parts(&profile, "7-61001").len(), 2);
    assert_eq!(
        cells(&profile.view_of("jobs/7-61001", "worlds").rows, &["world", "ranks"]),
        json!([[0, 2], [1, 2]])
    );
}

#[test]
fn each_step_of_a_job_is_a_world_on_all_nodes_and_the_batch_script_is_no_rank() {
    let profile = profile();
    let (_, cluster) = (profile.share(&program(Mpi::Mpich)), Cluster::start(&profile));
    let step =
        |steps| format!("srun --overlap --mpi=pmi2 --nodes 2 --ntasks 2 ./worlds {steps} 0.2");
    let job = cluster.submit(&format!(
        "export SKIP_FINALIZE=1; until [ -e go ]; do sleep 0.1; done; {}; {} & {}; wait; mpirun.mpich -n 2 -ppn 1 ./worlds 9 0.1",
        step(3),
        step(5),
        step(7)
    ));
    let mut profiler = Running::start(
        &mut cluster
            .on("head", &format!("exec {PROFILER} --job {job} --every-node {FLAGS} -o out")),
    );
    profiler.wait_for("on 2 of 2 nodes");
    fs::write(profile.scratch().join("go"), "").unwrap();
    profiler.finish().succeeded();
    // Every step has got past MPI_Init. Samples tell, since an attach may miss a process's first calls.
    for world in 0..4 {
        let functions = profile.view(&format!("functions --world {world} --top 400"));
        assert!(functions.sum_named("time_s", "work") > 0.0, "{functions:?}");
    }

    for _ in 0..2 {
        assert_eq!(
            cells(&profile.view("worlds").rows, &["step", "ranks", "nodes"]),
            json!([["0", 2, 2], ["1", 2, 2], ["2", 2, 2], ["3", 2, 2]])
        );
        let categories = profile.view("categories");
        let processes = || categories.rows.iter().filter(|row| row["level"] == "process");
        assert!(processes().any(|row| row["name"] == "sleep"));
        for row in processes() {
            assert_eq!(row["rank"].is_number(), text(row, "name") == "worlds", "{row}");
        }
        for node in ["n1", "n2"] {
            forget_launches(&profile.folder().join(node).join("recording.bprof"));
        }
    }
}
