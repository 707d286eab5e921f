//! The symbols that simpleperf saves for the device's files, in its FILE section or the FILE2 that replaced it.

use std::sync::Arc;

use prost::Message;
use rustc_hash::FxHashMap;
use unspool_flow::Offset;

use crate::recording::io::cursor::ByteCursor;

/// Values of `DsoType`.
const KERNEL_MODULE: u32 = 1;
const ELF_FILE: u32 = 2;

/// What a recording knows of a file of the traced machine.
pub struct RecordedFile {
    pub symbols: Vec<RecordedSymbol>,
    /// What turns a symbol's address into an offset, if it is known.
    bias: Option<u64>,
}

/// `FileFeature.Symbol` of simpleperf's record_file.proto.
#[derive(Clone, PartialEq, Message)]
pub struct RecordedSymbol {
    #[prost(uint64, tag = "1")]
    pub address: u64,
    #[prost(uint32, tag = "2")]
    pub len: u32,
    #[prost(bytes = "vec", tag = "3")]
    pub name: Vec<u8>,
}

/// `FileFeature`.
#[derive(Message)]
struct FileFeature {
    #[prost(bytes = "vec", tag = "1")]
    path: Vec<u8>,
    #[prost(uint32, tag = "2")]
    kind: u32,
    #[prost(uint64, tag = "3")]
    min_vaddr: u64,
    #[prost(message, repeated, tag = "4")]
    symbols: Vec<RecordedSymbol>,
    #[prost(message, optional, tag = "6")]
    in_file: Option<PlaceOfMinVaddr>,
    #[prost(message, optional, tag = "7")]
    in_module: Option<PlaceOfMinVaddr>,
}

/// `ElfFile` or `KernelModule`: an offset in the file, or from where the module was loaded.
#[derive(Clone, Copy, Message)]
struct PlaceOfMinVaddr {
    #[prost(uint64, tag = "1")]
    offset: u64,
}

impl RecordedFile {
    /// Where an address of the file's own lies: in the file or, for a module's `.text`, from where it was loaded.
    /// The kernel's addresses are those of the recording, and stay as they are.
    pub fn offset_of(&self, address: u64) -> Option<Offset> {
        Some(Offset(address.wrapping_add(self.bias?)))
    }
}

/// Adds each file by its path. `None` if the section is damaged, and what came before is kept.
pub fn read_files(
    mut section: ByteCursor<'_>,
    is_protobuf: bool,
    files: &mut FxHashMap<Vec<u8>, Arc<RecordedFile>>,
) -> Option<()> {
    while !section.0.is_empty() {
        let entry = section.u32().and_then(|len| section.take(len.into()))?;
        let file = if is_protobuf { FileFeature::decode(entry).ok()? } else { read_plain(ByteCursor(entry))? };
        let place = file.in_file.or(file.in_module).filter(|place| place.offset != u64::MAX);
        let bias = match file.kind {
            KERNEL_MODULE | ELF_FILE => place.map(|place| place.offset.wrapping_sub(file.min_vaddr)),
            _ => Some(0),
        };
        files.insert(file.path, Arc::new(RecordedFile { symbols: file.symbols, bias }));
    }
    Some(())
}

fn read_plain(mut input: ByteCursor<'_>) -> Option<FileFeature> {
    let (path, kind, min_vaddr, count) = (input.c_string()?.to_vec(), input.u32()?, input.u64()?, input.u32()?);
    let symbol =
        |_| Some(RecordedSymbol { address: input.u64()?, len: input.u32()?, name: input.c_string()?.to_vec() });
    let symbols = (0..count).map(symbol).collect::<Option<_>>()?;
    // The first versions end here.
    let in_file = input.u64().map(|offset| PlaceOfMinVaddr { offset });
    Some(FileFeature { path, kind, min_vaddr, symbols, in_file, in_module: None })
}
