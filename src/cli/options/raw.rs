//! The options that describe a raw Intel PT trace, which has no sideband to do so.

use std::path::PathBuf;

use clap::Args;
use unspool_flow::Address;

use crate::recording::{AddressFilter, CpuModel, FilterAction, RawPt};

#[derive(Args, Clone)]
#[command(next_help_heading = "Raw traces")]
pub struct RawOptions {
    /// Read this file of bare Intel PT packets in place of a recording
    #[arg(long, value_name = "FILE", conflicts_with = "input")]
    raw_pt: Option<PathBuf>,
    /// Code at an address: that of an ELF file's first loadable segment, or of any other file's first byte
    #[arg(long, value_name = "FILE@ADDRESS", value_parser = image, requires = "raw_pt")]
    image: Vec<(PathBuf, Address)>,
    /// The CPU that made the trace, which decides its errata
    #[arg(long, value_name = "FAMILY/MODEL[/STEPPING]", requires = "raw_pt")]
    cpu_model: Option<CpuModel>,
    /// A range that tracing was limited to, both ends included; may be repeated
    #[arg(long, value_name = "START-END", value_parser = filter, requires = "raw_pt")]
    addr_filter: Vec<AddressFilter>,
    /// MTCFreq: an MTC packet comes every 2^N crystal ticks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..16), requires = "raw_pt")]
    mtc_freq: Option<u8>,
    /// The TSC's frequency in units of 100 MHz
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..), requires = "raw_pt")]
    nom_freq: Option<u8>,
    /// TSC ticks for each crystal tick: EBX/EAX of CPUID leaf 0x15
    #[arg(long, value_name = "EBX/EAX", value_parser = ratio, requires = "raw_pt")]
    tsc_ctc_ratio: Option<(u32, u32)>,
}

/// Addresses are hexadecimal, with or without `0x`.
pub fn address(text: &str) -> Result<Address, String> {
    let digits = text.trim().to_ascii_lowercase();
    let number = u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(&digits), 16);
    number.map(Address).map_err(|_| format!("`{text}` is no hexadecimal address"))
}

fn image(text: &str) -> Result<(PathBuf, Address), String> {
    let (path, start) = text.rsplit_once('@').ok_or("give it as FILE@ADDRESS")?;
    Ok((path.into(), address(start)?))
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

impl RawOptions {
    pub fn recording(&self) -> Option<RawPt> {
        Some(RawPt {
            file: self.raw_pt.clone()?,
            images: self.image.clone(),
            cpu: self.cpu_model,
            filters: self.addr_filter.clone(),
            mtc_period: self.mtc_freq.unwrap_or(0),
            tsc_ctc_ratio: self.tsc_ctc_ratio,
            nominal_ratio: self.nom_freq,
        })
    }
}
