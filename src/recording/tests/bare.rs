//! Raw traces and LLDB bundles.

use std::fs;

use serde_json::json;
use tempfile::TempDir;
use unspool_flow::{Address, Ticks};

use super::*;

/// A trace, flat code, and an ELF file with segments at 0x400000 and 0x402100.
fn folder() -> TempDir {
    let header = fields().bytes(b"\x7fELF\x02\x01\x01").pad().u64s(&[0]).u16s(&[2, 62]).u32s(&[1]).u64s(&[0, 64, 0]);
    let elf =
        header.u32s(&[0]).u16s(&[64, 56, 2, 64, 0, 0]).u32s(&[1, 4]).u64s(&[0, 0x40_0000, 0, 0x100, 0x100, 0x1000]);
    let elf = elf.u32s(&[1, 5]).u64s(&[0x100, 0x40_2100, 0, 0x20, 0x80, 0x1000]).bytes(&[0; 0x70]).0;
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in [("a b.pt", block(0, 5)), ("flat", vec![0x90; 3]), ("elf", elf)] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

fn places(recording: &Recording) -> Vec<(Option<i32>, u64, u64, u64)> {
    recording.images.iter().map(|image| (image.pid, image.start.0, image.len, image.offset.0)).collect()
}

fn open_bundle(folder: &TempDir, text: &str) -> Result<Recording, Error> {
    fs::write(folder.path().join("trace.json"), text).unwrap();
    Recording::open(&folder.path().join("trace.json"), &[])
}

#[test]
fn a_raw_trace_has_elf_and_flat_images() {
    let folder = folder();
    let images = [("elf", 0x1_0000), ("flat", 0x500)]
        .map(|(name, at)| GivenImage { path: folder.path().join(name), address: Some(Address(at)) })
        .into();
    let raw = RawPt { file: folder.path().join("a b.pt"), images, nominal_ratio: Some(20), ..RawPt::default() };
    let recording = Recording::raw_pt(raw).unwrap();
    assert_eq!(places(&recording), [(None, 0x1_0000, 0x100, 0), (None, 0x1_2100, 0x20, 0x100), (None, 0x500, 3, 0)]);
    assert_eq!(pieces(&recording), [[(Join::Restarts, block(0, 5))]]);
    assert_eq!(recording.trace.unwrap().clock.to_nanos(Ticks(2000)), Nanos(1000));
}

#[test]
fn a_bundle_of_threads_is_read_however_it_was_saved() {
    let modules = json!([{"systemPath": "/gone", "file": "flat", "loadAddress": "0x500"}, {"systemPath": "gone", "loadAddress": 0}]);
    let process = json!({"pid": 7, "threads": [{"tid": 8, "iptTrace": "a b.pt"}], "modules": modules});
    let bundle =
        json!({"type": "intel-pt", "cpuInfo": {"family": 6, "model": 79, "stepping": 1}, "processes": [process]});
    let (folder, text) = (folder(), format!("{bundle:#}"));
    for text in [text.clone(), format!("\u{feff}\r\n{}\r\n", text.replace('\n', "\r\n"))] {
        let recording = open_bundle(&folder, &text).unwrap();
        assert_eq!(places(&recording), [(Some(7), 0x500, 3, 0)]);
        assert_eq!(recording.trace.as_ref().unwrap().streams[0].tid, Some(8));
        assert!(matches!(recording.sideband.record(0).body, Body::Comm(Comm { pid: 7, tid: 8, name: b"flat", .. })));
        assert!(recording.damage.len() == 1 && recording.damage[0].lost.contains("gone"));
    }
    assert!(
        refusal(open_bundle(&folder, &text.replace("0x500", "x")))
            .contains("`processes[0].modules[0].loadAddress` must be")
    );
    assert!(refusal(open_bundle(&folder, &format!("// Mine\n{text}"))).contains("not JSON"));
}

#[test]
fn a_bundle_of_cpus_has_their_switches() {
    let folder = folder();
    let switch = |time, tid| fields().u32s(&[0, 0, 7, tid]).u64s(&[time]).record(kind::SWITCH_CPU_WIDE, 0);
    fs::write(folder.path().join("4"), [switch(10, 8), switch(30, 9)].concat()).unwrap();
    fs::write(folder.path().join("5"), [switch(20, 9), vec![0; 5]].concat()).unwrap();
    let cpus = [4, 5].map(|id| json!({"id": id, "iptTrace": "a b.pt", "contextSwitchTrace": id.to_string()}));
    let mut bundle = json!({"type": "intel-pt", "cpuInfo": {"family": 6, "model": 85, "stepping": 4}, "cpus": cpus});
    assert!(refusal(open_bundle(&folder, &bundle.to_string())).contains("tscPerfZeroConversion"));
    bundle["tscPerfZeroConversion"] = json!({"timeMult": 1, "timeShift": 1, "timeZero": (u64::MAX - 9).to_string()});
    bundle["kernel"] = json!({"file": "flat"});
    let recording = open_bundle(&folder, &bundle.to_string()).unwrap();
    let origins: Vec<_> =
        recording.sideband.iter().map(|record| (record.origin.cpu.unwrap(), record.origin.tid)).collect();
    assert_eq!(origins, [(4, 8), (5, 9), (4, 9)]);
    assert_eq!(places(&recording), [(None, 0xffff_ffff_8100_0000, 3, 0)]);
    assert_eq!((recording.damage.len(), recording.damage[0].offset), (1, 32));
    assert_eq!(recording.trace.unwrap().clock.to_nanos(Ticks(100)), Nanos(40));
}
