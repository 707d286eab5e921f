//! `--json`: one object a line, whose keys are the chosen fields.

use unspool_flow::{Address, Cause, Isa};

use super::format::fields::Fields;
use super::format::layout::EventLayout;
use super::format::line::LineWriter;
use super::format::records::{error_of, write_body};
use super::format::{flags, head, notes};
use super::stacks::brstack;
use crate::analysis::Stamp;
use crate::output::disassembly::write_bytes;
use crate::output::sideband::write_tracepoint;
use crate::output::text::Text;
use crate::recording::{BranchEntry, Record};
use crate::synth::{Sample, SampleKind};

/// Every value is followed by a comma, which closing its object or array takes back.
trait Json {
    fn key(&mut self, prefix: &str, name: &str) -> &mut Self;
    fn number(&mut self, value: Option<impl itoa::Integer>);
    fn boolean(&mut self, value: bool);
    /// As a string, since many readers keep only 53 bits of a number.
    fn address(&mut self, address: u64);
    fn string(&mut self, text: Option<&str>);
    /// Makes a string of the text from `start` on, less the padding around it.
    fn quote_from(&mut self, start: usize);
    fn close(&mut self, bracket: &str);
}

impl Json for Vec<u8> {
    #[inline]
    fn key(&mut self, prefix: &str, name: &str) -> &mut Self {
        ["\"", prefix, name, "\":"].iter().for_each(|part| self.text(part));
        self
    }

    fn number(&mut self, value: Option<impl itoa::Integer>) {
        match value {
            Some(value) => self.decimal(value, 0),
            None => self.text("null"),
        }
        self.push(b',');
    }

    fn boolean(&mut self, value: bool) {
        self.text(if value { "true," } else { "false," });
    }

    fn address(&mut self, address: u64) {
        self.text("\"0x");
        self.hex(address, 0);
        self.text("\",");
    }

    fn string(&mut self, text: Option<&str>) {
        // Writing to memory cannot fail.
        let _ = serde_json::to_writer(&mut *self, &text);
        self.push(b',');
    }

    fn quote_from(&mut self, start: usize) {
        let text = self.split_off(start);
        self.string(Some(String::from_utf8_lossy(&text).trim()));
    }

    fn close(&mut self, bracket: &str) {
        self.pop_if(|last| *last == b',');
        self.text(bracket);
    }
}

pub fn write_sample(lines: &mut LineWriter<'_>, sample: &Sample<'_>, layout: &EventLayout) {
    let (session, fields) = (lines.script.session, layout.fields);
    open_object(lines, "sample", sample.stamp, fields);
    if fields.contains(Fields::PERIOD) {
        lines.draft.text.key("", "period").number(Some(sample.period));
    }
    if fields.contains(Fields::EVENT) {
        lines.draft.text.key("", "event").string(Some(&layout.name));
    }
    if fields.contains(Fields::FLAGS) {
        quoted(lines, "flags", |lines| flags::write_flags(&mut lines.draft.text, sample.flags));
    }
    if let SampleKind::Recorded(_, record, recorded) = sample.what {
        if fields.contains(Fields::MISC) {
            lines.draft.text.key("", "misc").string(Some(&flags::misc(record)));
        }
        if let Some(format) = session.recording.tracepoint(&record.origin).filter(|_| fields.contains(Fields::TRACE)) {
            quoted(lines, "trace", |lines| write_tracepoint(&mut lines.draft.text, format, recorded.raw));
        }
    }
    if fields.contains(Fields::SYNTH) {
        quoted(lines, "synth", |lines| notes::write_synth(&mut lines.draft.text, session, &sample.what));
    }
    if fields.contains(Fields::IP) {
        place(lines, sample, ("ip", ""), sample.ip, fields);
    }
    if fields.contains(Fields::ADDR) {
        let fields = if layout.symbolises_addr { fields - Fields::SRCLINE } else { Fields::empty() };
        place(lines, sample, ("addr", "addr_"), sample.addr, fields);
    }
    if fields.contains(Fields::CALLINDENT) && layout.is_branch {
        function(lines, sample, layout);
    }
    measures(lines, sample, fields);
    code(lines, sample, fields);
    stacks(lines, sample, layout);
    lines.draft.text.close("}\n");
}

pub fn write_gap(lines: &mut LineWriter<'_>, stamp: &Stamp, cause: Cause, address: Address) {
    open_object(lines, "error", stamp, Fields::PID | Fields::TID | Fields::CPU | Fields::TIME);
    let (out, (code, message)) = (&mut lines.draft.text, error_of(cause));
    out.key("", "ip").address(address.0);
    out.key("", "code").number(Some(code));
    out.key("", "message").string(Some(message));
    out.close("}\n");
}

pub fn write_record(lines: &mut LineWriter<'_>, stamp: &Stamp, fields: Fields, record: &Record<'_>) {
    open_object(lines, "record", stamp, fields);
    quoted(lines, "text", |lines| write_body(lines, stamp, record));
    lines.draft.text.close("}\n");
}

fn quoted(lines: &mut LineWriter<'_>, name: &str, write: impl FnOnce(&mut LineWriter<'_>)) {
    let start = lines.draft.text.key("", name).len();
    write(lines);
    lines.draft.text.quote_from(start);
}

fn open_object(lines: &mut LineWriter<'_>, kind: &str, stamp: &Stamp, fields: Fields) {
    let (session, out) = (lines.script.session, &mut lines.draft.text);
    out.push(b'{');
    out.key("", "type").string(Some(kind));
    if fields.contains(Fields::COMM) {
        out.key("", "comm").string(Some(&head::comm(session, stamp)));
    }
    let guest = fields.intersects(Fields::MACHINE_PID | Fields::VCPU).then(|| stamp.guest(session)).flatten();
    let numbers = [
        (Fields::MACHINE_PID, "machine_pid", guest.map(|(pid, _)| pid)),
        (Fields::VCPU, "vcpu", guest.map(|(_, vcpu)| vcpu)),
        (Fields::PID, "pid", Some(stamp.pid)),
        (Fields::TID, "tid", Some(stamp.tid)),
        (Fields::CPU, "cpu", stamp.cpu.map(|cpu| cpu as i32)),
    ];
    for (_, name, value) in numbers.into_iter().filter(|(field, ..)| fields.contains(*field)) {
        out.key("", name).number(value.filter(|value| *value != -1));
    }
    if fields.contains(Fields::TIME) {
        out.key("", "time").number(Some(stamp.time.0).filter(|time| !matches!(*time, 0 | u64::MAX)));
    }
}

/// The address under `name`, and what `fields` say of it under keys that start with `prefix`.
fn place(lines: &mut LineWriter<'_>, sample: &Sample<'_>, keys: (&str, &str), address: Address, fields: Fields) {
    place_near(lines, sample, keys, address, 0, fields);
}

/// The same, with the symbol and line of the code that lies `back` bytes before the address.
fn place_near(
    lines: &mut LineWriter<'_>,
    sample: &Sample<'_>,
    (name, prefix): (&str, &str),
    address: Address,
    back: u64,
    fields: Fields,
) {
    let (session, spot) = (lines.script.session, lines.lookups.spot(fields, sample, Address(address.0 - back)));
    let out = &mut lines.draft.text;
    out.key("", name).address(address.0);
    if fields.contains(Fields::SYM) {
        out.key(prefix, "sym").string(spot.symbol.map(|symbol| symbol.name()));
    }
    if fields.contains(Fields::SYMOFF) {
        out.key(prefix, "symoff").number(spot.symbol_offset().map(|offset| offset + back));
    }
    if fields.contains(Fields::DSO) {
        out.key(prefix, "dso").string(spot.dso(session).map(|dso| lines.script.places.name_of(dso)));
    }
    if fields.contains(Fields::DSOFF) {
        out.key(prefix, "dsoff").number(spot.location.map(|at| at.offset.0 + back));
    }
    if fields.contains(Fields::SRCLINE) {
        out.key(prefix, "srcline").string(spot.location.map(|at| lines.lookups.source.line(at)));
    }
}

/// What `callindent` prints: the function that a branch enters or leaves, and the file of the branch.
fn function(lines: &mut LineWriter<'_>, sample: &Sample<'_>, layout: &EventLayout) {
    let (script, (name, address)) = (lines.script, lines.lookups.function_of(sample, layout));
    let mut file_of = |address| {
        let spot = lines.lookups.resolver.resolve(sample.stamp.task, address);
        spot.dso(script.session).map(|dso| script.places.name_of(dso))
    };
    let out = &mut lines.draft.text;
    if layout.fields & (Fields::DSO | Fields::IP) == Fields::DSO {
        out.key("", "dso").string(file_of(sample.ip));
    }
    if address != Address::NONE {
        out.key("", "function").string(name);
        out.key("function_", "addr").address(address.0);
        if layout.fields.contains(Fields::DSO) {
            out.key("function_", "dso").string(file_of(address));
        }
    }
}

fn measures(lines: &mut LineWriter<'_>, sample: &Sample<'_>, fields: Fields) {
    let out = &mut lines.draft.text;
    if fields.contains(Fields::WEIGHT) {
        out.key("", "weight").number(Some(sample.weight));
    }
    if fields.contains(Fields::CALLINDENT) {
        out.key("", "depth").number(sample.depth);
    }
    if let Some((instructions, cycles)) = sample.ipc.filter(|_| fields.contains(Fields::IPC)) {
        out.key("", "instructions").number(Some(instructions));
        out.key("", "cycles").number(Some(cycles));
    }
}

fn code(lines: &mut LineWriter<'_>, sample: &Sample<'_>, fields: Fields) {
    let (task, mut bytes) = (sample.stamp.task, [0; Isa::LONGEST]);
    if fields.intersects(Fields::INSN | Fields::INSNLEN) {
        let code = lines.lookups.resolver.instruction(task, sample.ip, sample.length, &mut bytes);
        if fields.contains(Fields::INSNLEN) {
            lines.draft.text.key("", "insnlen").number(Some(code.len()));
        }
        if fields.contains(Fields::INSN) {
            quoted(lines, "insn", |lines| write_bytes(&mut lines.draft.text, code));
        }
    }
    if fields.contains(Fields::DISASM) {
        quoted(lines, "disasm", |lines| lines.disassembly.write(&mut lines.draft.text, &mut lines.lookups, sample, ""));
    }
    if fields.contains(Fields::SRCCODE) {
        let code =
            lines.lookups.resolver.resolve(task, sample.ip).location.and_then(|at| lines.lookups.source.code(at));
        lines.draft.text.key("", "srccode").string(code.map(|code| &*code.text));
    }
}

fn stacks(lines: &mut LineWriter<'_>, sample: &Sample<'_>, layout: &EventLayout) {
    let fields = layout.fields;
    if let Some(chain) = sample.callchain.filter(|_| layout.has_callchain && fields.contains(Fields::IP)) {
        lines.draft.text.key("", "callchain").push(b'[');
        for (index, (address, _)) in lines.script.frames_of(sample, chain).enumerate() {
            lines.draft.text.push(b'{');
            // A return address may lie in the next line, or in the next function.
            place_near(lines, sample, ("ip", ""), address, u64::from(index != 0 && address != Address::NONE), fields);
            lines.draft.text.close("},");
            if lines.script.stops_at(&lines.lookups.resolver.resolve(sample.stamp.task, address)) {
                break;
            }
        }
        lines.draft.text.close("],");
    }
    if fields.intersects(Fields::BRSTACK | Fields::BRSTACKSYM | Fields::BRSTACKOFF) {
        let mut shown = fields & (Fields::DSO | Fields::DSOFF);
        shown.set(Fields::SYM | Fields::SYMOFF, fields.contains(Fields::BRSTACKSYM));
        shown.set(Fields::DSOFF, fields.intersects(Fields::DSOFF | Fields::BRSTACKOFF));
        lines.draft.text.key("", "brstack").push(b'[');
        sample.branches.iter().for_each(|entry| branch_entry(lines, sample, entry, shown));
        lines.draft.text.close("],");
    }
    if fields.intersects(Fields::LISTINGS) {
        quoted(lines, "brstackinsn", |lines| {
            lines.listings.write(&mut lines.draft, &mut lines.lookups, sample, layout, fields - Fields::SRCCODE)
        });
    }
}

fn branch_entry(
    lines: &mut LineWriter<'_>,
    sample: &Sample<'_>,
    &BranchEntry { from, to, flags }: &BranchEntry,
    fields: Fields,
) {
    lines.draft.text.push(b'{');
    place(lines, sample, ("from", "from_"), from, fields);
    place(lines, sample, ("to", "to_"), to, fields);
    let out = &mut lines.draft.text;
    if flags.predicted() || flags.mispredicted() {
        out.key("", "predicted").boolean(flags.predicted());
    }
    let marks = [(flags.not_taken(), "not_taken"), (flags.in_transaction(), "in_tx"), (flags.abort(), "abort")];
    marks.iter().filter(|(is_set, _)| *is_set).for_each(|(_, name)| out.key("", name).boolean(true));
    if flags.cycles() != 0 {
        out.key("", "cycles").number(Some(flags.cycles()));
    }
    if flags.kind() != 0 {
        out.key("", "kind").string(Some(brstack::kind_name(flags)));
    }
    out.close("},");
}
