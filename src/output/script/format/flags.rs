//! The `flags` and `misc` fields.

use unspool_flow::Flags;

use crate::output::text::Text;
use crate::recording::{Body, Record};

const WIDTH: usize = 21;
const STATES: [(Flags, char); 3] =
    [(Flags::IN_TX, 'x'), (Flags::INTERRUPTS_OFF, 'D'), (Flags::INTERRUPTS_TOGGLED, 't')];

fn kind_name(flags: Flags) -> &'static str {
    const NAMES: [(Flags, &str); 13] = [
        (Flags::empty(), "jmp"),
        (Flags::CONDITIONAL, "jcc"),
        (Flags::CALL, "call"),
        (Flags::RETURN, "return"),
        (Flags::CALL.union(Flags::INTERRUPT), "int"),
        (Flags::RETURN.union(Flags::INTERRUPT), "iret"),
        (Flags::CALL.union(Flags::SYSTEM), "syscall"),
        (Flags::RETURN.union(Flags::SYSTEM), "sysret"),
        (Flags::ASYNC, "async"),
        (Flags::CALL.union(Flags::ASYNC).union(Flags::INTERRUPT), "hw int"),
        (Flags::TX_ABORT, "tx abrt"),
        (Flags::CALL.union(Flags::VM_ENTRY), "vmentry"),
        (Flags::CALL.union(Flags::VM_EXIT), "vmexit"),
    ];
    NAMES.iter().find(|(known, _)| *known | Flags::BRANCH == flags).map_or("", |(_, name)| name)
}

pub fn write_flags(out: &mut Vec<u8>, flags: Flags) {
    out.text("  ");
    let start = out.len();
    if flags.contains(Flags::TRACE_BEGIN) {
        out.text("tr strt ");
    } else if flags.contains(Flags::TRACE_END) {
        out.text("tr end  ");
    }
    let states = STATES.iter().fold(Flags::empty(), |all, (state, _)| all | flags & *state);
    out.text(kind_name(flags - states - Flags::TRACE_BEGIN - Flags::TRACE_END));
    if !states.is_empty() {
        let letters: String =
            STATES.iter().filter(|(state, _)| states.contains(*state)).map(|(_, letter)| letter).collect();
        let room = WIDTH.saturating_sub(out.len() - start).max(letters.len() + 3);
        out.right(format!("({letters})").as_bytes(), room);
    } else if out.len() == start {
        out.extend(
            b"bcrosyiABExghDt"
                .iter()
                .zip(0..)
                .filter(|(_, bit)| flags.bits() >> bit & 1 != 0)
                .map(|(letter, _)| letter),
        );
    }
    out.spaces(WIDTH.saturating_sub(out.len() - start) + 1);
}

/// The privilege level of a record, and what its type adds.
pub fn misc(record: &Record<'_>) -> String {
    let has = |bits: u16| record.misc & bits == bits;
    let mut letters: String =
        "KUHGg".chars().zip(1..).filter(|(_, mode)| has(*mode)).map(|(letter, _)| letter).collect();
    letters += match record.body {
        Body::Mmap(_) if has(1 << 13) => "M",
        Body::Comm(comm) if comm.exec => "E",
        Body::Switch(switch) if switch.out && switch.preempt => "Sp",
        Body::Switch(switch) if switch.out => "S",
        _ => "",
    };
    letters
}
