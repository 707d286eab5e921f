//! The text of an instruction, from iced-x86 and capstone.

use std::cell::{OnceCell, RefCell};

use capstone::{Arch, Capstone, ExtraMode, Mode};
use iced_x86::{
    ConditionCode, Decoder, DecoderOptions, Formatter, GasFormatter, IntelFormatter, MemorySizeOptions, OpKind,
};
use unspool_flow::{Address, Isa};

use super::text::Text;

/// An `it` lies at most 14 bytes back. The rest is to find where instructions start.
const LOOK_BACK: usize = 64;

/// How x86 is written. Arm has one syntax.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Syntax {
    #[default]
    Att,
    Intel,
}

/// Costs nothing to make or to send. It takes about a microsecond for an instruction, so callers keep the text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Disassembler {
    pub syntax: Syntax,
    /// A branch target that has a name is followed by its address in brackets.
    pub shows_addresses: bool,
}

/// An address that an instruction states.
enum Reference {
    /// The text's last word.
    Target(Address),
    Data(Address),
}

struct DecodedText {
    text: String,
    length: usize,
    reference: Option<Reference>,
}

/// Neither library's handle can move between threads.
#[derive(Default)]
struct Engines {
    x86: [OnceCell<RefCell<Box<dyn Formatter>>>; 2],
    arm: [OnceCell<Vec<Capstone>>; 3],
}

thread_local!(static ENGINES: Engines = Engines::default());

impl Disassembler {
    /// Appends the text of the instruction that starts `code`, and returns its length. One that only the flow decoder
    /// knows is written as bytes. If `code` starts with no instruction, nothing is written and the length is zero.
    ///
    /// `before` is the code that ends at `address`, of which Thumb needs up to [`LOOK_BACK`] bytes for its condition.
    /// `symbol_at` gives the name of the symbol that holds an address, and the offset into it.
    pub fn write<'s>(
        &self,
        out: &mut Vec<u8>,
        isa: Isa,
        before: &[u8],
        code: &[u8],
        address: Address,
        symbol_at: impl FnOnce(Address) -> Option<(&'s str, u64)>,
    ) -> usize {
        let decoded = ENGINES.with(|engines| match isa.is_x86() {
            true => engines.x86(self.syntax, isa, code, address),
            false => engines.arm(isa, before, code, address),
        });
        let Some(DecodedText { text, length, reference }) = decoded else {
            let length = isa.decode(code).map_or(0, |instruction| instruction.length.into());
            write_bytes(out, &code[..length]);
            return length;
        };
        let named = reference.and_then(|reference| {
            let (Reference::Target(address) | Reference::Data(address)) = reference;
            symbol_at(address).map(|(name, offset)| (reference, format!("{name}+{offset:#x}")))
        });
        match named {
            None => out.text(&text),
            Some((Reference::Data(_), name)) => {
                out.text(&format!("{text}  {} {name}", if isa.is_x86() { "#" } else { "//" }))
            }
            Some((Reference::Target(target), name)) => {
                out.text(text.trim_end_matches(|letter| letter != ' '));
                out.text(&name);
                if self.shows_addresses {
                    out.text(&format!(" [{:#x}]", target.0));
                }
            }
        }
        length
    }
}

/// In hexadecimal, with spaces between them.
#[inline]
pub fn write_bytes(out: &mut Vec<u8>, code: &[u8]) {
    let digit = |value: u8| b"0123456789abcdef"[usize::from(value & 15)];
    code.iter().for_each(|&byte| out.extend_from_slice(&[digit(byte >> 4), digit(byte), b' ']));
    out.truncate(out.len() - usize::from(!code.is_empty()));
}

impl Engines {
    fn x86(&self, syntax: Syntax, isa: Isa, code: &[u8], address: Address) -> Option<DecodedText> {
        let bits = match isa {
            Isa::X86_16 => 16,
            Isa::X86_32 => 32,
            _ => 64,
        };
        let instruction = Decoder::with_ip(bits, code, address.0, DecoderOptions::NONE).decode();
        if instruction.is_invalid() {
            return None;
        }
        let mut text = String::new();
        let mut formatter = self.x86[syntax as usize].get_or_init(|| RefCell::new(new_formatter(syntax))).borrow_mut();
        // `setne` has one size only, and `setneb` would read as another condition.
        let sets_flag = instruction.condition_code() != ConditionCode::None && instruction.op_count() == 1;
        formatter.options_mut().set_gas_show_mnemonic_size_suffix(!sets_flag);
        formatter.format(&instruction, &mut text);
        let reference = match instruction.op0_kind() {
            OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64 => {
                Some(Reference::Target(Address(instruction.near_branch_target())))
            }
            _ if instruction.is_ip_rel_memory_operand() => {
                Some(Reference::Data(Address(instruction.ip_rel_memory_address())))
            }
            _ => None,
        };
        Some(DecodedText { text, length: instruction.len(), reference })
    }

    fn arm(&self, isa: Isa, before: &[u8], code: &[u8], address: Address) -> Option<DecodedText> {
        // Each later mode knows encodings that the earlier ones refuse: those that Armv8 dropped, and M-profile's.
        let (slot, arch, mode, extras): (_, _, _, &[&[ExtraMode]]) = match isa {
            Isa::A64 => (0, Arch::ARM64, Mode::Arm, &[&[]]),
            Isa::A32 => (1, Arch::ARM, Mode::Arm, &[&[ExtraMode::V8], &[]]),
            _ => (2, Arch::ARM, Mode::Thumb, &[&[ExtraMode::V8], &[], &[ExtraMode::MClass, ExtraMode::V8]]),
        };
        let open = |extra: &&[ExtraMode]| Capstone::new_raw(arch, mode, extra.iter().copied(), None).ok();
        // capstone gives an instruction its condition only if it has read the `it` in the same call.
        let (block, earlier) = it_block(before).filter(|_| isa == Isa::T32).unwrap_or_default();
        let (whole, start) = ([block, &code[..code.len().min(4)]].concat(), address.0.wrapping_sub(block.len() as u64));
        self.arm[slot].get_or_init(|| extras.iter().filter_map(open).collect()).iter().find_map(|engine| {
            let found = engine.disasm_count(&whole, start, earlier + 1).ok()?;
            let instruction = found.get(earlier)?;
            let (mnemonic, operands) = (instruction.mnemonic()?, instruction.op_str()?);
            Some(DecodedText {
                text: format!("{mnemonic} {operands}").trim_end().into(),
                length: instruction.len(),
                reference: arm_reference(isa, code, address, mnemonic, operands),
            })
        })
    }
}

/// The end of `before` from the `it` that governs the next Thumb instruction on, and how many instructions that is.
fn it_block(before: &[u8]) -> Option<(&[u8], usize)> {
    let half = |at: usize| u16::from_le_bytes([before[at], before[at + 1]]);
    let is_wide = |at: usize| half(at) >> 11 >= 0b11101;
    // A halfword that cannot begin a 32-bit instruction ends an instruction, whichever that is.
    let mut halves = (before.len() % 2..before.len()).step_by(2);
    let first = halves.clone().next()?;
    let mut at = if before.len() < LOOK_BACK { first } else { halves.find(|&at| !is_wide(at))? + 2 };
    let mut open = None;
    while at < before.len() {
        open = match half(at) {
            it @ 0xbf00..=0xbfff if it & 0xf != 0 => Some((at, 1, 4 - it.trailing_zeros() as usize)),
            _ => open.filter(|&(_, seen, size)| seen < size).map(|(start, seen, size)| (start, seen + 1, size)),
        };
        at += if is_wide(at) { 4 } else { 2 };
    }
    open.filter(|_| at == before.len()).map(|(start, seen, _)| (&before[start..], seen))
}

/// What [`Disassembler::write`] needs of the code before `address`. `read` fills a buffer as far as it can.
pub fn code_before(isa: Isa, address: Address, read: impl Fn(Address, &mut [u8]) -> usize) -> Vec<u8> {
    let mut lengths = (2..=if isa == Isa::T32 { LOOK_BACK } else { 0 }).rev().step_by(2);
    let whole = |length: usize| {
        let mut code = vec![0; length];
        (read(Address(address.0.checked_sub(length as u64)?), &mut code) == length).then_some(code)
    };
    lengths.find_map(whole).unwrap_or_default()
}

/// Set to write as capstone does, whose text perf prints.
fn new_formatter(syntax: Syntax) -> Box<dyn Formatter> {
    let mut formatter: Box<dyn Formatter> = match syntax {
        Syntax::Att => Box::new(GasFormatter::new()),
        Syntax::Intel => Box::new(IntelFormatter::new()),
    };
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_space_after_operand_separator(true);
    options.set_rip_relative_addresses(true);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_memory_size_options(MemorySizeOptions::Always);
    formatter
}

/// capstone writes targets, and A64's literals, as addresses, and the literals of A32 and T32 as distances.
fn arm_reference(isa: Isa, code: &[u8], address: Address, mnemonic: &str, operands: &str) -> Option<Reference> {
    let last_number = || {
        let text = operands.rsplit_once('#')?.1.trim_end_matches(']');
        let digits = text.trim_start_matches('-');
        let value =
            digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16)).ok()?;
        Some(if text.starts_with('-') { value.wrapping_neg() } else { value })
    };
    if isa.decode(code)?.target.is_some() {
        return Some(Reference::Target(Address(last_number()?)));
    }
    let base = match isa {
        Isa::A64 if matches!(mnemonic, "adr" | "ldr" | "ldrsw" | "prfm") && !operands.contains('[') => 0,
        Isa::A64 => return None,
        _ if !operands.contains("[pc, #") && !mnemonic.starts_with("adr") => return None,
        Isa::A32 => address.0.wrapping_add(8),
        _ => address.0.wrapping_add(4) & !3,
    };
    Some(Reference::Data(Address(base.wrapping_add(last_number()?))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// At 0x1000, with one symbol from there to 0x1100.
    fn text(syntax: Syntax, isa: Isa, code: &[u8]) -> String {
        let (mut out, disassembler) = (Vec::new(), Disassembler { syntax, shows_addresses: false });
        let symbol_at = |address: Address| (0x1000..0x1100).contains(&address.0).then(|| ("f", address.0 - 0x1000));
        assert_eq!(disassembler.write(&mut out, isa, &[], code, Address(0x1000), symbol_at), code.len());
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn x86_has_two_syntaxes() {
        let cases: [(&[u8], _, _); 5] = [
            (b"\x0f\x95\xc0", "setne %al", "setne al"),
            (b"\x48\x89\xe5", "movq %rsp, %rbp", "mov rbp, rsp"),
            (b"\xe8\x0b\0\0\0", "callq f+0x10", "call f+0x10"),
            (b"\xe9\xfb\x0f\0\0", "jmp 0x2000", "jmp 0x2000"),
            (b"\x8b\x05\x1a\0\0\0", "movl 0x1a(%rip), %eax  # f+0x20", "mov eax, dword ptr [rip+0x1a]  # f+0x20"),
        ];
        for (code, att, intel) in cases {
            assert_eq!([Syntax::Att, Syntax::Intel].map(|syntax| text(syntax, Isa::X86_64, code)), [att, intel]);
        }
    }

    #[test]
    fn arm_names_targets_and_literals() {
        let cases: [(_, &[u8], _); 9] = [
            (Isa::A64, b"\x04\0\0\x94", "bl f+0x10"),
            (Isa::A64, b"\x80\0\x18\x36", "tbz w0, #3, f+0x10"),
            (Isa::A64, b"\x40\0\0\x58", "ldr x0, #0x1008  // f+0x8"),
            (Isa::A32, b"\x02\0\0\xeb", "bl f+0x10"),
            (Isa::A32, b"\x04\0\x1f\xe5", "ldr r0, [pc, #-4]  // f+0x4"),
            (Isa::T32, b"\x02\x48", "ldr r0, [pc, #8]  // f+0xc"),
            (Isa::T32, b"\x08\xbf", "it eq"),
            // The `it` before it has left no state behind.
            (Isa::T32, b"\x01\x20", "movs r0, #1"),
            (Isa::T32, b"\xef\xf3\x10\x80", "mrs r0, primask"),
        ];
        for (isa, code, expected) in cases {
            assert_eq!(text(Syntax::Att, isa, code), expected);
        }
    }

    /// The texts are those of GNU objdump.
    #[test]
    fn a_thumb_instruction_has_the_condition_of_its_it_block() {
        let (ite_eq, wide_move, short_move) = (&b"\x0c\xbf"[..], &b"\x4f\xf0\x01\0"[..], &b"\x01\x20"[..]);
        // The second half of this one reads like an `it`.
        let wide_branch = &b"\0\xf0\x08\xbf"[..];
        let cases: [(&[&[u8]], _); 4] = [
            (&[ite_eq], "moveq r0, #1"),
            (&[ite_eq, wide_move], "movne r0, #1"),
            (&[ite_eq, wide_move, short_move], "movs r0, #1"),
            (&[wide_branch], "movs r0, #1"),
        ];
        for (earlier, expected) in cases {
            let (mut out, before) = (Vec::new(), [short_move.repeat(40), earlier.concat()].concat());
            Disassembler::default().write(&mut out, Isa::T32, &before, short_move, Address(0x1000), |_| None);
            assert_eq!(String::from_utf8(out).unwrap(), expected);
        }
    }

    #[test]
    fn what_no_library_knows_is_shown_as_bytes() {
        assert_eq!(text(Syntax::Att, Isa::A64, b"\xff\xff\xff\xff"), "ff ff ff ff");
        assert_eq!(text(Syntax::Att, Isa::X86_64, b""), "");
    }
}
