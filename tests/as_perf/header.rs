//! `--header`. The expected lines are those that perf 7.3 prints.

use unspool_testkit::perf_data::{Fields, PerfData, fields};

use crate::support::command::{on, refusal, run, trace, unspool};

/// Less the date, which is the file's. perf names type 8 after a PMU of the machine that it runs on.
const OF_PT_THREAD: &str = "\
# header version : 1
# data offset    : 408
# data size      : 3856
# feat offset    : 4264
# hostname : ptgen
# os release : 6.1.0-ptgen
# perf version : 6.1.0
# arch : x86_64
# nrcpus online : 4
# nrcpus avail : 4
# cpudesc : Simulated Intel CPU @ 2.40GHz
# cpuid : GenuineIntel,6,142,10
# total memory : 16777216 kB
# cmdline : /usr/bin/perf record -e intel_pt/tsc=0,mtc=0,psb_period=0/u --per-thread -- demo32\x20
# event : name = intel_pt/tsc=0,mtc=0,psb_period=0/u, , id = { 100 }, type = 8 (intel_pt), size = 128, \
config = 0x2001, { sample_period, sample_freq } = 1, sample_type = IP|TID|IDENTIFIER, read_format = ID, disabled = 1, \
exclude_kernel = 1, exclude_hv = 1, enable_on_exec = 1, sample_id_all = 1, aux_watermark = 2048
# event : name = dummy:u, , id = { 101 }, type = 1 (PERF_TYPE_SOFTWARE), size = 128, config = 0x9 \
(PERF_COUNT_SW_DUMMY), { sample_period, sample_freq } = 1, sample_type = IP|TID|IDENTIFIER, read_format = ID, \
disabled = 1, exclude_kernel = 1, exclude_hv = 1, mmap = 1, comm = 1, enable_on_exec = 1, task = 1, \
sample_id_all = 1, mmap2 = 1, comm_exec = 1, ksymbol = 1, bpf_event = 1
# pmu mappings: cpu = 4, software = 1, intel_pt = 8
# contains AUX area data (e.g. instruction trace)
# missing features: TRACING_DATA CPU_TOPOLOGY NUMA_TOPOLOGY BRANCH_STACK GROUP_DESC STAT CACHE SAMPLE_TIME \
MEM_TOPOLOGY CLOCKID DIR_FORMAT BPF_PROG_INFO BPF_BTF COMPRESSED CPU_PMU_CAPS CLOCK_DATA HYBRID_TOPOLOGY PMU_CAPS \
CPU_DOMAIN_INFO E_MACHINE CLN_SIZE\x20
# ========
#
";

#[test]
fn the_header_is_perfs_and_comes_first() {
    let printed = |words: &str| run(&mut on(&trace("pt-thread"), words)).out;
    let header = printed("script --header-only");
    assert!(header.starts_with("# ========\n# captured on    : "), "{header}");
    assert_eq!(header.splitn(3, '\n').last(), Some(OF_PT_THREAD));
    assert_eq!(printed("report --header-only"), header);
    for command in ["script", "report"] {
        assert!(printed(&format!("{command} --header")) == header.clone() + &printed(command), "{command}");
    }
    let mut bare = unspool();
    bare.args(["script", "--header-only", "--raw-pt"]).arg(trace("pt-thread").join("truth.txt"));
    assert!(refusal(&mut bare).contains("has no header"));
}

/// Of a recording in the pipe form that has one more feature section.
fn header_with(number: u64, section: Fields) -> String {
    let (folder, mut data) = (tempfile::tempdir().unwrap(), PerfData::per_cpu());
    data.sample(0x1000).raw(&fields().u64s(&[number]).bytes(&section.0).pad().record(80, 0));
    std::fs::write(folder.path().join("perf.data"), data.pipe()).unwrap();
    run(on(folder.path(), "script --header-only").env("TZ", "UTC")).out
}

#[test]
fn sections_are_decoded_or_said_to_be_damaged() {
    let capability = || fields().u32s(&[1]).counted_text("branches").counted_text("32");
    for (number, section, wanted) in [
        (21, fields().u64s(&[527_824_685_000, 527_830_415_000]), "527.830415\n# sample duration :      5.730 ms\n"),
        (27, fields().u32s(&[0, 1, 1, 2, 4096]), "# compressed : Zstd, level = 1, ratio = 2\n"),
        (28, capability(), "# cpu pmu capabilities: branches=32\n"),
        (31, fields().u32s(&[1]).bytes(&capability().0).counted_text("atom"), "# atom pmu capabilities: branches=32\n"),
        (
            29,
            fields().u32s(&[1, 1]).u64s(&[1_762_604_581_421_437_000, 3_696_140_926_905]),
            "# reference time: 2025-11-08 12:23:01.421437 = 1762604581.421437 (TOD) = 3696.140926905 (monotonic)\n",
        ),
        (17, fields().u32s(&[1]).counted_text("{anon_group}").u32s(&[0, 1]), "# group: {intel_pt"),
        (31, fields().u32s(&[u32::MAX, u32::MAX]), "# PMU_CAPS is damaged\n"),
        (3, fields().counted_text("a\n\x1bb"), "# hostname : a\u{fffd}\u{fffd}b\n"),
    ] {
        let header = header_with(number, section);
        assert!(header.contains(wanted), "{wanted} is not in {header}");
    }
}
