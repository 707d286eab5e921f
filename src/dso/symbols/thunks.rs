//! Recognises the veneers that linkers add and the thunks of the Spectre mitigations, by name or by shape.

use unspool_flow::{Isa, Kind, Offset};

use super::Symbol;
use crate::dso::Dso;

/// The x86 thunks, whose names compilers and the kernel agree on, then GNU ld's and lld's veneers for errata.
const PREFIXES: [&str; 20] = [
    "__x86_indirect_",
    "__x86_return_thunk",
    "__llvm_retpoline_",
    "__llvm_external_retpoline_",
    "__llvm_lvi_thunk_",
    "__SCT__",
    "srso_return_thunk",
    "srso_safe_ret",
    "srso_untrain_ret",
    "srso_alias_",
    "retbleed_return_thunk",
    "retbleed_untrain_ret",
    "its_return_thunk",
    "call_depth_return_thunk",
    "__x86_return_skl",
    "e843419@",
    "__erratum_",
    "__vfp11_veneer_",
    "__CortexA53843419_",
    "__CortexA8657417_",
];

/// No veneer has more instructions before its jump.
const LONGEST_VENEER: usize = 6;

pub fn is_thunk(dso: &Dso, symbol: &Symbol) -> bool {
    symbol.names().any(is_thunk_name) || has_thunk_shape(dso, symbol).unwrap_or(false)
}

fn is_thunk_name(name: &[u8]) -> bool {
    let Ok(name) = str::from_utf8(name) else { return false };
    let is_of_gnu_ld = || ["_veneer", "_from_thumb", "_from_arm"].iter().any(|suffix| name.ends_with(suffix));
    let is_of_lld =
        || ["__AArch64", "__ARM", "__Thumb"].iter().any(|it| name.starts_with(it)) && name.contains("Thunk_");
    let is_of_mold = || name.contains("$thunk");
    let is_of_go = || name.trim_end_matches(|last: char| last.is_ascii_digit()).ends_with("-tramp");
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name.starts_with("__") && (is_of_gnu_ld() || is_of_lld())
        || is_of_mold()
        || is_of_go()
}

fn has_thunk_shape(dso: &Dso, symbol: &Symbol) -> Option<bool> {
    let file = dso.code().ok()?;
    let code = file.get(symbol.start.0 as usize..)?;
    let code = &code[..code.len().min((symbol.end - symbol.start) as usize)];
    Some(match dso.isa_at(symbol.start)? {
        Isa::A64 => is_a64_veneer(code) || is_erratum_veneer(file, symbol.start).unwrap_or(false),
        Isa::A32 => is_a32_veneer(code),
        Isa::T32 => is_t32_veneer(code),
        // A function with an inline thunk and nothing else looks the same, but has no name of the implementation's.
        _ => (symbol.is_made_up() || symbol.raw().starts_with(b"__")) && is_retpoline(code),
    })
}

/// A call over a trap for speculation, to `mov %REG,(%rsp)` or to `lea 8(%rsp),%rsp`.
fn is_retpoline(code: &[u8]) -> bool {
    let code = match code {
        [0xf3, 0x0f, 0x1e, 0xfa | 0xfb, after_endbr @ ..] => after_endbr,
        _ => code,
    };
    let [0xe8, distance @ 1..=255, 0, 0, 0, rest @ ..] = code else { return false };
    let target = match rest.get(usize::from(*distance)..).unwrap_or_default() {
        [0x48 | 0x4c, after_rex @ ..] => after_rex,
        target => target,
    };
    matches!(target, [0x89, modrm, 0x24, ..] if modrm & 0xc7 == 0x04) || matches!(target, [0x8d, 0x64, 0x24, 4 | 8, ..])
}

fn words(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes)).take(LONGEST_VENEER + 1)
}

/// Puts a constant address in x16 or x17 and jumps there. A function that tail-calls loads its target from data.
fn is_a64_veneer(code: &[u8]) -> bool {
    let is_scratch = |register: u32| register & 0x1e == 16;
    let builds = |word: &u32| {
        // ADR and ADRP; LDR of a literal; MOVZ and MOVK.
        let is_constant = word & 0x1f00_0000 == 0x1000_0000 || word >> 24 == 0x58 || word & 0xdf80_0000 == 0xd280_0000;
        let adds = is_scratch(word >> 5) && (word >> 24 == 0x91 || word >> 24 == 0x8b && is_scratch(word >> 16));
        is_scratch(*word) && (is_constant || adds)
    };
    let count = words(code).take_while(builds).count();
    count != 0 && words(code).nth(count).is_some_and(|word| word & 0xffff_ffdf == 0xd61f_0200)
}

/// One instruction that was replaced by a jump to it, and a jump back.
fn is_erratum_veneer(file: &[u8], start: Offset) -> Option<bool> {
    let target = |at: u64| {
        let jump = Isa::A64.decode(file.get(at as usize..)?).filter(|it| it.kind == Kind::Jump && !it.conditional)?;
        at.checked_add_signed(jump.target?.into())
    };
    Some(target(target(start.0.checked_add(4)?)?.checked_sub(4)?)? == start.0)
}

fn is_a32_veneer(code: &[u8]) -> bool {
    // MOVW and MOVT to IP; LDR of a literal to IP; ADD of IP and PC to IP.
    let builds = |word: &u32| {
        word & 0xffb0_f000 == 0xe300_c000 || word & !0xf == 0xe59f_c000 || matches!(word, 0xe08f_c00c | 0xe08c_c00f)
    };
    let count = words(code).take_while(builds).count();
    match words(code).nth(count) {
        // LDR of the next word to the PC.
        Some(0xe51f_f004) => count == 0,
        // BX IP; ADD of IP and PC to the PC.
        Some(0xe12f_ff1c | 0xe08f_f00c | 0xe08c_f00f) => count != 0,
        _ => false,
    }
}

fn is_t32_veneer(code: &[u8]) -> bool {
    // MOVW and MOVT to IP.
    let count = words(code).take_while(|word| word & 0x8f00_fb70 == 0x0c00_f240).count();
    match code[4 * count..] {
        // BX PC, to an A32 veneer; LDR of the next word to the PC.
        [0x78, 0x47, ..] | [0xdf | 0x5f, 0xf8, 0x00, 0xf0, ..] => count == 0,
        // BX IP, also after ADD IP, PC; ADD PC, IP.
        [0x60, 0x47, ..] | [0xfc, 0x44, 0x60, 0x47, ..] | [0xe7, 0x44, ..] => count != 0,
        _ => false,
    }
}
