//! How x86 code gets from a table to a target.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use unspool_flow::Isa;

use super::TrackedValue::{Address, Entry};
use super::{TableLayout, TrackedValue, TrackedValues, ValuePlace};

/// Where the address is kept that the latest call would return to. 32-bit code finds its tables by it.
const RETURN_ADDRESS: ValuePlace = ValuePlace { register: usize::MAX, displacement: None };

/// Applies the instruction at the start of `code`. For a jump through a table, returns that.
pub fn step(values: &mut TrackedValues, isa: Isa, code: &[u8], address: u64) -> Option<TableLayout> {
    let bits = if isa == Isa::X86_64 { 64 } else { 32 };
    let instruction = Decoder::with_ip(bits, code, address, DecoderOptions::NONE).decode();
    let returned_to = values.get(RETURN_ADDRESS);
    values.set(RETURN_ADDRESS, None);
    let operand = |number| read(values, &instruction, number);
    let result = match instruction.mnemonic() {
        Mnemonic::Jmp => return if let Entry(layout) = operand(0)? { Some(layout) } else { None },
        Mnemonic::Call if bits == 32 => {
            values.set(RETURN_ADDRESS, Some(Address(instruction.next_ip())));
            return None;
        }
        Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Bt | Mnemonic::Push | Mnemonic::Call => return None,
        Mnemonic::Mov | Mnemonic::Movsxd => operand(1),
        Mnemonic::Lea => effective_address(values, &instruction),
        // Clang pops the return address of a call to the next instruction, and GCC has a thunk load it.
        Mnemonic::Pop => returned_to,
        Mnemonic::Add => match instruction.try_immediate(1) {
            Ok(number) => displace(returned_to.or(operand(0)), number),
            Err(_) => sum(operand(0), operand(1)),
        },
        _ => None,
    };
    if let Some(place) = place(&instruction, 0) {
        values.set(place, result);
    }
    None
}

/// A small number is an index on the path at hand, and is another on other paths.
fn as_address(number: u64) -> Option<TrackedValue> {
    const LOWEST_ADDRESS: u64 = 1 << 16;
    ((number as i64).unsigned_abs() >= LOWEST_ADDRESS).then_some(Address(number))
}

fn displace(value: Option<TrackedValue>, distance: u64) -> Option<TrackedValue> {
    match value {
        Some(Address(address)) => Some(Address(address.wrapping_add(distance))),
        _ => as_address(distance),
    }
}

fn register(register: Register) -> ValuePlace {
    ValuePlace::register(register.full_register() as usize)
}

/// The register or the slot on the stack that an operand names.
fn place(instruction: &Instruction, operand: u32) -> Option<ValuePlace> {
    let base = instruction.memory_base();
    match instruction.op_kind(operand) {
        _ if operand >= instruction.op_count() => None,
        OpKind::Register => Some(register(instruction.op_register(operand))),
        OpKind::Memory
            if matches!(base.full_register(), Register::RSP | Register::RBP)
                && instruction.memory_index() == Register::None =>
        {
            Some(ValuePlace { displacement: Some(instruction.memory_displacement64()), ..register(base) })
        }
        _ => None,
    }
}

fn read(values: &TrackedValues, instruction: &Instruction, operand: u32) -> Option<TrackedValue> {
    if let Ok(number) = instruction.try_immediate(operand) {
        return as_address(number);
    }
    if let Some(place) = place(instruction, operand) {
        return values.get(place);
    }
    // What is loaded from a fixed place is a variable.
    let is_fixed = instruction.is_ip_rel_memory_operand()
        || [instruction.memory_base(), instruction.memory_index()] == [Register::None; 2];
    let size = instruction.memory_size().size() as u8;
    match effective_address(values, instruction)? {
        Address(address) if instruction.op_kind(operand) == OpKind::Memory && !is_fixed && matches!(size, 4 | 8) => {
            Some(Entry(TableLayout::of_pointers(address, size)))
        }
        _ => None,
    }
}

fn effective_address(values: &TrackedValues, instruction: &Instruction) -> Option<TrackedValue> {
    if instruction.is_ip_rel_memory_operand() {
        return Some(Address(instruction.ip_rel_memory_address()));
    }
    let index = values.get(register(instruction.memory_index())).filter(|_| instruction.memory_index_scale() == 1);
    let registers = sum(values.get(register(instruction.memory_base())), index);
    match instruction.memory_displacement64() {
        0 => registers,
        displacement => displace(registers, displacement),
    }
    .map(|value| match value {
        Address(address) if instruction.code_size() == iced_x86::CodeSize::Code32 => Address(address as u32 as u64),
        other => other,
    })
}

fn sum(one: Option<TrackedValue>, other: Option<TrackedValue>) -> Option<TrackedValue> {
    match (one, other) {
        (Some(Address(one)), Some(Address(other))) => Some(Address(one.wrapping_add(other))),
        (Some(Entry(layout)), Some(Address(base))) | (Some(Address(base)), Some(Entry(layout))) => {
            Some(Entry(TableLayout { base, is_signed: true, ..layout }))
        }
        (Some(Address(address)), _) | (_, Some(Address(address))) => Some(Address(address)),
        _ => None,
    }
}
