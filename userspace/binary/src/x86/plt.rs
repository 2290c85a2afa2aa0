//! Stubs of the procedure linkage table.

use iced_x86::Code;

use super::decoder;
use crate::elf::{LE, section_addresses};
use crate::{Address, Binary};

/// If `address` is in a stub, the slot of the global offset table that the stub jumps through.
pub(crate) fn plt_slot(binary: &Binary, address: Address) -> Option<u64> {
    let (section, addresses) = [".plt", ".plt.sec", ".plt.got"]
        .iter()
        .filter_map(|name| binary.section(name))
        .map(|section| (section, section_addresses(section)))
        .find(|(_, addresses)| addresses.contains(&address.0))?;
    let size = if section.sh_entsize.get(LE) == 8 { 8 } else { 16 };
    let stub = address.0 - (address.0 - addresses.start) % size;
    let code = binary.read(Address(stub), size).ok()?;
    decoder(&code, stub)
        .into_iter()
        .find(|jump| jump.code() == Code::Jmp_rm64 && jump.is_ip_rel_memory_operand())
        .map(|jump| jump.ip_rel_memory_address())
}
