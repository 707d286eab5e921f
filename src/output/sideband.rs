//! perf's text for the kernel's records, for the fields of tracepoints, and for `buildid-list`.

use std::collections::BTreeSet;
use std::fmt;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use super::terminal::{push_name, push_printable};
use crate::recording::{
    Aux, Body, CpuMode, Field, FileIdentity, Mmap, Recording, Switch, TextPoke, Tracepoint, Words, feature, kind,
};

/// `write!` to a vector, which cannot fail.
macro_rules! put {
    ($out:expr, $($format:tt)*) => {{
        let _ = write!($out, $($format)*);
    }};
}

/// C's `%#x`, which gives zero no prefix.
struct Hex(u64);

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 { f.write_str("0") } else { write!(f, "{:#x}", self.0) }
    }
}

/// Appends a record from `PERF_RECORD_` to the end of its last line, as `script --show-*-events` prints it.
///
/// `poked` is the symbol that holds the address of a text poke, and the offset in it.
pub fn write_record(out: &mut Vec<u8>, body: &Body<'_>, poked: Option<(&[u8], u64)>) {
    put!(out, "PERF_RECORD_{}", kind::name(body.kind()));
    match *body {
        Body::Mmap(map) => write_mmap(out, &map),
        Body::Comm(comm) => {
            put!(out, "{}: ", if comm.exec { " exec" } else { "" });
            push_name(out, comm.name);
            put!(out, ":{}/{}", comm.pid, comm.tid);
        }
        Body::Fork(task) | Body::Exit(task) => put!(out, "({}:{}):({}:{})", task.pid, task.tid, task.ppid, task.ptid),
        Body::Switch(switch) => write_switch(out, switch),
        Body::ItraceStart { pid, tid } => put!(out, " pid: {} tid: {}", pid as u32, tid as u32),
        Body::Aux(aux) => {
            put!(out, " offset: {} size: {} flags: {} [", Hex(aux.offset), Hex(aux.size), Hex(aux.flags));
            let letters =
                [(Aux::TRUNCATED, b'T'), (Aux::OVERWRITE, b'O'), (Aux::PARTIAL, b'P'), (Aux::COLLISION, b'C')];
            out.extend(letters.iter().filter(|(flag, _)| aux.flags & flag != 0).map(|(_, letter)| letter));
            out.push(b']');
        }
        Body::AuxOutputHwId { hw_id } => put!(out, " hw_id: {}", Hex(hw_id)),
        Body::Lost { lost } => put!(out, " lost {lost}"),
        Body::Ksymbol(symbol) => {
            put!(
                out,
                " addr {:x} len {} type {} flags {:#x} name ",
                symbol.address,
                symbol.len,
                symbol.kind,
                symbol.flags
            );
            push_name(out, symbol.name);
        }
        Body::Bpf(bpf) => put!(out, " type {}, flags {}, id {}", bpf.kind, bpf.flags, bpf.id),
        Body::TextPoke(poke) => write_text_poke(out, &poke, poked),
        Body::Namespaces { pid, tid, links } => write_namespaces(out, pid, tid, links),
        Body::Cgroup { id, path } => {
            put!(out, " cgroup: {id} ");
            push_name(out, path);
        }
        Body::LostSamples { .. } | Body::Sample(_) | Body::Other { .. } => {}
    }
    out.push(b'\n');
}

fn write_mmap(out: &mut Vec<u8>, map: &Mmap<'_>) {
    put!(out, " {}/{}: [{}({}) @ {}", map.pid, map.tid, Hex(map.start.0), Hex(map.len), Hex(map.offset.0));
    match map.identity {
        FileIdentity::None => {}
        FileIdentity::BuildId(id) => put!(out, " <{id}>"),
        FileIdentity::Inode { major, minor, inode, generation } => {
            put!(out, " {major:02x}:{minor:02x} {inode} {generation}")
        }
    }
    out.extend_from_slice(b"]: ");
    if map.identity == FileIdentity::None {
        out.push(if map.is_executable() { b'x' } else { b'r' });
    } else {
        out.extend(
            b"rwx".iter().enumerate().map(|(bit, &letter)| if map.prot >> bit & 1 != 0 { letter } else { b'-' }),
        );
        out.push(if map.flags & 1 != 0 { b's' } else { b'p' });
    }
    out.push(b' ');
    push_name(out, map.path);
}

fn write_switch(out: &mut Vec<u8>, switch: Switch) {
    let (direction, other) = match switch {
        Switch { out: false, .. } => ("IN", "prev"),
        Switch { preempt: false, .. } => ("OUT", "next"),
        Switch { .. } => ("OUT preempt", "next"),
    };
    put!(out, " {direction:11}");
    if let Some((pid, tid)) = switch.other {
        put!(out, "  {other} pid/tid: {pid:5}/{tid:<5}");
    }
}

fn write_text_poke(out: &mut Vec<u8>, poke: &TextPoke<'_>, symbol: Option<(&[u8], u64)>) {
    put!(out, " {:x} ", poke.address);
    if let Some((name, offset)) = symbol {
        push_name(out, name);
        put!(out, "+{offset:#x}");
    }
    put!(out, " old len {} new len {}", poke.old.len(), poke.new.len());
    for (label, bytes) in [("Old", poke.old), ("New", poke.new)] {
        for line in bytes.chunks(16) {
            put!(out, "\n            {label} bytes:");
            line.iter().for_each(|byte| put!(out, " {byte:02x}"));
        }
    }
}

fn write_namespaces(out: &mut Vec<u8>, pid: i32, tid: i32, links: Words<'_>) {
    const NAMES: [&str; 7] = ["net", "uts", "ipc", "pid", "user", "mnt", "cgroup"];
    put!(out, " {pid}/{tid} - nr_namespaces: {}\n\t\t[", links.iter().len() / 2);
    for (index, (device, inode)) in links.iter().step_by(2).zip(links.iter().skip(1).step_by(2)).enumerate() {
        let separator = match index {
            0 => "",
            _ if index % 4 == 0 => ", \n\t\t ",
            _ => ", ",
        };
        put!(out, "{separator}{index}/{}: {device}/{}", NAMES.get(index).unwrap_or(&"UNKNOWN"), Hex(inode));
    }
    out.push(b']');
}

/// Appends the `trace` field of a tracepoint's sample, with no line end.
pub fn write_tracepoint(out: &mut Vec<u8>, format: &Tracepoint, raw: &[u8]) {
    let is_switch = format.name == "sched:sched_switch";
    for (index, field) in format.fields.iter().enumerate() {
        put!(out, "{}{}=", if index == 0 { "" } else { " " }, field.name);
        match field.integer(raw).filter(|_| is_switch && field.name == "prev_state") {
            Some(state) => put!(out, "{} ==>", task_state(format, state)),
            None => write_value(out, field, raw),
        }
    }
}

fn write_value(out: &mut Vec<u8>, field: &Field, raw: &[u8]) {
    let (bytes, declared) = (field.bytes(raw).unwrap_or_default(), |part| field.declaration.contains(part));
    match field.integer(raw).filter(|_| !declared("[")) {
        Some(value) if declared("*") => put!(out, "{:#x}", value as u64),
        Some(value) => put!(out, "{value}"),
        None if declared("char") && !declared("unsigned") => out.extend(bytes.iter().take_while(|&&byte| byte != 0)),
        None => bytes.iter().for_each(|byte| put!(out, "{byte:02x}")),
    }
}

/// The bits of `prev_state` changed between kernels, whose formats list them as `{ 0x01, "S" }`.
/// The bit above them all says that the task was preempted.
fn task_state(format: &Tracepoint, state: i128) -> String {
    let listed = format.print_format.split('{').skip(1).filter_map(|pair| {
        let (bit, name) = pair.split_once(',')?;
        let bit = bit.trim();
        let bit = bit.strip_prefix("0x").map_or_else(|| bit.parse(), |digits| u64::from_str_radix(digits, 16));
        Some((i128::from(bit.ok()?), name.split('"').nth(1)?))
    });
    let names: Vec<_> = listed.clone().filter(|&(bit, _)| state & bit != 0).map(|(_, name)| name).collect();
    let preempted = listed.map(|(bit, _)| bit).max().is_some_and(|top| state & top << 1 != 0);
    (if names.is_empty() { "R".to_owned() } else { names.join("|") }) + if preempted { "+" } else { "" }
}

/// Appends the lines of `buildid-list`: the recording's list of build IDs or, if it has none, the mapped files.
pub fn write_build_ids(out: &mut Vec<u8>, recording: &Recording) {
    let header = &recording.header;
    let mut lines: BTreeSet<(i32, &[u8], String)> = header
        .build_ids
        .iter()
        .map(|entry| (entry.pid, entry.path.as_os_str().as_bytes(), entry.id.to_string()))
        .collect();
    if header.is_pipe || !header.features.contains_key(&feature::BUILD_ID) {
        for (_, record) in recording.sideband.select(|kind| kind == kind::MMAP || kind == kind::MMAP2) {
            let Body::Mmap(map) = record.body else { continue };
            // The kernel's name is followed by that of the symbol at its start.
            let is_kernel = record.cpumode() == CpuMode::Kernel && map.path.starts_with(KERNEL);
            let id = map.build_id().map(|id| id.to_string());
            if id.is_some() || header.has_auxtrace() && !header.is_pipe {
                let machine = record.origin.machine_pid.unwrap_or(-1);
                lines.insert((machine, if is_kernel { KERNEL } else { map.path }, id.unwrap_or_default()));
            }
        }
    }
    for (_, path, id) in lines {
        put!(out, "{id:40} ");
        // After a blank build ID, the first word of a relative path would pass for one.
        let could_pass = id.is_empty() && path.trim_ascii_start().first().is_some_and(u8::is_ascii_hexdigit);
        out.extend_from_slice(if could_pass { b"./" } else { b"" });
        push_printable(out, path);
        out.push(b'\n');
    }
}

const KERNEL: &[u8] = b"[kernel.kallsyms]";

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::testing::{PerfData, fields, open};

    /// The expected text of these tests is what perf 7.3 prints for the same recording.
    #[test]
    fn records_read_as_in_perf() {
        let mut data = PerfData::per_cpu();
        data.at(1).task(7, 8).exec("a b").mmap2(0x1000, 0x2000, 0, "/a").mmap2_with_id(0, 1, 2, "/b", &[0xab; 8]);
        data.kernel_mmap(1 << 63, 0x10, 0, "[m]").fork(9, 10).switch(true).switch_to(123456, 3).exit().aux(8, 5);
        data.ksymbol(0xa0, 3, 2, false, "f").text_poke(0xb0, &[], &[0x90; 17]).record(2, 0, fields().u64s(&[0, 4]));
        data.record(16, 0, fields().u32s(&[7, 8]).u64s(&[5, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0]));
        data.record(18, 0, fields().u16s(&[1, 0]).u32s(&[6]).u64s(&[0])).record(19, 0, fields().u64s(&[1]).text("/"));
        let mut out = Vec::new();
        open(&data.file())
            .unwrap()
            .sideband
            .iter()
            .for_each(|record| write_record(&mut out, &record.body, Some((b"g", 0))));
        let expected = "\
COMM exec: a b:7/8
MMAP2 7/8: [0x1000(0x2000) @ 0 08:01 99 0]: r-xp /a
MMAP2 7/8: [0(0x1) @ 0x2 <abababababababab>]: r-xp /b
MMAP -1/0: [0x8000000000000000(0x10) @ 0]: x [m]
FORK(9:10):(7:8)
SWITCH OUT        \n\
SWITCH_CPU_WIDE OUT          next pid/tid: 123456/3    \n\
SWITCH_CPU_WIDE IN           prev pid/tid:     7/8    \n\
EXIT(123456:3):(1:1)
AUX offset: 0 size: 0x8 flags: 0x5 [TP]
KSYMBOL addr a0 len 3 type 2 flags 0x0 name f
TEXT_POKE b0 g+0x0 old len 0 new len 17
            New bytes: 90 90 90 90 90 90 90 90 90 90 90 90 90 90 90 90
            New bytes: 90
LOST lost 4
NAMESPACES 7/8 - nr_namespaces: 5
\t\t[0/net: 1/0x2, 1/uts: 3/0x4, 2/ipc: 5/0x6, 3/pid: 7/0x8, \n\t\t 4/user: 9/0]
BPF_EVENT type 1, flags 0, id 6
CGROUP cgroup: 1 /
";
        assert_eq!(String::from_utf8(out).unwrap().replace("PERF_RECORD_", ""), expected);
    }

    #[test]
    fn sched_switch_reads_as_in_perf() {
        for (state, text) in [(3, "S|D"), (0x80, "I"), (0x100, "R+")] {
            let recording = open(&PerfData::per_cpu().at(1).task(7, 8).sched_switch(state, 9, 10).pipe()).unwrap();
            let record = recording.sideband.record(0);
            let Body::Sample(sample) = record.body else { panic!("not a sample") };
            let mut out = Vec::new();
            write_tracepoint(&mut out, recording.tracepoint(&record.origin).unwrap(), sample.raw);
            let next = "next_comm=next next_pid=10 next_prio=100";
            assert_eq!(out, format!("prev_comm=prev prev_pid=8 prev_prio=120 prev_state={text} ==> {next}").as_bytes());
        }
    }

    #[test]
    fn build_ids_come_from_the_list_or_else_the_maps() {
        let list = |data: &PerfData| {
            let mut out = Vec::new();
            write_build_ids(&mut out, &open(&data.file()).unwrap());
            String::from_utf8(out).unwrap()
        };
        let mut data = PerfData::per_cpu();
        data.mmap2_with_id(0x1000, 1, 0, "/b", &[0xbb; 8]).mmap2(0x2000, 1, 0, "/a");
        assert_eq!(list(&data), format!("{:40} /a\n{:40} /b\n", "", "bb".repeat(8)));
        data.build_id("/d", &[0xdd; 20]).build_id("/c", &[0xcc; 20]);
        assert_eq!(list(&data), format!("{} /c\n{} /d\n", "cc".repeat(20), "dd".repeat(20)));
    }
}
