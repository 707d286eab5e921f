//! Tells microcontrollers from other cores. Their trace numbers exceptions in its own way, and does not say so.

use object::elf::FileHeader32;
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, elf};
use unspool_coresight::Profile;

/// From a name such as `Cortex-M33` or `ARMv7-M`. `None` for one that is no Arm core's or architecture's.
pub fn profile_of_core(name: &str) -> Option<Profile> {
    let name = name.trim().to_lowercase();
    Some(match name.strip_prefix("cortex-m") {
        Some("0" | "0+" | "0plus" | "1" | "3" | "4" | "4f" | "7") => Profile::MicrocontrollerV7,
        Some(_) => Profile::MicrocontrollerV8,
        None if matches!(name.as_str(), "armv6-m" | "armv7-m" | "armv7e-m") => Profile::MicrocontrollerV7,
        None if name.starts_with("armv") && name.contains("-m") => Profile::MicrocontrollerV8,
        None if ["cortex-", "neoverse", "arm"].iter().any(|start| name.starts_with(start)) => Profile::Application,
        None => return None,
    })
}

/// What the build attributes of a 32-bit Arm ELF file say, as the addenda to Arm's ABI define them.
pub(super) fn profile_of_elf(bytes: &[u8]) -> Option<Profile> {
    const CPU_ARCH: u64 = 6;
    const CPU_ARCH_PROFILE: u64 = 7;
    const V8_M_BASELINE: u64 = 16;
    let header = FileHeader32::<Endianness>::parse(bytes).ok()?;
    let endian = header.endian().ok().filter(|&endian| header.e_machine(endian) == elf::EM_ARM)?;
    let sections = header.sections(endian, bytes).ok()?;
    let (_, section) = sections.section_by_name(endian, b".ARM.attributes")?;
    let mut vendors = section.attributes(endian, bytes).ok()?.subsections().ok()?;
    let public = std::iter::from_fn(|| vendors.next().ok()?).find(|part| part.vendor() == b"aeabi")?;
    let (mut tags, mut architecture) = (public.subsubsections().next().ok()??.attributes(), 0);
    loop {
        match tags.read_tag().ok()?? {
            CPU_ARCH => architecture = tags.read_integer().ok()?,
            CPU_ARCH_PROFILE if tags.read_integer().ok()? != u64::from(b'M') => return Some(Profile::Application),
            CPU_ARCH_PROFILE if architecture < V8_M_BASELINE => return Some(Profile::MicrocontrollerV7),
            CPU_ARCH_PROFILE => return Some(Profile::MicrocontrollerV8),
            // Tag_compatibility has a number and a name. The other tags that have text are the CPU's names, and the
            // odd ones above it.
            32 => _ = (tags.read_integer().ok()?, tags.read_string().ok()?),
            tag if tag == 4 || tag == 5 || tag > 32 && tag % 2 == 1 => _ = tags.read_string().ok()?,
            _ => _ = tags.read_integer().ok()?,
        }
    }
}

#[test]
fn firmware_says_which_kind_of_core_it_is_for() {
    use unspool_testkit::elf_file::{ARM, ElfFile};
    let profile = |architecture: u8, letter: u8| {
        let tags = [b"\x432.09\0\x057E-M\0\x06", &[architecture, 7, letter][..]].concat();
        let file = [&[1][..], &(5 + tags.len() as u32).to_le_bytes(), &tags].concat();
        let section = [&b"A"[..], &(10 + file.len() as u32).to_le_bytes(), b"aeabi\0", &file].concat();
        profile_of_elf(&ElfFile::new(ARM).data(".ARM.attributes", &section).bytes())
    };
    assert_eq!(
        [profile(13, b'M'), profile(17, b'M'), profile(10, b'R')],
        [Profile::MicrocontrollerV7, Profile::MicrocontrollerV8, Profile::Application].map(Some)
    );
    assert_eq!(profile_of_elf(&ElfFile::new(ARM).bytes()), None);
}
