//! GNU indirect functions, whose symbol is a resolver that picks the code for this CPU.

use iced_x86::Mnemonic;

use super::decoder;
use crate::{Address, Binary, Symbol};

const MAX_RESOLVER_BYTES: u64 = 4096;

/// The code that `resolver` chooses among: every address in code that it takes.
pub fn implementations(binary: &Binary, resolver: &Symbol) -> Vec<Address> {
    let code =
        binary.read(resolver.address, resolver.size.min(MAX_RESOLVER_BYTES)).unwrap_or_default();
    let ranges = binary.code_ranges();
    decoder(&code, resolver.address.0)
        .into_iter()
        .filter(|load| load.mnemonic() == Mnemonic::Lea && load.is_ip_rel_memory_operand())
        .map(|load| load.ip_rel_memory_address())
        .filter(|address| ranges.iter().any(|range| range.contains(address)))
        .map(Address)
        .collect()
}
