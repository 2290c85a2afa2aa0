//! Translates `.eh_frame` into rules.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow, X86_64,
};

use super::register::{BP, SP};
use super::{Recovery, Rule, RuleKind, SavedAt};
use crate::elf::section_addresses;
use crate::{Address, Binary, Error};

type Section<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

const PLT_ENTRY_BYTES: u64 = 16;
/// 16 MiB of stubs is a million imports.
const MAX_PLT_BYTES: u64 = 16 << 20;

/// Calls `visit` with the addresses of each function and its rules, each valid up to the next.
/// An entry that does not parse is left out, and so are those after it.
pub(super) fn for_each_function(
    binary: &Binary,
    mut visit: impl FnMut(Range<u64>, &[(u64, Rule)]),
) -> Result<(), Error> {
    let Some(addresses) = locate(binary) else { return Ok(()) };
    let data = binary.read(Address(addresses.start), addresses.end - addresses.start)?;
    let section = EhFrame::new(&data, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(addresses.start);
    let mut context = UnwindContext::new();
    let mut rules = Vec::new();
    let mut entries = section.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let Ok(fde) = partial.parse(EhFrame::cie_from_offset) else { continue };
        let function = fde.initial_address()..fde.end_address();
        rules.clear();
        if fde.is_signal_trampoline() {
            rules.push((function.start, Rule::of(RuleKind::Signal)));
        } else if let Ok(mut rows) = fde.rows(&section, &bases, &mut context) {
            while let Ok(Some(row)) = rows.next_row() {
                translate(row, &section, &mut rules);
            }
        }
        rules.retain(|(start, _)| function.contains(start));
        if !rules.is_empty() {
            visit(function, &rules);
        }
    }
    Ok(())
}

fn locate(binary: &Binary) -> Option<Range<u64>> {
    if let Some(section) = binary.section(".eh_frame") {
        return Some(section_addresses(section));
    }
    let header = binary.segment_addresses(object::elf::PT_GNU_EH_FRAME)?.start;
    let data = binary.read(Address(header), 32).ok()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header);
    let parsed = EhFrameHdr::new(&data, LittleEndian).parse(&bases, 8).ok()?;
    Some(parsed.eh_frame_ptr().direct().ok()?..u64::MAX)
}

fn translate(row: &UnwindTableRow<usize>, section: &Section<'_>, rules: &mut Vec<(u64, Rule)>) {
    let (start, end) = (row.start_address(), row.end_address());
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => general_register(*register)
            .zip(i32::try_from(*offset).ok())
            .map(|(register, offset)| Rule::offset_from(register, offset)),
        CfaRule::Expression(expression) => {
            let code = bytecode(expression, section);
            if let Some(pushed_at) =
                plt_push_end(code).filter(|_| end.wrapping_sub(start) < MAX_PLT_BYTES)
            {
                for entry in (start..end).step_by(PLT_ENTRY_BYTES as usize) {
                    rules.push((entry, Rule::offset_from(SP, 8)));
                    rules.push((entry.saturating_add(pushed_at), Rule::offset_from(SP, 16)));
                }
                return;
            }
            indirect(code)
        }
    };
    let rule = match (cfa, row.register(X86_64::RA)) {
        (_, None | Some(RegisterRule::Undefined)) => Some(Rule::of(RuleKind::Outermost)),
        (Some(rule), Some(RegisterRule::Offset(-8))) => Some(rule),
        (Some(rule), Some(RegisterRule::Register(holder))) if rule.kind == RuleKind::Offset => {
            general_register(holder).map(|extra| Rule {
                kind: RuleKind::ReturnInRegister,
                extra,
                ..rule
            })
        }
        _ => None,
    };
    let rule = rule.map_or(Rule::of(RuleKind::Unsupported), |rule| Rule {
        bp: recovery(row.register(X86_64::RBP), section),
        bx: recovery(row.register(X86_64::RBX), section),
        ..rule
    });
    rules.push((start, rule));
}

fn general_register(register: gimli::Register) -> Option<u8> {
    (register.0 < 16).then_some(register.0 as u8)
}

fn recovery(rule: Option<RegisterRule<usize>>, section: &Section<'_>) -> Recovery {
    match rule {
        None | Some(RegisterRule::SameValue) => Recovery::default(),
        Some(RegisterRule::Offset(bytes)) => Recovery::at(SavedAt::Cfa, bytes),
        Some(RegisterRule::Expression(expression)) => {
            match register_plus_offset(bytecode(&expression, section)) {
                Some((BP, bytes, [])) => Recovery::at(SavedAt::Bp, bytes),
                _ => Recovery::LOST,
            }
        }
        Some(_) => Recovery::LOST,
    }
}

fn bytecode<'a>(expression: &UnwindExpression<usize>, section: &Section<'a>) -> &'a [u8] {
    expression.get(section).map(|code| code.0.slice()).unwrap_or_default()
}

/// Matches the linker's expression for the PLT, `rsp + 8 + ((rip & 15) >= N ? 8 : 0)`, giving N.
fn plt_push_end(code: &[u8]) -> Option<u64> {
    match *code {
        [0x77, 8, 0x80, 0, 0x3f, 0x1a, literal @ 0x30..=0x3f, 0x2a, 0x33, 0x24, 0x22] => {
            Some(u64::from(literal - gimli::DW_OP_lit0.0))
        }
        _ => None,
    }
}

/// Matches `DW_OP_bregN offset; DW_OP_deref`, with an optional `DW_OP_plus_uconst`.
fn indirect(code: &[u8]) -> Option<Rule> {
    let (register, offset, rest) = register_plus_offset(code)?;
    let added = match rest.strip_prefix(&[gimli::DW_OP_deref.0])? {
        [] => 0,
        &[operation, bytes] if operation == gimli::DW_OP_plus_uconst.0 && bytes % 8 == 0 => bytes,
        _ => return None,
    };
    let rule = Rule::offset_from(register, offset.try_into().ok()?);
    Some(Rule { kind: RuleKind::Indirect, extra: added / 8, ..rule })
}

/// Splits a leading `DW_OP_bregN offset` from the rest of an expression.
fn register_plus_offset(code: &[u8]) -> Option<(u8, i64, &[u8])> {
    let (operation, rest) = code.split_first()?;
    let register = operation.checked_sub(gimli::DW_OP_breg0.0).filter(|&number| number < 16)?;
    let mut rest = EndianSlice::new(rest, LittleEndian);
    let offset = gimli::leb128::read::signed(&mut rest).ok()?;
    Some((register, offset, rest.slice()))
}
