//! Stubs of the procedure linkage table.

use iced_x86::Code;

use super::decoder;
use crate::elf::{LE, Section, section_addresses};
use crate::{Address, Binary};

const SECTIONS: [&str; 3] = [".plt", ".plt.sec", ".plt.got"];
/// A hundred times as many as the largest libraries have.
const MAX_STUBS: usize = 1 << 22;

/// The address of each stub, and the slot that it jumps through.
pub(super) fn plt_stubs(binary: &Binary) -> impl Iterator<Item = (u64, u64)> {
    let starts = SECTIONS.iter().filter_map(|name| binary.section(name)).flat_map(|section| {
        section_addresses(section).step_by(stub_size(section) as usize).take(MAX_STUBS)
    });
    starts.filter_map(|start| Some((start, plt_slot(binary, Address(start))?)))
}

fn stub_size(section: &Section) -> u64 {
    if section.sh_entsize.get(LE) == 8 { 8 } else { 16 }
}

/// If `address` is in a stub, the slot of the global offset table that the stub jumps through.
pub(crate) fn plt_slot(binary: &Binary, address: Address) -> Option<u64> {
    let (section, addresses) = SECTIONS
        .iter()
        .filter_map(|name| binary.section(name))
        .map(|section| (section, section_addresses(section)))
        .find(|(_, addresses)| addresses.contains(&address.0))?;
    let size = stub_size(section);
    let stub = address.0 - (address.0 - addresses.start) % size;
    let code = binary.read(Address(stub), size).ok()?;
    decoder(&code, stub)
        .into_iter()
        .find(|jump| jump.code() == Code::Jmp_rm64 && jump.is_ip_rel_memory_operand())
        .map(|jump| jump.ip_rel_memory_address())
}
