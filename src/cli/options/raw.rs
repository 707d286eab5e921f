//! The options that describe a trace which has no sideband to do so, and the checks that they apply to the input.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use unspool_coresight::Profile;
use unspool_flow::Address;

use crate::recording::{
    AddressFilter, BufferFormat, CpuModel, FilterAction, GivenImage, RawEtm, RawPt, Recording, UnitRegisters,
    profile_of_core,
};

/// What a command is to read.
#[derive(Clone, Copy)]
pub enum NamedInput<'a> {
    /// Something that says by itself what it is.
    Recording(&'a Path),
    RawPt(&'a Path),
    RawEtm(&'a Path),
}

impl<'a> NamedInput<'a> {
    pub fn path(self) -> &'a Path {
        let (NamedInput::Recording(path) | NamedInput::RawPt(path) | NamedInput::RawEtm(path)) = self;
        path
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Raw traces and snapshots")]
pub struct RawOptions {
    /// Read this file of bare Intel PT packets in place of a recording
    #[arg(long, value_name = "FILE", conflicts_with = "raw_etm")]
    raw_pt: Vec<PathBuf>,
    /// Read this CoreSight buffer or capture of a trace port in place of a recording
    #[arg(long, value_name = "FILE")]
    raw_etm: Vec<PathBuf>,
    /// Code: an ELF file where it was linked or with its first loadable segment at ADDRESS, or a dump of memory from
    /// ADDRESS on; may be repeated
    #[arg(long, value_name = "FILE[@ADDRESS]", value_parser = image)]
    pub image: Vec<GivenImage>,
    /// Only the CoreSight sources with these trace IDs, such as 0x10,18
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = trace_id)]
    trace_id: Vec<u8>,
    /// The frequency of an Arm trace's timestamps, such as 25MHz
    #[arg(long, value_name = "HERTZ", value_parser = hertz)]
    clock_rate: Option<u64>,
    /// The Arm trace unit's registers: TRCCONFIGR, TRCIDR0, TRCIDR1 and TRCIDR2, or ETMCR, ETMIDR and ETMCCER
    #[arg(long, value_name = "NAME=VALUE,...")]
    registers: Vec<UnitRegisters>,
    /// A file with those registers, one on each line
    #[arg(long, value_name = "FILE")]
    register_file: Option<PathBuf>,
    /// The Arm core, such as Cortex-M33 [default: the kind that the ELF images were built for, or else no Cortex-M]
    #[arg(long, value_name = "NAME", value_parser = core)]
    core: Option<Profile>,
    /// How the file of --raw-etm holds its trace [default: as its packets show]
    #[arg(long, value_name = "FORMAT", ignore_case = true, value_parser = buffer_format())]
    buffer_format: Option<BufferFormat>,
    /// The Intel CPU that made the trace, which decides its errata
    #[arg(long, value_name = "FAMILY/MODEL[/STEPPING]")]
    cpu_model: Option<CpuModel>,
    /// A range that tracing was limited to, both ends included; may be repeated
    #[arg(long, value_name = "START-END", value_parser = filter)]
    addr_filter: Vec<AddressFilter>,
    /// MTCFreq: an MTC packet comes every 2^N crystal ticks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..16))]
    mtc_freq: Option<u8>,
    /// The TSC's frequency in units of 100 MHz
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    nom_freq: Option<u8>,
    /// TSC ticks for each crystal tick: EBX/EAX of CPUID leaf 0x15
    #[arg(long, value_name = "EBX/EAX", value_parser = ratio)]
    tsc_ctc_ratio: Option<(u32, u32)>,
}

/// Addresses are hexadecimal, with or without `0x`.
pub fn address(text: &str) -> Result<Address, String> {
    let digits = text.trim().to_ascii_lowercase();
    let number = u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(&digits), 16);
    number.map(Address).map_err(|_| format!("`{text}` is no hexadecimal address"))
}

/// A file's name may hold `@` too.
pub fn image(text: &str) -> Result<GivenImage, String> {
    Ok(match text.rsplit_once('@').filter(|_| !Path::new(text).exists()) {
        Some((path, start)) => GivenImage { path: path.into(), address: Some(address(start)?) },
        None => GivenImage { path: text.into(), address: None },
    })
}

fn trace_id(text: &str) -> Result<u8, std::num::ParseIntError> {
    let text = text.trim().to_lowercase();
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u8::from_str_radix(digits, 16))
}

fn hertz(text: &str) -> Result<u64, &'static str> {
    let lower = text.trim().to_lowercase();
    let lower = lower.strip_suffix("hz").unwrap_or(&lower);
    let scaled =
        [('k', 1e3), ('m', 1e6), ('g', 1e9)].iter().find_map(|&(unit, it)| Some((lower.strip_suffix(unit)?, it)));
    let (number, scale) = scaled.unwrap_or((lower, 1.0));
    let rate = number.trim().parse::<f64>().ok().map(|number| (number * scale).round());
    // A bare 25 is more likely megahertz than what it says.
    let rate = rate.filter(|rate| (1e3..=1e11).contains(rate));
    rate.map(|rate| rate as u64).ok_or("give a frequency from 1kHz to 100GHz, such as 19.2MHz")
}

fn core(text: &str) -> Result<Profile, &'static str> {
    profile_of_core(text).ok_or("name a core or an architecture, such as Cortex-M4, Cortex-R5 or Armv8-M")
}

fn buffer_format() -> impl TypedValueParser<Value = BufferFormat> {
    PossibleValuesParser::new(["raw", "frames", "dstream"]).map(|name| match name.to_lowercase().as_str() {
        "raw" => BufferFormat::Raw,
        "frames" => BufferFormat::Frames,
        _ => BufferFormat::Dstream,
    })
}

fn filter(text: &str) -> Result<AddressFilter, String> {
    let (start, end) = text.split_once('-').ok_or("give it as START-END")?;
    let (start, end) = (address(start)?, address(end)?);
    let size = end.0.checked_sub(start.0).ok_or("it ends before it starts")?.saturating_add(1);
    Ok(AddressFilter { action: FilterAction::Filter, offset: start.0, size, file: None })
}

fn ratio(text: &str) -> Result<(u32, u32), &'static str> {
    let number = |text: &str| text.trim().parse().ok().filter(|number| *number != 0);
    text.split_once('/')
        .and_then(|(ebx, eax)| number(ebx).zip(number(eax)))
        .ok_or("give two positive numbers, as in 308/2")
}

/// Refuses the first of these options that was given.
pub fn refuse_any(options: &[(&str, bool)], scope: &str) -> Result<()> {
    let given = options.iter().find(|(_, is_given)| *is_given);
    given.map_or(Ok(()), |(name, _)| anyhow::bail!("{name} applies only to {scope}; leave it out"))
}

impl RawOptions {
    /// The raw traces, in order.
    pub fn inputs(&self) -> Vec<NamedInput<'_>> {
        let of_pt = self.raw_pt.iter().map(|path| NamedInput::RawPt(path));
        of_pt.chain(self.raw_etm.iter().map(|path| NamedInput::RawEtm(path))).collect()
    }

    /// An option that was given, and that says something of the input which its files do not.
    pub fn first_description(&self) -> Option<&'static str> {
        let options = [
            ("--raw-pt", !self.raw_pt.is_empty()),
            ("--raw-etm", !self.raw_etm.is_empty()),
            ("--image", !self.image.is_empty()),
            ("--clock-rate", self.clock_rate.is_some()),
            ("--trace-id", !self.trace_id.is_empty()),
        ];
        options.into_iter().find_map(|(name, is_given)| is_given.then_some(name))
    }

    /// `folders` are those that the user named for code.
    pub fn open(&self, input: NamedInput<'_>, folders: &[PathBuf]) -> Result<Recording> {
        self.refuse_needless()?;
        let mut recording = match input {
            NamedInput::RawPt(file) => Recording::raw_pt(self.pt(file))?,
            NamedInput::RawEtm(file) => Recording::raw_etm(&self.etm(file)?)?,
            NamedInput::Recording(path) => {
                let mut recording = Recording::open(path, folders)?;
                ensure!(
                    self.image.is_empty() || !recording.recorder.records_maps(),
                    "--image does not apply to {}, whose records say where code lies; use --symfs or --search-dir",
                    path.display()
                );
                recording.add_images(&self.image)?;
                recording
            }
        };
        if !self.trace_id.is_empty() {
            recording.keep_sources(&self.trace_id)?;
        }
        if let Some(hertz) = self.clock_rate {
            recording.set_clock_rate(hertz)?;
        }
        Ok(recording)
    }

    fn refuse_needless(&self) -> Result<()> {
        let of_pt = [
            ("--cpu-model", self.cpu_model.is_some()),
            ("--addr-filter", !self.addr_filter.is_empty()),
            ("--mtc-freq", self.mtc_freq.is_some()),
            ("--nom-freq", self.nom_freq.is_some()),
            ("--tsc-ctc-ratio", self.tsc_ctc_ratio.is_some()),
        ];
        let of_etm = [
            ("--registers", !self.registers.is_empty()),
            ("--register-file", self.register_file.is_some()),
            ("--core", self.core.is_some()),
            ("--buffer-format", self.buffer_format.is_some()),
        ];
        refuse_any(if self.raw_pt.is_empty() { &of_pt } else { &[] }, "--raw-pt")?;
        refuse_any(if self.raw_etm.is_empty() { &of_etm } else { &[] }, "--raw-etm")
    }

    fn pt(&self, file: &Path) -> RawPt {
        RawPt {
            file: file.to_owned(),
            images: self.image.clone(),
            cpu: self.cpu_model,
            filters: self.addr_filter.clone(),
            mtc_period: self.mtc_freq.unwrap_or(0),
            tsc_ctc_ratio: self.tsc_ctc_ratio,
            nominal_ratio: self.nom_freq,
        }
    }

    fn etm(&self, file: &Path) -> Result<RawEtm> {
        let of_file = self.register_file.as_deref().map(UnitRegisters::read).transpose()?;
        Ok(RawEtm {
            file: file.to_owned(),
            images: self.image.clone(),
            registers: self.registers.iter().fold(of_file.unwrap_or_default(), UnitRegisters::amended),
            profile: self.core,
            format: self.buffer_format,
            trace_ids: self.trace_id.clone(),
        })
    }
}

#[test]
fn a_clock_rate_may_have_a_unit() {
    let rates = ["19.2MHz", "25 mhz", "32768", "1G", "25", "fast", "nan"].map(|text| hertz(text).ok());
    assert_eq!(rates, [Some(19_200_000), Some(25_000_000), Some(32_768), Some(1_000_000_000), None, None, None]);
}
