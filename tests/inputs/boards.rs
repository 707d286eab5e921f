//! Raw CoreSight buffers, and the images that give them and snapshots their code.

use unspool_testkit::elf_file::{ARM, ElfFile};
use unspool_testkit::snapshot::{self, frames};

use super::kit::{ETM4, Folder, LOOP, NOP, bytes, program, repeated, turns};

const FULL_SYNC: [u8; 4] = [0xff, 0xff, 0xff, 0x7f];
const TURN: &str = "8000 8004 8008";

/// `firmware` has the loop at 0x8000.
fn board() -> Folder {
    let folder = Folder::new();
    folder.with("firmware", program(0x8000, &LOOP).bytes());
    folder
}

fn raw(more: &str) -> String {
    format!("--raw-etm trace --registers {ETM4} {more}")
}

/// A snapshot of one core, whose trace unit has the ID 0x10 and whose ini file ends in `dumps`.
fn add_snapshot(folder: &Folder, dumps: &str, trace: &[u8]) {
    for (name, bytes) in snapshot::files(|text| text.replace("etm1=ETB", "")) {
        folder.with(&format!("shot/{name}"), bytes);
    }
    let core = format!("[device] name=cpu0 class=core type=Cortex-A53 {dumps}").replace(' ', "\n");
    folder.with("shot/cpu0.ini", core).with("shot/trace.bin", trace);
}

#[test]
fn each_protocol_is_read_raw_and_in_frames() {
    let folder = board();
    // nop; nop; b .-8
    folder
        .with("a32", ElfFile::new(ARM).code(".text", 0x8000, &bytes(&[0xe320_f000, 0xe320_f000, 0xeaff_fffc])).bytes());
    let ete = ETM4.replace("0x4100f403", "0x4100fff0,TRCDEVARCH=0x47705a13");
    // A-sync and I-sync, then an atom for each instruction or for each branch.
    let etm3 = [&[0, 0, 0, 0, 0, 0x80, 0x08, 0x21, 0x00, 0x80, 0, 0][..], &[0x8c; 16]].concat();
    let ptm = [&[0, 0, 0, 0, 0, 0x80, 0x08, 0x00, 0x80, 0, 0, 0x21][..], &[0x84; 16]].concat();
    for (registers, image, trace) in [
        (ETM4, "firmware", turns(0x8000, 16)),
        (&ete, "firmware", turns(0x8000, 16)),
        ("ETMCR=0xc40,ETMIDR=0x4104f230,ETMCCER=0x9ba", "a32", etm3),
        ("ETMCR=0,ETMIDR=0x411cf312,ETMCCER=0", "a32", ptm),
    ] {
        let trace = trace.repeat(7);
        for buffer in [frames(0x23, &trace), trace] {
            let words = format!("--raw-etm trace --registers {registers} --image {image}");
            assert_eq!(folder.with("trace", buffer).flow("ip", &words), repeated(TURN, 7 * 16), "{registers}");
        }
    }
}

#[test]
fn a_capture_may_start_anywhere_in_a_frame() {
    let folder = board();
    let buffer = frames(0x10, &turns(0x8000, 17).repeat(8));
    let port: Vec<u8> = buffer.chunks(160).flat_map(|frames| [frames, &FULL_SYNC].concat()).collect();
    let probe: Vec<u8> = port.repeat(2).chunks(504).flat_map(|block| [block, &[0x55; 8]].concat()).collect();
    let count = |words: &str| folder.run(&format!("script --itrace=i1i -F ip {words}")).out.lines().count();
    for cut in 1..=16 {
        // The first stretch loses its sync mark.
        for capture in [&buffer[cut..], &port[cut..]] {
            add_snapshot(folder.with("trace", capture), "", capture);
            assert_eq!([count(&raw("--image firmware")), count("-i shot --image firmware")], [7 * 17 * 3; 2], "{cut}");
        }
    }
    folder.with("trace", &probe[..probe.len() - 8]);
    assert_eq!(count(&raw("--image firmware")), 16 * 17 * 3);
}

#[test]
fn a_wrong_trace_id_lists_those_that_the_buffer_holds() {
    let folder = board();
    let buffer = [frames(0x2a, &turns(0x8000, 3)), frames(0x35, &turns(0x8000, 1))].concat();
    add_snapshot(folder.with("trace", &buffer), "", &buffer);
    for choice in ["--trace-id 0x10", "--registers TRCTRACEIDR=0x10"] {
        let message = folder.refusal(&format!("summary {}", raw(choice)));
        assert!(message.contains("no trace with the ID 0x10, and that of 0x2a, 0x35"), "{message}");
    }
    assert!(folder.run("summary -i shot").err.contains("no trace with the ID 0x10, and that of 0x2a, 0x35"));
    assert_eq!(folder.flow("ip", &raw("--image firmware --trace-id 0x35 --registers TRCTRACEIDR=0x2a")), TURN);
    assert_eq!(folder.flow("cpu", &raw("--image firmware")), [repeated("[000]", 9), repeated("[001]", 3)].join(" "));
}

#[test]
fn registers_come_from_a_file_and_those_that_lack_are_named() {
    let folder = board();
    folder
        .with("trace", turns(0x8000, 1))
        .with("unit.txt", format!("\u{feff}{}", ETM4.replace(',', "\r\n").to_lowercase()));
    assert_eq!(folder.flow("ip", "--raw-etm trace --register-file unit.txt --image firmware"), TURN);
    for (options, problem) in [
        ("", "either TRCCONFIGR, TRCIDR0, TRCIDR1, TRCIDR2 of an ETMv4"),
        ("--registers TRCIDR0=0,TRCIDR1=0", "TRCCONFIGR, TRCIDR2 must be given"),
        ("--registers TRCIDR=0", "TRCIDR is none of the registers"),
        ("--register-file unit.txt --registers TRCCONFIGR=7", "data trace is not supported"),
    ] {
        let message = folder.refusal(&format!("summary --raw-etm trace {options}"));
        assert!(message.contains(problem), "{message}");
    }
    assert!(folder.with("trace", [0x55; 999]).refusal(&format!("summary {}", raw(""))).contains("no ETMv4 packets"));
}

#[test]
fn a_clock_rate_turns_ticks_into_time() {
    let folder = board();
    // Timestamps of 25 and 125, each after a branch.
    folder.with("trace", [&turns(0x8000, 1)[..], &[0x02, 25, 0xf7, 0x02, 125]].concat());
    let timed = "--image firmware --registers TRCCONFIGR=0x801 --ns --clock-rate 25MHz";
    assert!(folder.flow("time,ip", &raw(timed)).ends_with("0.000001000: 8004 0.000005000: 8008"));
    assert!(folder.refusal(&format!("summary {}", raw("--clock-rate 25MHz"))).contains("no timestamps"));
}

#[test]
fn a_snapshot_places_an_elf_file_by_its_program_headers() {
    let folder = board();
    folder.with("shot/firmware", program(0x8000, &LOOP).bytes());
    for place in ["address=0", "address=0x8000", "address=0x8000 offset=0x1000", "address=0x7000 length=0x2000"] {
        add_snapshot(&folder, &format!("[dump] file=firmware {place}"), &frames(0x10, &turns(0x8000, 1)));
        assert_eq!(folder.flow("ip,sym", "-i shot"), "8000 spin 8004 spin 8008 spin", "{place}");
    }
}

#[test]
fn an_elf_file_names_a_dump_whose_bytes_are_what_ran() {
    let folder = board();
    let trace = frames(0x10, &turns(0x8000, 2));
    add_snapshot(folder.with("trace", &trace), "[dump] file=memory address=0x8000", &trace);
    // The second instruction was patched into `b .-4`.
    folder.with("shot/memory", bytes(&[NOP, 0x17ff_ffff, LOOP[2]]));
    for words in ["-i shot --image firmware", &raw("--image firmware --image shot/memory@8000")] {
        assert_eq!(folder.flow("ip,sym", words), repeated("8000 spin 8004 spin", 2), "{words}");
    }

    folder.with("shot/memory", bytes(&[0x1400_0000; 99])).with("firmware", program(0x8000, &[NOP; 99]).bytes());
    let printed = folder.run("script --itrace=i1i -F ip,sym -i shot --image firmware");
    assert_eq!(printed.out.matches("8000 [unknown]").count(), 2);
    assert!(printed.err.contains("it is not used where shot/memory lies"), "{}", printed.err);
}

#[test]
fn a_dump_may_start_with_an_elf_header() {
    let folder = board();
    folder.with("trace", turns(0x8000, 1)).with("memory", &program(0x8000, &LOOP).bytes()[..0x100c]);
    assert_eq!(folder.flow("ip", &raw("--image memory@7000")), TURN);
    assert!(folder.refusal(&format!("summary {}", raw("--image memory"))).contains("FILE@ADDRESS"));
}

#[test]
fn profile_and_diff_take_raw_traces() {
    let folder = board();
    folder.with("trace", turns(0x8000, 2)).with("other", turns(0x9000, 5)).with("more", turns(0x8000, 5));
    let folded = folder.run(&format!("profile --format folded -o - {}", raw("--raw-etm more --image firmware"))).out;
    assert!(folded.ends_with("spin 21\n"), "{folded}");
    let changes = folder.run(&format!("diff {}", raw("--raw-etm other --image firmware --image-b firmware@9000")));
    let row: Vec<_> = changes.out.lines().find(|line| line.contains("spin")).unwrap().split_whitespace().collect();
    assert!(row.contains(&"6") && row.contains(&"15") && changes.err.is_empty(), "{}", changes.out);
    assert!(folder.refusal(&format!("diff {}", raw(""))).contains("two inputs"));
    assert!(folder.refusal(&format!("summary {}", raw("--raw-etm more"))).contains("one trace"));
}

#[test]
fn an_option_that_does_not_apply_is_refused() {
    let folder = board();
    add_snapshot(folder.with("trace", turns(0x8000, 1)), "", &[]);
    folder.with("perf.data", unspool_testkit::perf_data::PerfData::per_thread().file());
    for (input, option) in [
        ("-i perf.data", "--image firmware"),
        ("-i perf.data", "--clock-rate 1MHz"),
        ("-i perf.data", "--cpu-model 6/85"),
        ("-i shot", "--nom-freq 20"),
        ("-i shot", "--core Cortex-M4"),
        ("-i shot", "--guest-code"),
        ("--raw-pt trace", "--registers ETMCR=0"),
        ("--raw-pt trace", "--clock-rate 1MHz"),
        (&raw(""), "--mtc-freq 3"),
        (&raw(""), "--trace-id 3"),
        (&raw(""), "-C 3"),
        ("--raw-pt trace", "--cpu 0"),
        ("-i perf.data", "-C 7"),
        (&raw(""), "-k firmware"),
        ("-i shot", "--vmlinux firmware"),
    ] {
        for command in ["summary", "profile --format folded -o -"] {
            let message = folder.refusal(&format!("{command} {input} {option}"));
            assert!(message.contains(option.split(' ').next().unwrap()), "{message}");
        }
    }
}

#[test]
fn archive_says_why_it_takes_no_raw_trace() {
    let message = board().with("trace", turns(0x8000, 1)).refusal(&format!("archive -o run.tar {}", raw("")));
    assert!(message.contains("holds files and no options") && message.contains("--raw-etm"), "{message}");
}

#[test]
fn a_vmlinux_gives_the_kernel_of_a_raw_trace() {
    const TEXT: u64 = 0xffff_8000_8000_0000;
    let folder = board();
    folder.with("trace", turns(TEXT, 1)).with("vmlinux", program(TEXT, &LOOP).bytes());
    assert_eq!(folder.flow("ip", &raw("-k vmlinux")), "ffff800080000000 ffff800080000004 ffff800080000008");
}
