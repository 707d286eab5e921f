//! Recordings that are built by hand, of the program in `traces/pt-demo`.

use std::fs;

use tempfile::TempDir;
use unspool_testkit::perf_data::PerfData;

use super::command::trace;

pub fn folder_with(recording: &PerfData) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("perf.data"), recording.file()).unwrap();
    std::os::unix::fs::symlink(trace("pt-demo").join("root"), folder.path().join("root")).unwrap();
    folder
}

pub fn running_demo(name: &str) -> PerfData {
    let mut recording = PerfData::per_cpu();
    recording.at(1000).task(7, 7).exec(name).mmap2(0x5555_5555_5000, 0x1000, 0x1000, "/usr/bin/demo").at(2000);
    recording
}
