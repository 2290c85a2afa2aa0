//! The calls of a library that tell what a handle is.

use bprof_binary::x86::Machine;
use bprof_recording::ModuleId;

use super::live::Live;
use super::snapshots::Piece;
use crate::bpf::types::limits;
use crate::files::Module;

const MAX_NAME_BYTES: u64 = 8 << 10;
/// The bits that are flipped in a field, to see whether an answer comes from it.
const MARKER: u64 = 0x1357_2468;
/// MPICH follows a mutex with its owner and a count, and asserts that the count is 0 when it gets the mutex.
const MPICH_HOLDER_BYTES: usize = 12;

/// What an MPI library's handles and constants are.
#[derive(Clone, Copy)]
pub(super) enum Abi {
    OpenMpi,
    Mpich,
    /// That of MPI 5, in any implementation.
    Standard,
}

/// One library of one process.
#[derive(Clone, Copy)]
pub(super) struct Library<'a> {
    process: &'a Live<'a>,
    pub(super) module: &'a Module,
    /// The address of Open MPI's switch for checking arguments.
    checks_flag: Option<u64>,
    /// The copy of a handle's object that is read in place of the process's memory, if any.
    pub(super) snapshot: &'a [Piece],
}

impl<'a> Library<'a> {
    pub(super) fn new(process: &'a Live<'a>, module: ModuleId) -> Option<Self> {
        let module = process.space.files().into_iter().find(|file| file.id == module)?;
        let library = Self { process, module, checks_flag: None, snapshot: &[] };
        Some(Self { checks_flag: library.open_mpi_variable("ompi_mpi_param_check"), ..library })
    }

    pub(super) fn with_snapshot(self, snapshot: &'a [Piece]) -> Self {
        Self { snapshot, ..self }
    }

    /// The string that `accessor` returns for a handle.
    pub(super) fn name(&self, accessor: &str, handle: u64) -> Option<Vec<u8>> {
        let machine = &mut self.machine();
        let start = machine.call(self.process.symbol(self.module, accessor)?, &[handle])?;
        let addresses = start..start.saturating_add(MAX_NAME_BYTES);
        let bytes = addresses.map(|address| machine.load(address, 1).map(|byte| byte as u8));
        bytes.take_while(|&byte| byte != Some(0)).collect()
    }

    /// Whether it defines or imports the symbol `name`.
    pub(super) fn has(&self, name: &str) -> bool {
        self.process.has(self.module, name)
    }

    pub(super) fn is_open_mpi(&self) -> bool {
        self.has("ompi_mpi_comm_world")
    }

    /// The binary interface of an MPI library, by the same symbols as in `probes/mpi.toml`.
    pub(super) fn abi(&self) -> Abi {
        if self.has("PMPI_Comm_toint") && !self.has("PMPI_Comm_c2f") && !self.has("MPIR_Dup_fn") {
            Abi::Standard
        } else if self.is_open_mpi() {
            Abi::OpenMpi
        } else {
            Abi::Mpich
        }
    }

    /// Where datatypes are pointers to Open MPI's objects: one of them, and the address of its size.
    pub(super) fn predefined_size_address(&self) -> Option<(u64, u64)> {
        let handle = self.open_mpi_variable("ompi_mpi_double")?;
        Some((handle, self.datatype(handle)?.1?))
    }

    /// A datatype's size, and the address that the library reads it from.
    pub(super) fn datatype(&self, handle: u64) -> Option<(u64, Option<u64>)> {
        // MPI 4.1 deprecates the first.
        let accessor = ["PMPI_Type_size_x", "PMPI_Type_size_c"].into_iter().find(|it| self.has(it));
        self.field(accessor?, handle, 8)
    }

    /// The integer of so many `bytes` that `accessor` gives for a handle, and the address that it is read from.
    pub(super) fn field(
        &self,
        accessor: &str,
        handle: u64,
        bytes: usize,
    ) -> Option<(u64, Option<u64>)> {
        let mut machine = self.machine();
        let value = self.ask(&mut machine, accessor, &[handle])?;
        // Other fields may hold the same number. The right one is that whose change shows in the answer.
        let is_the_field = |&address: &u64| {
            let mut changed = self.machine();
            changed.store(address, bytes, value ^ MARKER).is_some()
                && self.ask(&mut changed, accessor, &[handle]) == Some(value ^ MARKER)
        };
        let latest_first = machine.integers_read(bytes).into_iter().rev();
        let mut alike = latest_first.filter(|&address| machine.load(address, bytes) == Some(value));
        Some((value, alike.find(is_the_field)))
    }

    pub(super) fn machine(&self) -> Machine<'a> {
        let mut machine = self.machine_before_snapshot();
        self.restore_snapshot(&mut machine);
        machine
    }

    pub(super) fn restore_snapshot(&self, machine: &mut Machine<'a>) {
        if !self.snapshot.is_empty() {
            machine.restore(self.snapshot, limits::MAX_PIECE_BYTES.0.into());
        }
    }

    pub(super) fn machine_before_snapshot(&self) -> Machine<'a> {
        let mut machine = Machine::new(self.process);
        // Open MPI's checks would refuse every call before MPI_Init and from MPI_Finalize on.
        self.checks_flag.and_then(|flag| machine.store(flag, 1, 0));
        if !self.is_open_mpi() {
            machine.clear_after_mutexes(MPICH_HOLDER_BYTES);
        }
        machine
    }

    /// Calls an accessor whose last argument receives the answer.
    pub(super) fn ask(
        &self,
        machine: &mut Machine<'_>,
        name: &str,
        arguments: &[u64],
    ) -> Option<u64> {
        let answer = machine.allocate(8)?;
        self.call(machine, name, &[arguments, &[answer]].concat())?;
        machine.load(answer, 8)
    }

    pub(super) fn call(
        &self,
        machine: &mut Machine<'_>,
        name: &str,
        arguments: &[u64],
    ) -> Option<()> {
        (machine.call(self.process.symbol(self.module, name)?, arguments)? as u32 == 0)
            .then_some(())
    }

    /// The linker moves a library's variable into an executable that uses it. From version 6 on, the
    /// others are in libopen_mpi.
    pub(super) fn open_mpi_variable(&self, name: &str) -> Option<u64> {
        let Live { space, .. } = self.is_open_mpi().then_some(self.process)?;
        let executable = space.files().into_iter().find(|file| Some(file.id) == space.executable);
        (executable.and_then(|executable| self.process.symbol(executable, name)))
            .or_else(|| self.process.symbol(self.module, name))
            .or_else(|| self.process.symbol_anywhere(name))
    }
}
