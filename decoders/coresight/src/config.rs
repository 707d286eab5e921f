//! What a trace unit's registers say about its trace.

/// The kind of core, which decides how exceptions are numbered and returned from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// Cortex-A, Cortex-R and the like.
    #[default]
    Application,
    /// Cortex-M of Armv7-M.
    MicrocontrollerV7,
    /// Cortex-M of Armv8-M.
    MicrocontrollerV8,
}

/// The registers of an ETMv4 or ETE trace unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Etm4Registers {
    /// TRCCONFIGR.
    pub configr: u32,
    /// TRCIDR0.
    pub idr0: u32,
    /// TRCIDR1.
    pub idr1: u32,
    /// TRCIDR2.
    pub idr2: u32,
    /// TRCIDR8.
    pub idr8: u32,
    /// TRCDEVARCH, or zero if it is not known.
    pub devarch: u32,
}

/// The registers of an ETMv3 or PTM trace unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Etm3Registers {
    /// ETMCR.
    pub cr: u32,
    /// ETMIDR.
    pub idr: u32,
    /// ETMCCER.
    pub ccer: u32,
}

/// A setting whose trace cannot be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unsupported {
    /// Loads and stores are traced.
    #[error("data trace is not supported; record instruction trace only")]
    DataTrace,
    /// Conditional instructions other than branches are traced.
    #[error("trace of conditional non-branch instructions is not supported; record with TRCCONFIGR.COND clear")]
    ConditionalTrace,
    /// TRCIDR8 is beyond belief.
    #[error("a speculation depth (TRCIDR8) of {0} is above the limit of {MAX_SPECULATION}")]
    Speculation(u32),
}

/// Arm's models go to 255; its cores do not speculate in their trace at all.
pub(crate) const MAX_SPECULATION: u32 = 1024;

/// How to read the trace of one trace unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config(pub(crate) Unit);

/// A trace unit's protocol, with its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Etm4(Etm4Config),
    Etm3(Armv7Config),
    Ptm(Armv7Config),
}

/// Which field of a context names the thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ThreadField {
    ContextId,
    /// A kernel at EL2 keeps it in CONTEXTIDR_EL2, which is traced in the place of the VMID.
    Vmid,
}

/// The settings of an ETMv4 or ETE trace unit that change how its trace reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Etm4Config {
    /// Major and minor, a nibble each. ETE is 5.
    pub version: u8,
    pub profile: Profile,
    pub context_id_bytes: u8,
    pub vmid_bytes: u8,
    pub thread: ThreadField,
    pub max_speculation: u32,
    pub counts_cycles: bool,
    pub cycle_counts_commit: bool,
    pub transaction_start_commits: bool,
    pub q_elements: bool,
    pub traces_waits: bool,
    pub return_stack: bool,
    pub timestamps: bool,
}

impl Etm4Config {
    pub fn is_ete(&self) -> bool {
        self.version >= 0x50
    }
}

/// The settings of an ETMv3 or PTM trace unit that change how its trace reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Armv7Config {
    pub profile: Profile,
    pub context_id_bytes: u8,
    pub cycle_accurate: bool,
    /// Whether a short branch packet can carry an exception. Always so in PTM.
    pub alternative_branches: bool,
    pub traces_barriers: bool,
    pub return_stack: bool,
    pub timestamps: bool,
    pub wide_timestamps: bool,
    pub gray_timestamps: bool,
}

fn bit(register: u32, index: u32) -> bool {
    register >> index & 1 != 0
}

impl Config {
    /// For ETMv4 or ETE, whichever TRCDEVARCH says.
    pub fn etm4(registers: Etm4Registers, profile: Profile) -> Result<Config, Unsupported> {
        let Etm4Registers { configr, idr0, idr1, idr2, idr8, devarch } = registers;
        if configr & 0x6 != 0 {
            return Err(Unsupported::DataTrace);
        } else if configr & 0x700 != 0 {
            return Err(Unsupported::ConditionalTrace);
        } else if idr8 > MAX_SPECULATION {
            return Err(Unsupported::Speculation(idr8));
        }
        // TRCIDR1 reads 0xf as its major version where only TRCDEVARCH has it.
        let version = match (devarch & 0xffff, (idr1 >> 4) as u8) {
            (0x5a13, _) => 0x50 | (devarch >> 16 & 0xf) as u8,
            (0x4a13, 0xf0..) => 0x40 | (devarch >> 16 & 0xf) as u8,
            (_, 0xf0..) => 0x50,
            (_, version) => 0x40 | version & 0xf,
        };
        let vmid_bytes = (idr2 >> 10 & 0x1f) as u8;
        Ok(Config(Unit::Etm4(Etm4Config {
            version,
            profile,
            context_id_bytes: if idr2 >> 5 & 0x1f == 4 { 4 } else { 0 },
            vmid_bytes: if matches!(vmid_bytes, 1 | 2 | 4) { vmid_bytes } else { 0 },
            thread: if bit(configr, 7) && bit(configr, 15) { ThreadField::Vmid } else { ThreadField::ContextId },
            max_speculation: idr8,
            counts_cycles: bit(configr, 4),
            cycle_counts_commit: !(bit(idr0, 29) && bit(idr0, 7)),
            transaction_start_commits: !bit(idr0, 30),
            q_elements: idr0 >> 15 & 3 != 0,
            traces_waits: bit(idr2, 31) && version >= 0x43,
            return_stack: bit(configr, 12),
            timestamps: bit(configr, 11),
        })))
    }

    /// For ETMv3 or PTM, whichever ETMIDR says.
    pub fn etm3(registers: Etm3Registers, profile: Profile) -> Result<Config, Unsupported> {
        let Etm3Registers { cr, idr, ccer } = registers;
        let (is_ptm, minor) = (idr >> 8 & 0xf == 3, idr >> 4 & 0xf);
        if !is_ptm && cr & 0x10_000c != 0 {
            return Err(Unsupported::DataTrace);
        }
        let is_first_ptm = is_ptm && minor == 0;
        let config = Armv7Config {
            profile,
            context_id_bytes: [0, 1, 2, 4][(cr >> 14 & 3) as usize],
            cycle_accurate: bit(cr, 12),
            alternative_branches: is_ptm || bit(idr, 20) && minor >= 4,
            traces_barriers: is_ptm && bit(ccer, 24),
            return_stack: is_ptm && bit(cr, 29),
            timestamps: bit(cr, 28),
            wide_timestamps: bit(ccer, 29) && !is_first_ptm,
            gray_timestamps: !bit(ccer, 28) || is_first_ptm,
        };
        Ok(Config(if is_ptm { Unit::Ptm(config) } else { Unit::Etm3(config) }))
    }

    /// The protocol's name.
    pub fn protocol(&self) -> &'static str {
        match self.0 {
            Unit::Etm4(config) if config.is_ete() => "ETE",
            Unit::Etm4(_) => "ETMv4",
            Unit::Etm3(_) => "ETMv3",
            Unit::Ptm(_) => "PTM",
        }
    }

    /// Whether the trace has timestamps.
    pub fn has_timestamps(&self) -> bool {
        match self.0 {
            Unit::Etm4(config) => config.timestamps,
            Unit::Etm3(config) | Unit::Ptm(config) => config.timestamps,
        }
    }

    /// Whether the trace has counts of cycles.
    pub fn has_cycles(&self) -> bool {
        match self.0 {
            Unit::Etm4(config) => config.counts_cycles,
            Unit::Etm3(config) | Unit::Ptm(config) => config.cycle_accurate,
        }
    }

    /// How many zero bytes precede the 0x80 of an A-sync.
    pub(crate) fn sync_zeros(&self) -> usize {
        if matches!(self.0, Unit::Etm4(_)) { crate::etm4::SYNC_ZEROS } else { crate::armv7::SYNC_ZEROS }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn etm4(configr: u32, idr1: u32, devarch: u32) -> Result<&'static str, Unsupported> {
        let registers = Etm4Registers { configr, idr1, devarch, ..Etm4Registers::default() };
        Config::etm4(registers, Profile::Application).map(|config| config.protocol())
    }

    fn etm3(cr: u32, idr: u32) -> Result<&'static str, Unsupported> {
        Config::etm3(Etm3Registers { cr, idr, ccer: 0 }, Profile::Application).map(|config| config.protocol())
    }

    #[test]
    fn the_registers_name_the_protocol() {
        assert_eq!(etm4(1, 0x4100_f403, 0), Ok("ETMv4"));
        assert_eq!(etm4(1, 0x4100_fff0, 0x4770_5a13), Ok("ETE"));
        assert_eq!(etm4(1, 0x4100_fff0, 0x4776_4a13), Ok("ETMv4"));
        assert_eq!(etm3(0, 0x410c_f250), Ok("ETMv3"));
        assert_eq!(etm3(0, 0x411c_f312), Ok("PTM"));
    }

    #[test]
    fn data_trace_is_refused() {
        assert_eq!(etm4(0x3_0007, 0x4100_f403, 0), Err(Unsupported::DataTrace));
        assert_eq!(etm4(0x101, 0x4100_f403, 0), Err(Unsupported::ConditionalTrace));
        assert_eq!(etm3(0x8, 0x410c_f250), Err(Unsupported::DataTrace));
    }
}
