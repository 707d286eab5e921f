//! The registers of a trace unit, as a user copies them from a debugger, from sysfs or from a snapshot.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use unspool_coresight::{Config, Etm3Registers, Etm4Registers, Profile};

use crate::recording::io::files;
use crate::recording::{Error, limits};

const OF_ETM4: [&str; 7] = ["TRCCONFIGR", "TRCIDR0", "TRCIDR1", "TRCIDR2", "TRCIDR8", "TRCDEVARCH", "TRCTRACEIDR"];
const OF_ETM3: [&str; 4] = ["ETMCR", "ETMIDR", "ETMCCER", "ETMTRACEIDR"];
/// What Linux calls some of them in sysfs.
const ALIASES: [(&str, &str); 2] = [("TRCCONFIG", "TRCCONFIGR"), ("TRCTRACEID", "TRCTRACEIDR")];

/// The registers that say how to read a trace, by their names in Arm's manuals.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnitRegisters(BTreeMap<&'static str, u32>);

fn known(word: &str) -> Option<&'static str> {
    let names = OF_ETM4.into_iter().chain(OF_ETM3).map(|name| (name, name));
    names.chain(ALIASES).find(|(spelling, _)| spelling.eq_ignore_ascii_case(word)).map(|(_, name)| name)
}

impl FromStr for UnitRegisters {
    type Err = String;

    /// A list such as `ETMCR=0xc40,ETMIDR=0x4104f230`.
    fn from_str(list: &str) -> Result<UnitRegisters, String> {
        let mut registers = UnitRegisters::default();
        for item in list.split(',').filter(|item| !item.trim().is_empty()) {
            let (name, value) = item.split_once('=').ok_or_else(|| format!("`{item}` is not NAME=VALUE"))?;
            let name = known(name.trim()).ok_or_else(|| {
                format!("{name} is none of the registers that are read: {}, {}", OF_ETM4.join(", "), OF_ETM3.join(", "))
            })?;
            registers.set(name, value.trim())?;
        }
        Ok(registers)
    }
}

impl UnitRegisters {
    /// Takes each line that names a register and then its value. Other lines are about other things.
    pub fn read(path: &Path) -> Result<UnitRegisters, Error> {
        const REMEDY: &str = "give one trace unit's registers, each on a line such as TRCIDR0=0x28000ea1";
        let mut bytes = Vec::new();
        files::protect(path);
        let read = File::open(path).and_then(|file| file.take(limits::INI_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(Error::io(path))? as u64 > limits::INI_BYTES {
            return Err(Error::refused(path, 0, format!("it has more than {} bytes", limits::INI_BYTES), REMEDY));
        }
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let registers =
            UnitRegisters::parse(&text).map_err(|(at, problem)| Error::refused(path, at, problem, REMEDY))?;
        if registers.0.is_empty() {
            Err(Error::refused(path, 0, "it names no register", REMEDY))
        } else {
            Ok(registers)
        }
    }

    /// Fails with the offset of a line, and what is wrong with it.
    fn parse(text: &str) -> Result<UnitRegisters, (u64, String)> {
        let mut registers = UnitRegisters::default();
        for line in text.split(['\n', '\r']).filter(|line| !line.trim_start().starts_with(['#', ';'])) {
            // Brackets hold notes, such as a register's number.
            let outside = line.split(['(', ')']).step_by(2);
            let mut words =
                outside.flat_map(|part| part.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
            let Some(name) = words.find_map(known) else { continue };
            let offset = (line.as_ptr().addr() - text.as_ptr().addr()) as u64;
            registers.set(name, words.find(|word| !word.is_empty()).unwrap_or("")).map_err(|why| (offset, why))?;
        }
        Ok(registers)
    }

    /// Debuggers show hexadecimal without a prefix too, so longer numbers without one could be in either base.
    fn set(&mut self, name: &'static str, text: &str) -> Result<(), String> {
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).or(Some(text).filter(|text| text.len() == 1));
        let value = digits.and_then(|digits| u32::from_str_radix(&digits.replace('_', ""), 16).ok());
        let value = value.ok_or_else(|| format!("{name} is `{text}`, and not 32 bits in hexadecimal after 0x"))?;
        match self.0.insert(name, value) {
            Some(other) if other != value => Err(format!("{name} is both {other:#x} and {value:#x}")),
            _ => Ok(()),
        }
    }

    /// The values of `other` replace ours.
    pub fn amended(mut self, other: &UnitRegisters) -> UnitRegisters {
        self.0.extend(&other.0);
        self
    }

    pub(super) fn trace_id(&self) -> Option<u8> {
        self.0.get("TRCTRACEIDR").or(self.0.get("ETMTRACEIDR")).map(|&id| id as u8 & 0x7f)
    }

    /// The names say which protocols are meant, and the values which of them.
    pub(super) fn config(&self, profile: Profile) -> Result<Config, String> {
        let has_any = |names: &[&str]| names.iter().any(|name| self.0.contains_key(name));
        let value = |name| self.0.get(name).copied().unwrap_or(0);
        let need = |names: &[&str]| {
            let lacking: Vec<_> = names.iter().copied().filter(|name| !self.0.contains_key(name)).collect();
            if lacking.is_empty() {
                Ok(())
            } else {
                Err(format!("its trace unit's {} must be given", lacking.join(", ")))
            }
        };
        let config = match (has_any(&OF_ETM4), has_any(&OF_ETM3)) {
            (true, false) => {
                need(&OF_ETM4[..4])?;
                let mut registers = Etm4Registers::default();
                [
                    registers.configr,
                    registers.idr0,
                    registers.idr1,
                    registers.idr2,
                    registers.idr8,
                    registers.devarch,
                    _,
                ] = OF_ETM4.map(value);
                Config::etm4(registers, profile)
            }
            (false, true) => {
                need(&OF_ETM3[..3])?;
                let mut registers = Etm3Registers::default();
                [registers.cr, registers.idr, registers.ccer, _] = OF_ETM3.map(value);
                Config::etm3(registers, profile)
            }
            _ => {
                let (new, old) = (OF_ETM4[..4].join(", "), OF_ETM3[..3].join(", "));
                return Err(format!("it needs either {new} of an ETMv4 or ETE, or {old} of an ETMv3 or PTM"));
            }
        };
        config.map_err(|why| why.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_may_come_from_a_snapshot_sysfs_or_a_debugger() {
        let expected: UnitRegisters = "TRCIDR0=0x28000ea1, trcconfigr=1,TRCTRACEIDR=0X10".parse().unwrap();
        for text in [
            "[regs]\r\nTRCIDR0(id:0x78)=0x28000EA1 ; why\r\n; TRCIDR0=0\r\nTRCIDR3=7\r\nTRCCONFIGR = 1\rTRCTRACEIDR=0x10",
            "etm0/trcidr/trcidr0:0x28000ea1\netm0/mgmt/trcconfig:0x1\netm0/mgmt/trctraceid:0x10\n",
            "Name\tValue\n\nTRCIDR0\t0x2800_0EA1\nTRCCONFIGR (/32): 0x00000001\n\"TRCTRACEIDR\",\"0x10\"\n",
        ] {
            assert_eq!(UnitRegisters::parse(text), Ok(expected.clone()), "{text}");
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        let problem = |text| UnitRegisters::parse(text).unwrap_err();
        assert_eq!(problem("\nTRCIDR2 488"), (1, "TRCIDR2 is `488`, and not 32 bits in hexadecimal after 0x".into()));
        assert_eq!(problem("ETMCR=0x10\nETMCR=0x12"), (11, "ETMCR is both 0x10 and 0x12".into()));
    }
}
