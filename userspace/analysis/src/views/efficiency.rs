//! POP's hierarchy of efficiencies.

use serde::Serialize;

use super::Table;
use crate::teams::{Member, Teams};
use crate::{Run, World, notes};

/// A smaller share of the time is not worth a row or a note.
const NOTABLE: f64 = 0.05;

/// One efficiency.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The MPI world that it is of.
    #[serde(skip_serializing_if = "World::is_only")]
    pub world: World,
    /// Its name.
    pub metric: &'static str,
    /// From 0 to 1.
    pub value: Option<f64>,
    /// How many rows enclose it. A row is the product of those directly below it.
    pub depth: u32,
    /// What a low value means.
    pub meaning: &'static str,
}

/// For each MPI world, in pre-order. A hybrid run has two trees: by cause, and by runtime.
pub fn compute(run: &Run) -> Table<Row> {
    let worlds = &Teams::of_each_world(run)[..];
    let mut table =
        Table::of_samples("efficiency", run, worlds.iter().flat_map(hierarchy).collect());
    table.notes.extend(notes::waiting(run));
    let members = || worlds.iter().flat_map(Teams::members);
    table.notes.push(format!(
        "These are estimates from the samples and waits of {} working threads{}.",
        members().count(),
        match worlds {
            [teams] => format!(" over {:.2} s", teams.elapsed),
            _ => format!(" in {} worlds, each over its own time", worlds.len()),
        }
    ));
    let sum = |field: fn(&Member) -> f64| members().map(field).sum::<f64>();
    table.notes.extend((sum(|member| member.delayed) > NOTABLE * sum(Member::outside)).then(
        || {
            format!(
                "Useful time includes {:.2} s in which threads waited for a CPU.",
                sum(|member| member.delayed)
            )
        },
    ));
    table.notes.extend(table.rows.iter().any(|row| row.metric == "mpi_transfer_efficiency").then(|| {
        "Serialisation and transfer are n/a: telling them apart takes a replay on an ideal network.".into()
    }));
    table
}

fn hierarchy(teams: &Teams) -> Vec<Row> {
    if teams.elapsed == 0.0 {
        return Vec::new();
    }
    // Parallel efficiency, load balance and communication efficiency.
    let factors = |times: Vec<f64>| {
        let times = times.iter().map(|time| time.min(teams.elapsed));
        let (mean, most) =
            (times.clone().sum::<f64>() / times.len() as f64, times.fold(0.0, f64::max));
        [mean / teams.elapsed, mean / most, most / teams.elapsed]
    };
    let has_mpi = teams
        .teams
        .iter()
        .any(|team| team.rank.is_some() || team.members[0].mpi > NOTABLE * teams.elapsed);
    let has_threads = teams.teams.iter().any(|team| team.members.len() > 1);
    let whole = factors(teams.members().map(Member::outside).collect());
    let outside_mpi = teams.teams.iter().map(|team| {
        let leader = team.members[0];
        team.members.iter().map(Member::outside).fold(leader.outside() + leader.openmp, f64::max)
    });
    let mpi = if has_mpi { factors(outside_mpi.collect()) } else { [1.0; 3] };
    let openmp = [0, 1, 2].map(|index| whole[index] / mpi[index]);

    let row = |depth, metric, value: f64, meaning| Row {
        world: teams.world,
        metric,
        value: Some(value).filter(|value| value.is_finite()),
        depth,
        meaning,
    };
    let mut rows = vec![
        row(
            0,
            "parallel_efficiency",
            whole[0],
            "threads spend time on other things than the program's work",
        ),
        row(1, "load_balance", whole[1], "some threads have more work than others"),
        row(1, "communication_efficiency", whole[2], "even the busiest thread loses time"),
    ];
    if has_mpi {
        rows.extend([
            row(0, "mpi_parallel_efficiency", mpi[0], "ranks spend time in MPI"),
            row(1, "mpi_load_balance", mpi[1], "some ranks have more work than others"),
            row(
                1,
                "mpi_communication_efficiency",
                mpi[2],
                "even the busiest rank spends time in MPI",
            ),
            row(2, "mpi_serialisation_efficiency", f64::NAN, "ranks wait for each other in turn"),
            row(2, "mpi_transfer_efficiency", f64::NAN, "the network takes time"),
        ]);
    }
    if has_threads && teams.members().any(|member| member.openmp > 0.0) {
        rows.extend([
            row(
                0,
                "openmp_parallel_efficiency",
                openmp[0],
                "threads wait while their process computes",
            ),
            row(1, "openmp_load_balance", openmp[1], "there is serial code, or regions are uneven"),
            row(
                1,
                "openmp_communication_efficiency",
                openmp[2],
                "even the busiest thread spends time in OpenMP",
            ),
        ]);
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::teams::Team;

    #[test]
    fn pops_hybrid_example() {
        let team = |outside: f64| {
            let leader = Member { useful: outside, mpi: 10.0 - outside, ..Member::default() };
            Team {
                rank: None,
                threads: Vec::new(),
                members: vec![
                    leader,
                    Member { useful: outside - 2.0, openmp: 12.0 - outside, ..Member::default() },
                ],
            }
        };
        let rows = hierarchy(&Teams {
            teams: vec![team(8.0), team(6.0)],
            elapsed: 10.0,
            ..Teams::default()
        });
        let values: Vec<_> =
            rows.iter().filter_map(|row| Some((row.value? * 1000.0).round())).collect();
        assert_eq!(values, [600.0, 750.0, 800.0, 700.0, 875.0, 800.0, 857.0, 857.0, 1000.0]);
    }
}
