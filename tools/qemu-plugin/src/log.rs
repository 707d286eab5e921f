//! The two files of the log.
//!
//! * `path`: a little-endian u32 for each executed block, its number in order of translation.
//! * `meta`: `B ADDRESS INSNS FILE_OFFSET PATH` for each translated block, and `M POSITION ADDRESS` for each `mmap`,
//!   where the position counts the blocks executed so far.

use std::fs::File;
use std::io::Write;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;

const FLUSH_BYTES: usize = 4 << 20;

/// A file in QEMU's own address space.
struct HostMap {
    addresses: Range<u64>,
    offset: u64,
    path: String,
}

impl HostMap {
    fn parse(line: &str) -> Option<HostMap> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.split_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let path = line[line.find('/')?..].to_owned();
        Some(HostMap { addresses: hex(start)?..hex(end)?, offset: hex(fields.nth(1)?)?, path })
    }

    fn read_all() -> Vec<HostMap> {
        let maps = std::fs::read_to_string("/proc/self/maps").expect("reading /proc/self/maps");
        maps.lines().filter_map(HostMap::parse).collect()
    }
}

pub struct Log {
    folder: PathBuf,
    /// A child that the guest forks inherits the log, and must not write it.
    owner: u32,
    /// How much of the path may wait to be written.
    flush_bytes: usize,
    meta: String,
    unwritten_path: Vec<u8>,
    host_maps: Option<Vec<HostMap>>,
    translated_blocks: u32,
    executed_blocks: u64,
    insns_left: u64,
}

impl Log {
    pub fn new(folder: PathBuf, max_insns: u64, is_buffered: bool) -> Log {
        Log {
            folder,
            owner: std::process::id(),
            flush_bytes: if is_buffered { FLUSH_BYTES } else { 0 },
            meta: String::new(),
            unwritten_path: Vec::new(),
            host_maps: None,
            translated_blocks: 0,
            executed_blocks: 0,
            insns_left: max_insns,
        }
    }

    /// Returns the new block's number.
    pub fn translated(&mut self, address: u64, insns: u64, host_address: u64) -> u32 {
        let maps = self.host_maps.get_or_insert_with(HostMap::read_all);
        let (offset, path) = match maps.iter().find(|map| map.addresses.contains(&host_address)) {
            Some(map) => (host_address - map.addresses.start + map.offset, map.path.as_str()),
            None => (0, "(anonymous)"),
        };
        self.meta += &format!("B {address} {insns} {offset} {path}\n");
        self.translated_blocks += 1;
        self.translated_blocks - 1
    }

    /// Breaks, with the log finished, once the guest has used up its instructions.
    pub fn executed(&mut self, block: u32, insns: u64) -> ControlFlow<()> {
        self.unwritten_path.extend_from_slice(&block.to_le_bytes());
        self.executed_blocks += 1;
        self.insns_left = self.insns_left.saturating_sub(insns);
        if self.insns_left == 0 {
            self.flush();
            return ControlFlow::Break(());
        }
        if self.unwritten_path.len() >= self.flush_bytes {
            self.flush();
        }
        ControlFlow::Continue(())
    }

    pub fn mapped(&mut self, address: u64) {
        self.meta += &format!("M {} {address}\n", self.executed_blocks);
    }

    pub fn forget_host_maps(&mut self) {
        self.host_maps = None;
    }

    pub fn flush(&mut self) {
        self.append("meta", self.meta.as_bytes());
        self.meta.clear();
        self.append("path", &self.unwritten_path);
        self.unwritten_path.clear();
    }

    /// The file is opened afresh so that the guest never sees a descriptor of ours.
    fn append(&self, name: &str, bytes: &[u8]) {
        if std::process::id() == self.owner {
            let file = File::options().create(true).append(true).open(self.folder.join(name));
            file.and_then(|mut file| file.write_all(bytes)).expect("writing the block log");
        }
    }
}
