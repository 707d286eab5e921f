//! The structs that describe a trace unit.

use unspool_memory::coresight::{self, Etm3Registers, Etm4Registers, Profile};
use unspool_memory::{TraceUnit, pt};

use crate::status::Failure;

/// `struct unspool_intel_pt`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct IntelPtSettings {
    tsc_ticks: u32,
    crystal_ticks: u32,
    family: u16,
    model: u8,
    mtc_period: u8,
    cyc: u8,
    cyc_threshold: u8,
    nominal_ratio: u8,
}

impl IntelPtSettings {
    pub(crate) fn unit(&self) -> TraceUnit {
        let mut config = pt::Config::default();
        config.errata = pt::Errata::of(self.family, self.model);
        config.tsc_per_crystal = (self.tsc_ticks, self.crystal_ticks);
        config.mtc_period = self.mtc_period;
        config.cycle_accurate = self.cyc != 0;
        config.cycle_threshold = self.cyc != 0 && self.cyc_threshold != 0;
        config.nominal_ratio = self.nominal_ratio;
        config.into()
    }
}

/// `struct unspool_coresight`.
#[repr(C)]
pub(crate) struct CoreSightSettings {
    protocol: u32,
    profile: u32,
    /// TRCCONFIGR, TRCIDR0, TRCIDR1, TRCIDR2, TRCIDR8 and TRCDEVARCH.
    etm4: [u32; 6],
    /// ETMCR, ETMIDR and ETMCCER.
    etm3: [u32; 3],
}

impl CoreSightSettings {
    pub(crate) fn unit(&self) -> Result<TraceUnit, Failure> {
        let profiles = [Profile::Application, Profile::MicrocontrollerV7, Profile::MicrocontrollerV8];
        let profile = profiles.get(self.profile as usize).copied();
        let profile = profile.ok_or_else(|| Failure::argument("`profile` is no enum unspool_arm_profile"))?;
        let config = match self.protocol {
            0 => {
                let mut it = Etm4Registers::default();
                [it.configr, it.idr0, it.idr1, it.idr2, it.idr8, it.devarch] = self.etm4;
                coresight::Config::etm4(it, profile)
            }
            1 => {
                let mut it = Etm3Registers::default();
                [it.cr, it.idr, it.ccer] = self.etm3;
                coresight::Config::etm3(it, profile)
            }
            _ => return Err(Failure::argument("`protocol` is no enum unspool_arm_protocol")),
        };
        config.map(TraceUnit::from).map_err(Failure::argument)
    }
}
