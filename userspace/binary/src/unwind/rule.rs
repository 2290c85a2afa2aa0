//! How to find the caller of one range of instructions.

/// DWARF's numbers for the x86-64 registers that the rules name.
pub mod register {
    /// rbx.
    pub const BX: u8 = 3;
    /// rbp.
    pub const BP: u8 = 6;
    /// rsp.
    pub const SP: u8 = 7;
}

/// How the canonical frame address (CFA), the caller's stack pointer, is found.
/// The return address is the word below it unless stated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum RuleKind {
    /// Nothing is known about this code.
    #[default]
    Missing = 0,
    /// `register + offset`.
    Offset = 1,
    /// `*(register + offset) + 8 * extra`, in functions that realign their stack.
    Indirect = 2,
    /// `register + offset`, with the return address in register `extra`, as in `vfork`.
    ReturnInRegister = 3,
    /// The kernel saved every register here, to run a signal handler.
    Signal = 4,
    /// The first frame of a thread.
    Outermost = 5,
    /// The file's rule is beyond these.
    Unsupported = 6,
}

/// What a saved register's offset counts from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum SavedAt {
    /// The register still holds the caller's value.
    #[default]
    Unchanged = 0,
    /// The CFA.
    Cfa = 1,
    /// This frame's rbp.
    Bp = 2,
    /// The caller's value cannot be recovered.
    Lost = 3,
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// What `words` counts from.
    pub base: SavedAt,
    /// The distance in 8-byte words.
    pub words: i16,
}

impl Recovery {
    pub(crate) const LOST: Self = Self { base: SavedAt::Lost, words: 0 };

    pub(crate) fn at(base: SavedAt, bytes: i64) -> Self {
        match i16::try_from(bytes / 8) {
            Ok(words) if bytes % 8 == 0 => Self { base, words },
            _ => Self::LOST,
        }
    }
}

/// How to find the caller.
///
/// Only rsp, rbp and rbx are followed from frame to frame. Compilers base the CFA on no other
/// register across a call: rbx serves the dynamic loader and Intel's compilers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    /// Which formula applies.
    pub kind: RuleKind,
    /// The formula's register, by DWARF number.
    pub register: u8,
    /// The formula's second operand.
    pub extra: u8,
    /// The formula's offset. Fortran's automatic arrays need all 32 bits.
    pub offset: i32,
    /// Where the caller's rbp is.
    pub bp: Recovery,
    /// Where the caller's rbx is.
    pub bx: Recovery,
}

impl Rule {
    pub(crate) fn of(kind: RuleKind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub(crate) fn offset_from(register: u8, offset: i32) -> Self {
        Self { kind: RuleKind::Offset, register, offset, ..Self::default() }
    }

    /// The rule of a function that keeps a frame pointer, which is the best guess for generated code.
    pub(crate) fn frame_pointer() -> Self {
        Self {
            bp: Recovery::at(SavedAt::Cfa, -16),
            bx: Recovery::LOST,
            ..Self::offset_from(register::BP, 16)
        }
    }

    /// Whether rsp points at the return address, as it does on entry and at a tail call.
    pub fn is_frameless(&self) -> bool {
        (self.kind, self.register, self.offset) == (RuleKind::Offset, register::SP, 8)
    }
}
