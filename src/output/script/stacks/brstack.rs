//! The `brstack`, `brstacksym` and `brstackoff` fields.

use unspool_flow::Address;

use crate::analysis::{AddrLocation, Resolver};
use crate::output::script::format::fields::Fields;
use crate::output::script::format::places::{Places, write_symbol};
use crate::output::text::{Text, hex};
use crate::recording::{BranchEntry, BranchFlags};
use crate::synth::Sample;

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
    bare: &mut BareEntries,
) {
    let is_bare = fields.contains(Fields::BRSTACK) && !fields.contains(Fields::DSO);
    if is_bare && sample.branches.iter().all(|entry| entry.flags.0 == 0) {
        return bare.write(out, sample.branches);
    }
    let by_symbol = !fields.contains(Fields::BRSTACK) && fields.contains(Fields::BRSTACKSYM);
    let mut write_end = |out: &mut Vec<u8>, address: Address| {
        let spot = if is_bare { AddrLocation::default() } else { resolver.resolve(sample.stamp.task, address) };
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

/// The text of entries with no flags and no files, which a trace gives by the million, in a direct-mapped cache.
#[derive(Default)]
pub struct BareEntries(Vec<BareEntry>);

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct BareEntry {
    ends: (Address, Address),
    /// Without the flags.
    text: [u8; BareEntry::ROOM],
    len: u8,
}

impl BareEntry {
    const ROOM: usize = 40;

    #[inline(never)]
    fn new(from: Address, to: Address) -> BareEntry {
        let (mut text, (source, from_len), (target, to_len)) = ([0; _], hex(from.0), hex(to.0));
        text[..3].copy_from_slice(b" 0x");
        text[3..][..16].copy_from_slice(&source);
        text[3 + from_len..][..3].copy_from_slice(b"/0x");
        text[6 + from_len..][..16].copy_from_slice(&target);
        BareEntry { ends: (from, to), text, len: (6 + from_len + to_len) as u8 }
    }
}

impl BareEntries {
    const SLOTS: usize = 1 << 12;

    fn write(&mut self, out: &mut Vec<u8>, entries: &[BranchEntry]) {
        const LONGEST: usize = u8::MAX as usize + NO_FLAGS.len();
        if self.0.is_empty() {
            self.0 = vec![BareEntry::new(Address::NONE, Address::NONE); Self::SLOTS];
        }
        let (slots, mut end) = (&mut self.0[..Self::SLOTS], out.len());
        out.resize(end + entries.len() * (2 * (3 + 16) + NO_FLAGS.len()) + LONGEST, 0);
        for &BranchEntry { from, to, .. } in entries {
            let hash = (from.0 ^ to.0 << 12).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let slot = &mut slots[(hash >> (64 - Self::SLOTS.ilog2())) as usize];
            if slot.ends != (from, to) {
                *slot = BareEntry::new(from, to);
            }
            let (line, len) = (&mut out[end..][..LONGEST], usize::from(slot.len));
            line[..BareEntry::ROOM].copy_from_slice(&slot.text);
            line[len..][..NO_FLAGS.len()].copy_from_slice(NO_FLAGS.as_bytes());
            end += len + NO_FLAGS.len();
        }
        out.truncate(end);
    }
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
