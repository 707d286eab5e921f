//! The most that a recording may state. Each limit is far above real use; docs/inputs.md lists them.

/// Kernel records in one recording. A [`super::Moment`] has 32 bits.
pub const RECORDS: usize = 1 << 31;
/// Bytes in one file. The sideband index has 42 bits for an offset.
pub const FILE_BYTES: u64 = 1 << 42;
/// `data.N` files in a directory. The sideband index has 14 bits for a file.
pub const DATA_FILES: usize = 16_000;
pub const EVENTS: usize = 1 << 16;
/// Sample IDs of all events together. An event has one for each CPU and thread on which it was opened.
pub const IDS: usize = 1 << 23;
/// Bytes in a `perf_event_attr`. The kernel takes no more than a page.
pub const ATTR_BYTES: usize = 4096;
/// As in perf.
pub const CPUS: u32 = 1 << 20;
pub const STREAMS: usize = 1 << 20;
/// Devices in a CoreSight snapshot, and its buffers.
pub const SNAPSHOT_DEVICES: usize = 4096;
/// Dumps of memory in a snapshot, where an ELF file counts as its segments.
pub const SNAPSHOT_DUMPS: usize = 1 << 19;
/// Bytes in an ini file of a snapshot. A core with all its registers takes 20 KB.
pub const INI_BYTES: u64 = 1 << 20;
/// Bytes in the ini files of all its devices.
pub const SNAPSHOT_INI_BYTES: usize = 16 << 20;

/// Bytes in a record that simpleperf has split. The longest is a kallsyms, of about 20 MiB.
pub const SPLIT_RECORD_BYTES: usize = 256 << 20;

/// Bytes in the JSON file of an LLDB bundle.
pub const BUNDLE_BYTES: usize = 16 << 20;

/// Headers in an archive, of which a member has up to three.
pub const ARCHIVE_HEADERS: usize = 1 << 20;
/// Bytes in a header that holds a long name or other attributes.
pub const ARCHIVE_HEADER_BYTES: u64 = 1 << 16;
/// Twice what Linux allows: a recorded path lies below folders of the archive's own.
pub const ARCHIVE_PATH_BYTES: usize = 8192;

/// Compressed data may expand to [`FREE_EXPANSION`] bytes plus this many times its size.
pub const EXPANSION: u64 = 1024;
pub const FREE_EXPANSION: u64 = 64 << 20;
/// Compressed data may hold [`FREE_RECORDS`] records plus this many for each of its bytes.
pub const RECORDS_PER_COMPRESSED_BYTE: u64 = 4;
pub const FREE_RECORDS: u64 = 1 << 20;
/// The zstd window is at most 128 MiB, which is that of level 22.
pub const ZSTD_WINDOW_LOG: u32 = 27;

/// Losses that are reported one by one. Later ones are counted.
pub const DAMAGE_REPORTS: usize = 100;
