//! The calls of a library that tell what a handle is.

use bprof_binary::x86::Machine;
use bprof_recording::ModuleId;

use super::live::Live;
use crate::files::Module;

/// MPI_COMM_WORLD in the MPICH ABI.
const MPICH_WORLD: u64 = 0x4400_0000;
const MAX_RANKS: u64 = 1 << 20;
const MAX_NAME_BYTES: u64 = 8 << 10;
/// A size that no word of a real datatype holds.
const MARKER: u64 = 0x1357_2468_1357;

/// One library of one process.
pub(super) struct Library<'a> {
    process: &'a Live<'a>,
    module: &'a Module,
}

impl<'a> Library<'a> {
    pub(super) fn new(process: &'a Live<'a>, module: ModuleId) -> Option<Self> {
        process
            .space
            .files()
            .into_iter()
            .find(|file| file.id == module)
            .map(|module| Self { process, module })
    }

    /// The string that `accessor` returns for a handle.
    pub(super) fn name(&self, accessor: &str, handle: u64) -> Option<Vec<u8>> {
        let machine = &mut self.machine();
        let start = machine.call(self.process.symbol(self.module, accessor)?, &[handle])?;
        let addresses = start..start.saturating_add(MAX_NAME_BYTES);
        let bytes = addresses.map(|address| machine.load(address, 1).map(|byte| byte as u8));
        bytes.take_while(|&byte| byte != Some(0)).collect()
    }

    pub(super) fn world(&self) -> u64 {
        self.variable("ompi_mpi_comm_world").unwrap_or(MPICH_WORLD)
    }

    /// Where handles are pointers: one of them, and the address of its size.
    pub(super) fn predefined_size_address(&self) -> Option<(u64, u64)> {
        let handle = self.variable("ompi_mpi_double")?;
        Some((handle, self.datatype(handle)?.1?))
    }

    /// A datatype's size, and the address that the library reads it from.
    pub(super) fn datatype(&self, handle: u64) -> Option<(u64, Option<u64>)> {
        let size_with =
            |machine: &mut Machine<'_>| self.ask(machine, "PMPI_Type_size_x", &[handle]);
        let mut machine = self.machine();
        let size = size_with(&mut machine)?;
        // Other fields may hold the same number. The size is the one whose change shows in the answer.
        let is_the_size = |&address: &u64| {
            let mut machine = self.machine();
            machine.load(address, 8) == Some(size)
                && machine.store(address, 8, MARKER).and_then(|()| size_with(&mut machine))
                    == Some(MARKER)
        };
        Some((size, machine.words_read().iter().copied().find(is_the_size)))
    }

    /// The number of a communicator's peers, and this process's rank in it.
    pub(super) fn size_and_rank(&self, communicator: u64) -> Option<(u32, u32)> {
        let machine = &mut self.machine();
        let accessor = if self.is_inter(machine, communicator)? {
            "PMPI_Comm_remote_size"
        } else {
            "PMPI_Comm_size"
        };
        let size =
            self.ask(machine, accessor, &[communicator]).filter(|&size| size <= MAX_RANKS)?;
        Some((size as u32, self.ask(machine, "PMPI_Comm_rank", &[communicator])? as u32))
    }

    /// The rank in MPI_COMM_WORLD of each of a communicator's `size` peers.
    pub(super) fn world_ranks(&self, communicator: u64, size: u32) -> Option<Vec<i32>> {
        let (machine, size) = (&mut self.machine(), u64::from(size));
        let accessor = if self.is_inter(machine, communicator)? {
            "PMPI_Comm_remote_group"
        } else {
            "PMPI_Comm_group"
        };
        let group = self.ask(machine, accessor, &[communicator])?;
        let world = self.ask(machine, "PMPI_Comm_group", &[self.world()])?;
        let (ranks, translated) = (machine.allocate(4 * size)?, machine.allocate(4 * size)?);
        (0..size).try_for_each(|rank| machine.store(ranks + 4 * rank, 4, rank))?;
        self.call(machine, "PMPI_Group_translate_ranks", &[group, size, ranks, world, translated])?;
        (0..size).map(|rank| Some(machine.load(translated + 4 * rank, 4)? as i32)).collect()
    }

    fn is_inter(&self, machine: &mut Machine<'_>, communicator: u64) -> Option<bool> {
        Some(self.ask(machine, "PMPI_Comm_test_inter", &[communicator])? != 0)
    }

    fn machine(&self) -> Machine<'a> {
        let mut machine = Machine::new(self.process);
        // Open MPI's checks would refuse every call before MPI_Init and from MPI_Finalize on.
        self.variable("ompi_mpi_param_check").and_then(|flag| machine.store(flag, 1, 0));
        machine
    }

    /// Calls an accessor whose last argument receives the answer.
    fn ask(&self, machine: &mut Machine<'_>, name: &str, arguments: &[u64]) -> Option<u64> {
        let answer = machine.allocate(8)?;
        self.call(machine, name, &[arguments, &[answer]].concat())?;
        machine.load(answer, 8)
    }

    fn call(&self, machine: &mut Machine<'_>, name: &str, arguments: &[u64]) -> Option<()> {
        (machine.call(self.process.symbol(self.module, name)?, arguments)? as u32 == 0)
            .then_some(())
    }

    /// The linker moves a library's variable into an executable that uses it.
    fn variable(&self, name: &str) -> Option<u64> {
        let own = self.process.symbol(self.module, name)?;
        let executable = self
            .process
            .space
            .files()
            .into_iter()
            .find(|file| Some(file.id) == self.process.space.executable);
        executable.and_then(|executable| self.process.symbol(executable, name)).or(Some(own))
    }
}
