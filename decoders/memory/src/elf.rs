//! Finds the code in an ELF file.

use object::elf::{FileHeader32, FileHeader64, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, FileKind};
use unspool_flow::Address;

use crate::Error;

/// The address and the bytes of each segment that is loaded to be run.
pub(crate) fn executable_segments(file: &[u8]) -> Result<Vec<(Address, &[u8])>, Error> {
    let segments = match FileKind::parse(file) {
        Ok(FileKind::Elf32) => segments_of::<FileHeader32<Endianness>>(file),
        Ok(FileKind::Elf64) => segments_of::<FileHeader64<Endianness>>(file),
        _ => Err("it does not start with an ELF header".into()),
    };
    match segments.map_err(Error::Elf)? {
        none if none.is_empty() => Err(Error::Elf("it has no code to load; is it an object or a debug file?".into())),
        segments => Ok(segments),
    }
}

fn segments_of<H: FileHeader<Endian = Endianness>>(file: &[u8]) -> Result<Vec<(Address, &[u8])>, String> {
    let text = |error: object::Error| error.to_string();
    let header = H::parse(file).map_err(text)?;
    let endian = header.endian().map_err(text)?;
    let mut segments = Vec::new();
    let mut size = 0;
    for segment in header.program_headers(endian, file).map_err(text)? {
        if segment.p_type(endian) == PT_LOAD && segment.p_flags(endian).contains(PF_X) {
            let code = segment.data(endian, file).map_err(|_| "a segment lies past the end of the file")?;
            size += code.len();
            segments.extend((!code.is_empty()).then(|| (Address(segment.p_vaddr(endian).into()), code)));
        }
        // Each segment is copied, so many that share their bytes could take any amount of memory.
        if size > 2 * file.len() {
            return Err("its segments overlap".into());
        }
    }
    Ok(segments)
}
