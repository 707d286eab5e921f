//! Finds the implementations among which the resolver of an indirect function (an ifunc) chooses.
//!
//! They are the functions whose addresses its code takes.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use unspool_flow::{Isa, Offset};

use crate::dso::symbols::plt;
use crate::dso::{Dso, LoadSegment, Symbol};

/// A resolver is a few tests of the processor's features.
const LARGEST_RESOLVER: u64 = 2048;

pub fn implementations(dso: &Dso, resolver: &Symbol) -> Vec<Offset> {
    let is_function = |offset: &Offset| {
        let is_code = |it: &LoadSegment| it.executable && *offset - it.offset < it.file_size;
        *offset != resolver.start
            && dso.segments().iter().any(is_code)
            && dso.function_with_span(*offset).0.is_some_and(|function| function.start == *offset)
    };
    let addresses = addresses_taken(dso, resolver).unwrap_or_default();
    addresses.into_iter().filter_map(|address| dso.offset_of_link_address(address)).filter(is_function).collect()
}

fn addresses_taken(dso: &Dso, resolver: &Symbol) -> Option<Vec<u64>> {
    let (elf, address) = (dso.elf()?, dso.link_address(resolver.start)?);
    let code = elf.loaded_from(address)?.slice(0..(resolver.end - resolver.start).min(LARGEST_RESOLVER) as usize);
    Some(match dso.isa_at(resolver.start)? {
        Isa::X86_64 => x86(64, &code, address, None),
        Isa::X86_32 => x86(32, &code, address, plt::i386_got(elf)),
        Isa::A64 => a64(&code, address),
        _ => arm(&code, address as u32),
    })
}

fn x86(bits: u32, code: &[u8], address: u64, got: Option<u64>) -> Vec<u64> {
    let taken = |instruction: Instruction| match (instruction.mnemonic(), instruction.memory_base()) {
        (Mnemonic::Lea, Register::RIP) => Some(instruction.memory_displacement64()),
        (Mnemonic::Lea, _) => Some((got? as u32).wrapping_add(instruction.memory_displacement32()).into()),
        (Mnemonic::Mov, _) if instruction.op1_kind() == OpKind::Immediate32 => Some(instruction.immediate32().into()),
        _ => None,
    };
    Decoder::with_ip(bits, code, address, DecoderOptions::NONE).into_iter().filter_map(taken).collect()
}

/// ADRP and ADD, or ADR.
fn a64(code: &[u8], address: u64) -> Vec<u64> {
    let (mut pages, mut taken) = ([None::<u64>; 32], Vec::new());
    for (index, word) in (0..).zip(code.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes))) {
        let at = address.wrapping_add(4 * index);
        if word & 0x9f00_0000 == 0x9000_0000 {
            pages[word as usize & 31] = Some(plt::a64_page(word, at));
        } else if word & 0x9f00_0000 == 0x1000_0000 {
            taken.push(at.wrapping_add_signed(plt::a64_page(word, 0) as i64 >> 12));
        } else if word >> 22 == 0x244 {
            taken.extend(pages[word as usize >> 5 & 31].map(|page| page | u64::from(word >> 10 & 0xfff)));
        }
    }
    taken
}

/// A word of the literal pool, as it is or added to the PC by an `add REG, pc` of either instruction set.
fn arm(code: &[u8], address: u32) -> Vec<u64> {
    let places = (0..code.len() as u32).step_by(2).map(|at| (address.wrapping_add(at), &code[at as usize..]));
    let literal =
        |(at, rest): (u32, &[u8])| rest.first_chunk().filter(|_| at % 4 == 0).map(|it| u32::from_le_bytes(*it));
    let counters = places.clone().filter_map(|(at, rest)| match *rest {
        [0x78..=0x7f, 0x44, ..] => Some(at.wrapping_add(4)),
        [_, _, 0x8f, 0xe0, ..] => Some(at.wrapping_add(8)),
        _ => None,
    });
    let sums = counters.chain([0]).flat_map(|pc| places.clone().filter_map(literal).map(move |it| pc.wrapping_add(it)));
    sums.map(|sum| u64::from(sum & !1)).collect()
}
