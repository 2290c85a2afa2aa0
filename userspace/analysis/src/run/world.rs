//! Which MPI_COMM_WORLD a rank belongs to, as rows and sentences give it.

use serde::{Serialize, Serializer};

use super::Run;

/// The MPI world of a process. With a rank, it is the key of everything that is counted by rank.
///
/// A row has it as `#[serde(skip_serializing_if = "World::is_only")] pub world: World`, so that
/// the key is there in all rows of a run with several worlds, and in none of any other run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum World {
    /// The run has no more than one world, so there is nothing to tell apart.
    #[default]
    Only,
    /// One of several. They are numbered from 0, in the order in which they began.
    Number(u32),
    /// The run has several, and this is in none of them, or is a total over them.
    None,
}

impl World {
    /// Whether a row leaves it out.
    pub fn is_only(&self) -> bool {
        *self == Self::Only
    }

    /// Its number, if it is one of several.
    pub fn number(self) -> Option<u32> {
        match self {
            Self::Number(number) => Some(number),
            Self::Only | Self::None => None,
        }
    }

    /// What follows a rank or a list of ranks in a sentence: ` of world 1`, or nothing.
    pub fn suffix(self) -> String {
        self.number().map(|number| format!(" of world {number}")).unwrap_or_default()
    }

    /// What a command that selects a rank needs as well: ` --world 1`, or nothing.
    pub fn flag(self) -> String {
        self.number().map(|number| format!(" --world {number}")).unwrap_or_default()
    }
}

impl Serialize for World {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.number().serialize(serializer)
    }
}

impl Run {
    /// The world of the process with this index.
    pub fn world_of(&self, process: usize) -> World {
        self.processes[process].world
    }

    /// The world of a row that is about no one process.
    pub fn no_world(&self) -> World {
        if self.world_count > 1 { World::None } else { World::Only }
    }

    /// The worlds that have a selected rank, in order.
    pub fn worlds(&self) -> Vec<World> {
        let ranks = self.selected_processes().into_iter().filter(|it| it.record.rank.is_some());
        let mut worlds: Vec<_> = ranks.map(|process| process.world).collect();
        worlds.dedup();
        worlds
    }
}
