//! Runs a process's function over a private copy of its memory, leaving the process untouched.
//!
//! This is how opaque handles are read without knowing their layout: by their library's own
//! accessors. Only the instructions that such code uses are known, and any other ends the run.

mod arithmetic;
mod execute;
mod library;
mod memory;
mod snapshot;
mod vector;

use iced_x86::{Instruction, OpKind, Register};
use rustc_hash::FxHashMap;

use super::decoder;
use arithmetic::Flags;
use memory::Memory;

/// Enough to translate the ranks of a communicator of about two thousand, which is quadratic.
const MAX_STEPS: u64 = 30_000_000;
/// A return to this address ends a run.
const FINISH: u64 = memory::PRIVATE;
const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];

/// The process whose code is run.
pub trait Process {
    /// Fills `buffer` from the process's memory.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()>;

    /// The instruction bytes at `address`, from the file: in memory, probes may have patched them.
    fn code(&self, address: u64) -> Option<Vec<u8>>;

    /// If `slot` is in a global offset table, the name that is bound to it.
    fn import(&self, slot: u64) -> Option<String>;

    /// The address of the function that the file holding `slot` gets for `name`.
    fn function(&self, name: &str, slot: u64) -> Option<u64>;
}

/// A processor, and memory that is copied from the process as it is first touched.
pub struct Machine<'a> {
    process: &'a dyn Process,
    memory: Memory<'a>,
    decoded: FxHashMap<u64, Instruction>,
    general: [u64; 16],
    vector: [u128; 16],
    flags: Flags,
    ip: u64,
    steps: u64,
    /// How many bytes after a mutex say who holds it.
    holder_bytes: usize,
}

impl<'a> Machine<'a> {
    /// A machine that has copied nothing yet.
    pub fn new(process: &'a dyn Process) -> Self {
        let (decoded, general, vector, flags) = Default::default();
        Self {
            process,
            memory: Memory::new(process),
            decoded,
            general,
            vector,
            flags,
            ip: 0,
            steps: 0,
            holder_bytes: 0,
        }
    }

    /// Calls a function with up to six integer arguments. Gives `None` if it cannot be followed.
    pub fn call(&mut self, function: u64, arguments: &[u64]) -> Option<u64> {
        for (&register, &value) in ARGUMENTS.iter().zip(arguments) {
            self.set_register(register, value.into());
        }
        self.set_register(Register::RSP, memory::STACK_TOP.into());
        self.push(FINISH)?;
        self.ip = function;
        while self.ip != FINISH {
            self.steps = Some(self.steps + 1).filter(|&steps| steps < MAX_STEPS)?;
            let instruction = self.fetch()?;
            self.ip = instruction.next_ip();
            self.execute(&instruction)?;
        }
        Some(self.general[0])
    }

    /// From now on, memory has these pieces, each with its address. They were copied from an object, and
    /// from what it pointed at, which may have been freed since. So a run fails if a pointer in them leads
    /// to memory that is neither in them nor was used before, within `reach` bytes.
    pub fn restore(&mut self, pieces: &'a [(u64, Vec<u8>)], reach: u64) {
        self.memory.restore(pieces, reach);
    }

    /// The machine gets any mutex at once, even one that a thread of the process holds. For a library that
    /// notes the holder in the `bytes` after each mutex, this has those cleared, as the holder would leave them.
    pub fn clear_after_mutexes(&mut self, bytes: usize) {
        self.holder_bytes = bytes;
    }

    /// Zeroed memory of the machine's own, for arguments.
    pub fn allocate(&mut self, bytes: u64) -> Option<u64> {
        self.memory.allocate(bytes)
    }

    /// Reads up to 8 bytes.
    pub fn load(&mut self, address: u64, bytes: usize) -> Option<u64> {
        self.memory.load(address, bytes).map(|value| value as u64)
    }

    /// Writes up to 8 bytes of the copy.
    pub fn store(&mut self, address: u64, bytes: usize, value: u64) -> Option<()> {
        self.memory.store(address, bytes, value.into())
    }

    /// The first addresses at which integers of 4 or 8 `bytes` were read from the process's memory.
    pub fn integers_read(&self, bytes: usize) -> Vec<u64> {
        let reads = self.memory.integers_read.iter().filter(|&&(_, size)| size == bytes);
        reads.map(|&(address, _)| address).collect()
    }

    fn fetch(&mut self) -> Option<Instruction> {
        if let Some(&instruction) = self.decoded.get(&self.ip) {
            return Some(instruction);
        }
        let instruction = decoder(&self.process.code(self.ip)?, self.ip).decode();
        self.decoded.insert(self.ip, instruction);
        Some(instruction)
    }

    fn register(&self, register: Register) -> Option<u128> {
        if register.is_xmm() {
            return self.vector.get(register.number()).copied();
        }
        let whole =
            self.general.get(register.full_register().number()).filter(|_| register.is_gpr())?;
        Some(u128::from(whole >> high_byte_shift(register)) & mask(register.size()))
    }

    fn set_register(&mut self, register: Register, value: u128) -> Option<()> {
        if register.is_xmm() {
            *self.vector.get_mut(register.number())? = value;
            return Some(());
        }
        let whole = self
            .general
            .get_mut(register.full_register().number())
            .filter(|_| register.is_gpr())?;
        let (shift, part) = (high_byte_shift(register), mask(register.size()) as u64);
        // Writing 32 bits clears the rest of the register, and writing fewer keeps it.
        let kept = if register.size() >= 4 { 0 } else { *whole & !(part << shift) };
        *whole = kept | (value as u64 & part) << shift;
        Some(())
    }

    fn address(&self, instruction: &Instruction, operand: u32) -> Option<u64> {
        instruction.virtual_address(operand, 0, |register, _, _| match register {
            Register::FS => Some(memory::THREAD_POINTER),
            _ if register.is_segment_register() => Some(0),
            _ => self.register(register).map(|value| value as u64),
        })
    }

    fn get(&mut self, instruction: &Instruction, operand: u32) -> Option<u128> {
        match instruction.try_op_kind(operand).ok()? {
            OpKind::Register => self.register(instruction.op_register(operand)),
            OpKind::Memory => self
                .memory
                .load(self.address(instruction, operand)?, instruction.memory_size().size()),
            OpKind::NearBranch64 => Some(instruction.near_branch64().into()),
            _ => instruction.try_immediate(operand).ok().map(u128::from),
        }
    }

    fn set(&mut self, instruction: &Instruction, operand: u32, value: u128) -> Option<()> {
        match instruction.try_op_kind(operand).ok()? {
            OpKind::Register => self.set_register(instruction.op_register(operand), value),
            OpKind::Memory => self.memory.store(
                self.address(instruction, operand)?,
                instruction.memory_size().size(),
                value,
            ),
            _ => None,
        }
    }

    fn push(&mut self, value: u64) -> Option<()> {
        let sp = &mut self.general[Register::RSP.number()];
        *sp = sp.wrapping_sub(8);
        self.memory.store(*sp, 8, value.into())
    }

    fn pop(&mut self) -> Option<u64> {
        let sp = &mut self.general[Register::RSP.number()];
        let value = self.memory.load(*sp, 8)?;
        *sp = sp.wrapping_add(8);
        Some(value as u64)
    }
}

fn high_byte_shift(register: Register) -> u32 {
    if matches!(register, Register::AH | Register::BH | Register::CH | Register::DH) {
        8
    } else {
        0
    }
}

/// The low `bytes` bytes.
fn mask(bytes: usize) -> u128 {
    u128::MAX >> (128 - 8 * bytes.clamp(1, 16))
}

/// The size of an operand in bytes.
fn size(instruction: &Instruction, operand: u32) -> usize {
    match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).size(),
        _ => instruction.memory_size().size(),
    }
}
