//! The register values and trace IDs that tell a decoder how the simulated units are set up.

use super::options::{Options, Sink};
use super::packets::TidField;
use crate::common::bits_if;

const ETMV4_MAGIC: u64 = 0x4040_4040_4040_4040;
const ETE_MAGIC: u64 = 0x5050_5050_5050_5050;
/// TRCIDR0, 1, 2 and 8, and TRCAUTHSTATUS.
const ETMV4_ID_REGISTERS: &[u64] = &[0x2800_0ea1, 0x4100_f403, 0x488, 0, 0xcc];
/// The same, and TRCDEVARCH.
const ETE_ID_REGISTERS: &[u64] = &[0x2800_0aa1, 0x4100_fff0, 0xd000_1088, 0, 0x88, 0x4770_5a13];

fn legacy_trace_id(cpu: usize) -> u8 {
    0x10 + 2 * cpu as u8
}

/// With HW_ID records, IDs are handed out for each sink and differ from those in the header.
pub fn trace_id(options: &Options, cpu: usize) -> u8 {
    match (options.hw_id, options.sink) {
        (false, _) => legacy_trace_id(cpu),
        (true, Sink::Shared) => 1 + cpu as u8,
        (true, _) => 1,
    }
}

/// The payload of an AUX_OUTPUT_HW_ID record, version 0.1.
pub fn hw_id(options: &Options, cpu: usize) -> u64 {
    let (minor_version, sink_id) = (1, 0x5eed_0000 + options.sink_of(cpu) as u64);
    minor_version << 56 | sink_id << 8 | u64::from(trace_id(options, cpu))
}

/// `perf_event_attr.config` of the `cs_etm` event.
pub fn event_config(options: &Options) -> u64 {
    bits_if(options.cycle_counts, 1 << 12)
        | bits_if(options.tid_field() == TidField::ContextId, 1 << 14)
        | bits_if(options.tid_field() == TidField::Vmid, 1 << 15)
        | bits_if(options.per_cpu, 1 << 28)
        | bits_if(options.return_stack, 1 << 29)
}

fn trcconfigr(options: &Options) -> u64 {
    let (cci, cid, vmid, ts, rs, vmidopt) = (1 << 4, 1 << 6, 1 << 7, 1 << 11, 1 << 12, 1 << 15);
    bits_if(options.cycle_counts, cci)
        | bits_if(options.tid_field() == TidField::ContextId, cid)
        | bits_if(options.tid_field() == TidField::Vmid, vmid | vmidopt)
        | bits_if(options.per_cpu, ts)
        | bits_if(options.return_stack, rs)
}

/// One CPU's block of AUXTRACE_INFO.
pub fn metadata(options: &Options, cpu: usize) -> Vec<u64> {
    let (magic, id_registers) =
        if options.is_ete() { (ETE_MAGIC, ETE_ID_REGISTERS) } else { (ETMV4_MAGIC, ETMV4_ID_REGISTERS) };
    let mut parameters = vec![trcconfigr(options), legacy_trace_id(cpu).into()];
    parameters.extend(id_registers);
    let timestamps_from_virtual_counter = 1;
    parameters.extend(options.hw_id.then_some(timestamps_from_virtual_counter));
    [vec![magic, cpu as u64, parameters.len() as u64], parameters].concat()
}
