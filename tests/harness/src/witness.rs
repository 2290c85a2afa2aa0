//! Compares the `mpi` and `mpi-matrix` views with what a PMPI tool saw in the same run.

use std::collections::BTreeMap;
use std::fs;

use crate::{Mpi, Profile};

/// A count and a size, by `call RANK NAME` or `message FROM TO`.
type Totals = BTreeMap<String, (Option<u64>, Option<u64>)>;

/// Records the workload. Gives the number of figures compared, and those that differ.
pub fn compare(profile: &Profile, mpi: Mpi) -> (usize, Vec<String>) {
    let program = mpi.build(
        "mpi_all",
        "mpicc -O2 -Wno-stringop-overflow -Wno-stringop-overread mpi_all.c witness.c",
    );
    profile.launch("--overhead off", &mpi.command(3, &[&program]));
    let mut witnessed = Totals::new();
    for rank in 0..3 {
        for line in
            fs::read_to_string(profile.scratch().join(format!("witness.{rank}"))).unwrap().lines()
        {
            let words: Vec<_> = line.split(' ').collect();
            let (count, bytes) =
                witnessed.entry(words[..3].join(" ")).or_insert((Some(0), Some(0)));
            *count = count.map(|count| count + words[3].parse::<u64>().unwrap());
            *bytes = bytes.map(|bytes| bytes + words[4].parse::<u64>().unwrap());
        }
    }
    let mut ours = Totals::new();
    for row in profile.view("mpi").rows {
        ours.insert(
            format!("call {} {}", row["rank"], crate::text(&row, "call")),
            (row["count"].as_u64(), row["bytes"].as_u64()),
        );
    }
    for row in profile.view("mpi-matrix").rows {
        let key = format!("message {} {}", row["from"], row["to"]);
        witnessed.entry(key.clone()).or_default();
        ours.insert(key, (row["messages"].as_u64(), row["bytes"].as_u64()));
    }
    let differing = witnessed.iter().filter(|(key, theirs)| ours.get(*key) != Some(theirs));
    (
        witnessed.len(),
        differing
            .map(|(key, theirs)| {
                format!("{key}: ours {:?}, the witness's {theirs:?}", ours.get(key))
            })
            .collect(),
    )
}
