//! The `brstack`, `brstacksym` and `brstackoff` fields.

use unspool_flow::Address;

use super::fields::Fields;
use super::places::{Places, write_symbol};
use crate::output::text::{Text, hex};
use crate::recording::{BranchEntry, BranchFlags};
use crate::synth::{Resolver, Sample, Spot};

const NO_FLAGS: &str = "/-/-/-/0//- ";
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
    let is_bare = fields.contains(Fields::BRSTACK) && !fields.contains(Fields::DSO);
    if is_bare && sample.branches.iter().all(|entry| entry.flags.0 == 0) {
        return write_addresses(out, sample.branches);
    }
    let by_symbol = !fields.contains(Fields::BRSTACK) && fields.contains(Fields::BRSTACKSYM);
    let mut write_end = |out: &mut Vec<u8>, address: Address| {
        let spot = if is_bare { Spot::default() } else { resolver.resolve(sample.stamp.task, address) };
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

/// Entries with no flags and no files, as a trace gives them by the million.
fn write_addresses(out: &mut Vec<u8>, entries: &[BranchEntry]) {
    const LONGEST: usize = 2 * (3 + 16) + NO_FLAGS.len();
    let mut end = out.len();
    out.resize(end + entries.len() * LONGEST, 0);
    for entry in entries {
        let (line, (from, from_len), (to, to_len)) = (&mut out[end..][..LONGEST], hex(entry.from.0), hex(entry.to.0));
        line[..3].copy_from_slice(b" 0x");
        line[3..][..16].copy_from_slice(&from);
        line[3 + from_len..][..3].copy_from_slice(b"/0x");
        line[6 + from_len..][..16].copy_from_slice(&to);
        line[6 + from_len + to_len..][..NO_FLAGS.len()].copy_from_slice(NO_FLAGS.as_bytes());
        end += 6 + from_len + to_len + NO_FLAGS.len();
    }
    out.truncate(end);
}

#[inline]
fn write_flags(out: &mut Vec<u8>, flags: BranchFlags) {
    if flags.0 == 0 { out.text(NO_FLAGS) } else { write_recorded_flags(out, flags) }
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
