//! Which CPUs have which faults, by the names of Intel's specification updates.
//!
//! Three more are tolerated on every CPU, because the packets they make have no other meaning:
//! BDM70 (a FUP in a PSB+ just before TIP.PGE), SKD010 (no FUP after OVF) and APL11 (TIP.PGD after OVF).
//! SKL014 (no address in the TIP.PGD of a direct branch out of a filter's range) needs only the filters.

/// The faults of one CPU model that change how its trace reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Errata {
    /// The branch just before a transaction aborts may be traced wrongly.
    pub(crate) bdm64: bool,
    /// OVF may take the place of all but the first byte of a CYC.
    pub(crate) skd007: bool,
    /// A VM entry that turns tracing off is traced as if it had been interrupted.
    pub(crate) skd022: bool,
    /// The CYC before a PSB may be dropped.
    pub(crate) skl168: bool,
    /// A guest's TMA may be corrupt and one byte too long.
    pub(crate) skz84: bool,
    /// OVF may be followed by a FUP although tracing is off.
    pub(crate) apl12: bool,
    /// The FUP of a software interrupt holds the address after the instruction.
    pub(crate) fup_after_interrupt: bool,
}

const BROADWELL: &[u8] = &[0x3d, 0x47, 0x4f, 0x56];
/// With Kaby, Coffee and Comet Lake.
const SKYLAKE_CLIENT: &[u8] = &[0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6];
/// Skylake to Granite Rapids.
const SERVERS: &[u8] = &[0x55, 0x6a, 0x6c, 0x8f, 0xad, 0xae, 0xcf];
/// Cannon Lake to Panther Lake.
const LATER_CLIENTS: &[u8] = &[
    0x66, 0x7d, 0x7e, 0x8c, 0x8d, 0x97, 0x9a, 0xa7, 0xa8, 0xaa, 0xac, 0xb5, 0xb7, 0xba, 0xbd, 0xbf, 0xc5, 0xc6, 0xcc,
    0xd5,
];
const GOLDMONT: &[u8] = &[0x5c, 0x5f];

impl Errata {
    /// The faults of a CPU, by the family and model that CPUID displays.
    pub fn of(family: u16, model: u8) -> Errata {
        let among = |models: &[u8]| family == 6 && models.contains(&model);
        let server = among(SERVERS) || (family, model) == (19, 1);
        let later_client = among(LATER_CLIENTS) || matches!((family, model), (18, 1 | 3));
        Errata {
            bdm64: among(BROADWELL),
            skd007: among(SKYLAKE_CLIENT),
            skd022: among(SKYLAKE_CLIENT) || server || later_client,
            skl168: among(SKYLAKE_CLIENT),
            skz84: server,
            apl12: among(GOLDMONT),
            fup_after_interrupt: among(&[0x5c]),
        }
    }
}
