//! The `brstack`, `brstacksym` and `brstackoff` fields.

use unspool_flow::Address;

use super::fields::Fields;
use super::places::{Places, write_symbol};
use crate::output::text::Text;
use crate::recording::BranchFlags;
use crate::synth::{Resolver, Sample};

const KINDS: [&str; 15] = [
    "",
    "COND",
    "UNCOND",
    "IND",
    "CALL",
    "IND_CALL",
    "RET",
    "SYSCALL",
    "SYSRET",
    "COND_CALL",
    "COND_RET",
    "ERET",
    "IRQ",
    "SERROR",
    "NO_TX",
];
const NEW_KINDS: [&str; 8] =
    ["FAULT_ALGN", "FAULT_DATA", "FAULT_INST", "ARCH_1", "ARCH_2", "ARCH_3", "ARCH_4", "ARCH_5"];
const SPECULATION: [&str; 4] = ["-", "SPEC_WRONG_PATH", "NON_SPEC_CORRECT_PATH", "SPEC_CORRECT_PATH"];

pub fn write_branch_stack(
    out: &mut Vec<u8>,
    fields: Fields,
    sample: &Sample<'_>,
    places: Places<'_>,
    resolver: &mut Resolver<'_>,
) {
    if fields.contains(Fields::BRSTACK) && !fields.contains(Fields::DSO) {
        for entry in sample.branches {
            out.text(" 0x");
            out.hex(entry.from.0, 0);
            out.text("/0x");
            out.hex(entry.to.0, 0);
            write_flags(out, entry.flags);
        }
        return;
    }
    let by_symbol = !fields.contains(Fields::BRSTACK) && fields.contains(Fields::BRSTACKSYM);
    let mut write_end = |out: &mut Vec<u8>, address: Address| {
        let spot = resolver.resolve(sample.stamp.task, address);
        if by_symbol {
            write_symbol(out, &spot, true);
        } else {
            // perf gives an offset only in files that it has not found, and scripts depend on that.
            let unadjusted = spot.location.filter(|at| places.session.machine.dso(at.dso).code().is_err());
            out.text("0x");
            out.hex(unadjusted.filter(|_| !fields.contains(Fields::BRSTACK)).map_or(address.0, |at| at.offset.0), 0);
        }
        places.write_file(out, fields, &spot);
    };
    for entry in sample.branches {
        out.spaces(usize::from(!by_symbol));
        write_end(out, entry.from);
        out.push(b'/');
        write_end(out, entry.to);
        write_flags(out, entry.flags);
    }
}

#[inline]
fn write_flags(out: &mut Vec<u8>, flags: BranchFlags) {
    if flags.0 == 0 { out.text("/-/-/-/0//- ") } else { write_recorded_flags(out, flags) }
}

pub fn kind_name(flags: BranchFlags) -> &'static str {
    let new_kind = NEW_KINDS.get(usize::from(flags.new_kind())).unwrap_or(&"(null)");
    KINDS.get(usize::from(flags.kind())).unwrap_or(new_kind)
}

fn write_recorded_flags(out: &mut Vec<u8>, flags: BranchFlags) {
    out.text(if flags.predicted() {
        "/P"
    } else if flags.mispredicted() || flags.not_taken() {
        "/M"
    } else {
        "/-"
    });
    out.text(if flags.not_taken() { "N" } else { "" });
    out.text(if flags.in_transaction() { "/X" } else { "/-" });
    out.text(if flags.abort() { "/A/" } else { "/-/" });
    out.decimal(flags.cycles(), 0);
    out.push(b'/');
    out.text(kind_name(flags));
    out.push(b'/');
    out.text(SPECULATION[usize::from(flags.speculation() & 3)]);
    out.push(b' ');
}
