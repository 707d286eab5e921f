//! `--header`: what a perf.data says about the machine, the command and the events, in perf's words.

mod attr;

use std::ffi::CStr;

use super::terminal::printable;
use crate::recording::{ByteCursor, Event, Recording};

/// From number 1 on.
const FEATURES: &str = "TRACING_DATA BUILD_ID HOSTNAME OSRELEASE VERSION ARCH NRCPUS CPUDESC CPUID TOTAL_MEM CMDLINE \
    EVENT_DESC CPU_TOPOLOGY NUMA_TOPOLOGY BRANCH_STACK PMU_MAPPINGS GROUP_DESC AUXTRACE STAT CACHE SAMPLE_TIME \
    MEM_TOPOLOGY CLOCKID DIR_FORMAT BPF_PROG_INFO BPF_BTF COMPRESSED CPU_PMU_CAPS CLOCK_DATA HYBRID_TOPOLOGY PMU_CAPS \
    CPU_DOMAIN_INFO E_MACHINE CLN_SIZE";
const CLOCKS: [(u32, &str); 5] =
    [(0, "realtime"), (1, "monotonic"), (4, "monotonic_raw"), (7, "boottime"), (11, "tai")];

/// `None` if the recording is no perf.data.
pub fn text(recording: &Recording) -> Option<String> {
    let (header, data) = (&recording.header, recording.header.data.as_ref()?);
    // The file has no date but its own.
    let modified = recording.path.metadata().and_then(|file| file.modified()).ok();
    let seconds = modified.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok()).map(|age| age.as_secs());
    let mut lines = vec![
        "========".into(),
        format!(
            "captured on    : {}",
            seconds.and_then(|it| local_time(it, c"%a %b %e %T %Y")).unwrap_or("unknown".into())
        ),
        "header version : 1".into(),
        format!("data offset    : {}", data.start),
        format!("data size      : {}", data.len()),
        format!("feat offset    : {}", data.end),
    ];
    let mut missing = String::new();
    for (number, name) in (1..).zip(FEATURES.split(' ')) {
        match header.features.get(&number) {
            Some(bytes) => {
                let described = describe(recording, name, ByteCursor(bytes));
                lines.extend(described.unwrap_or_else(|| vec![format!("{name} is damaged")]));
            }
            None => missing += &format!("{name} "),
        }
    }
    lines.extend([format!("missing features: {missing}"), "========".into()]);
    Some(lines.iter().map(|line| format!("# {}\n", printable(line))).collect::<String>() + "#\n")
}

#[expect(unsafe_code, reason = "the C library knows the time zone, and perf asks it too")]
fn local_time(seconds: u64, form: &CStr) -> Option<String> {
    let (seconds, mut fields, mut text) = (seconds.try_into().ok()?, std::mem::MaybeUninit::uninit(), [0u8; 64]);
    // SAFETY: `localtime_r` has filled in `fields` unless it returns null, and `strftime` stays within the given size.
    let len = unsafe {
        let fields = libc::localtime_r(&seconds, fields.as_mut_ptr()).as_ref()?;
        libc::strftime(text.as_mut_ptr().cast(), text.len(), form.as_ptr(), fields)
    };
    Some(String::from_utf8_lossy(&text[..len]).into_owned())
}

fn seconds(nanos: u64) -> String {
    format!("{}.{:06}", nanos / 1_000_000_000, nanos % 1_000_000_000 / 1000)
}

/// A count, and then that many items.
fn list<T>(input: &mut ByteCursor<'_>, item: impl Fn(&mut ByteCursor<'_>) -> Option<T>) -> Option<Vec<T>> {
    (0..input.u32()?).map(|_| item(input)).collect()
}

/// The lines of a feature section, or `None` if it is too short.
fn describe(recording: &Recording, name: &str, mut input: ByteCursor<'_>) -> Option<Vec<String>> {
    let (header, input) = (&recording.header, &mut input);
    let labelled = |label: &str, text: &Option<String>| format!("{label} : {}", text.as_deref().unwrap_or_default());
    let line = match name {
        "TRACING_DATA" | "BUILD_ID" => return Some(Vec::new()),
        "HOSTNAME" => labelled("hostname", &header.hostname),
        "OSRELEASE" => labelled("os release", &header.os_release),
        "VERSION" => labelled("perf version", &header.perf_version),
        "ARCH" => labelled("arch", &header.arch),
        "NRCPUS" => {
            let (available, online) = (input.u32()?, input.u32()?);
            return Some(vec![format!("nrcpus online : {online}"), format!("nrcpus avail : {available}")]);
        }
        "CPUDESC" => labelled("cpudesc", &header.cpu_description),
        "CPUID" => labelled("cpuid", &header.cpuid),
        "TOTAL_MEM" => format!("total memory : {} kB", input.u64()?),
        "CMDLINE" => format!("cmdline : {} ", header.cmdline.join(" ")),
        "EVENT_DESC" => return Some(recording.events.iter().map(|it| event(it, &header.pmu_mappings)).collect()),
        "BRANCH_STACK" => "contains samples with branch stack".into(),
        "PMU_MAPPINGS" if header.pmu_mappings.is_empty() => "pmu mappings: not available".into(),
        "PMU_MAPPINGS" => {
            let pmus: Vec<_> = header.pmu_mappings.iter().map(|(number, name)| format!("{name} = {number}")).collect();
            format!("pmu mappings: {}", pmus.join(", "))
        }
        "GROUP_DESC" => return groups(input, &recording.events),
        "AUXTRACE" => "contains AUX area data (e.g. instruction trace)".into(),
        "STAT" => "contains stat data".into(),
        "SAMPLE_TIME" => {
            let (first, last) = (input.u64()?, input.u64()?);
            return Some(vec![
                format!("time of first sample : {}", seconds(first)),
                format!("time of last sample : {}", seconds(last)),
                format!("sample duration : {:10.3} ms", last.saturating_sub(first) as f64 / 1e6),
            ]);
        }
        "CLOCKID" => format!("clockid frequency: {} MHz", input.u64()?.wrapping_mul(1000)),
        "DIR_FORMAT" => format!("directory data version : {}", input.u64()?),
        "BPF_PROG_INFO" => counted("bpf_prog_info", input.u32()?),
        "BPF_BTF" => counted("btf info", input.u32()?),
        "COMPRESSED" => {
            let [_version, kind, level, ratio] = [input.u32()?, input.u32()?, input.u32()?, input.u32()?];
            format!("compressed : {}, level = {level}, ratio = {ratio}", if kind == 1 { "Zstd" } else { "Unknown" })
        }
        "CPU_PMU_CAPS" => format!("cpu pmu capabilities: {}", capabilities(input)?),
        "PMU_CAPS" => {
            return list(input, |input| {
                let listed = capabilities(input)?;
                Some(format!("{} pmu capabilities: {listed}", input.string()?))
            });
        }
        "CLOCK_DATA" => return reference_time(input),
        "E_MACHINE" => {
            return Some(vec![format!("e_machine : {}", input.u32()?), format!("  e_flags : {}", input.u32()?)]);
        }
        "CLN_SIZE" => format!("cacheline size: {}", input.u32()?),
        _ => format!("{name} info available, use -I to display"),
    };
    Some(vec![line])
}

fn event(event: &Event, pmus: &[(u32, String)]) -> String {
    let ids: Vec<_> = event.ids.iter().map(u64::to_string).collect();
    let ids = if ids.is_empty() { String::new() } else { format!(", id = {{ {} }}", ids.join(", ")) };
    format!("event : name = {}, {ids}{}", event.name, attr::describe(&event.attr, pmus))
}

fn groups(input: &mut ByteCursor<'_>, events: &[Event]) -> Option<Vec<String>> {
    let (mut lines, mut events, mut passed) = (Vec::new(), events.iter(), 0);
    // Groups are in the order of their events and share none.
    for (name, leader, size) in list(input, |input| Some((input.string()?, input.u32()?, input.u32()?)))? {
        let members = events.by_ref().skip(leader.checked_sub(passed)? as usize).take(size as usize);
        let members: Vec<_> = members.map(|event| event.name.as_str()).collect();
        passed = leader.checked_add(size)?;
        lines.push(format!("group: {}{{{}}}", name.trim_start_matches("{anon_group}"), members.join(",")));
    }
    Some(lines)
}

fn counted(what: &str, count: u32) -> String {
    if count == 0 { format!("{what} empty") } else { format!("{what} entries: {count}") }
}

fn capabilities(input: &mut ByteCursor<'_>) -> Option<String> {
    let pairs = list(input, |input| Some(format!("{}={}", input.string()?, input.string()?)))?;
    Some(if pairs.is_empty() { "not available".into() } else { pairs.join(", ") })
}

fn reference_time(input: &mut ByteCursor<'_>) -> Option<Vec<String>> {
    let (_version, id, of_day, reading) = (input.u32()?, input.u32()?, input.u64()?, input.u64()?);
    let clock = CLOCKS.iter().find(|(known, _)| *known == id).map_or("(not found)", |(_, name)| name);
    let date = format!("{}.{:06}", local_time(of_day / 1_000_000_000, c"%F %T")?, of_day % 1_000_000_000 / 1000);
    let reading = format!("{}.{:09}", reading / 1_000_000_000, reading % 1_000_000_000);
    Some(vec![
        format!("clockid: {clock} ({id})"),
        format!("reference time: {date} = {} (TOD) = {reading} ({clock})", seconds(of_day)),
    ])
}
