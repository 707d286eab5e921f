//! A small CoreSight snapshot.

/// Two cores that share a formatted buffer. The first has other code at 0x1000 in the Secure state.
/// Gives the name and the bytes of each file. The text of each ini file goes through `edit`.
pub fn files(edit: impl Fn(&str) -> String) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    let mut write = |name: &str, bytes: &[u8]| files.push((name.to_owned(), bytes.to_vec()));
    let mut ini = |name: &str, text: &str| write(name, edit(&text.replace(' ', "\n")).as_bytes());
    ini("snapshot.ini", "[device_list] a=cpu0.ini b=cpu1.ini c=etm0.ini d=etm1.ini [trace] metadata=trace.ini");
    ini(
        "trace.ini",
        "[trace_buffers] buffers=b [b] name=ETB file=trace.bin format=coresight \
         [source_buffers] etm0=ETB etm1=ETB [core_trace_sources] cpu0=etm0 cpu1=etm1",
    );
    let dump =
        |offset: u32, space: &str| format!("[dump{offset}] file=code.bin address=0x1000 offset={offset} space={space}");
    ini("cpu0.ini", &format!("[device] name=cpu0 class=core type=Cortex-A53 {} {}", dump(0, "N"), dump(8, "S")));
    ini("cpu1.ini", &format!("[device] name=cpu1 class=core type=Cortex-A53 {}", dump(4, "EL1N")));
    for unit in 0..2 {
        let registers = format!("TRCCONFIGR=0x1 TRCTRACEIDR(0x10)=0x1{unit} TRCIDR0=0x28000ea1 TRCIDR2=0x488");
        ini(
            &format!("etm{unit}.ini"),
            &format!("[device] name=etm{unit} class=trace_source type=ETM4 [regs] {registers}"),
        );
    }
    // nop; nop; b .
    write("code.bin", &[0xd503_201f_u32, 0xd503_201f, 0x1400_0000].map(u32::to_le_bytes).concat());
    let sync = [&[0; 11][..], &[0x80, 0x01, 0x00]].concat();
    // Trace On, address 0x1000 at EL1, an E.
    let run = |security: u8| [0x04, 0x82, 0x00, 0x08, 0x00, 0x00, 0x11 | security << 5, 0xf7];
    write(
        "trace.bin",
        &[frames(0x10, &[&sync[..], &run(1), &run(0)].concat()), frames(0x11, &[&sync[..], &run(1)].concat())].concat(),
    );
    files
}

/// Each frame names the source and has 14 bytes of it. The last is padded with Context packets that change nothing.
pub fn frames(id: u8, trace: &[u8]) -> Vec<u8> {
    let frame = |data: &[u8]| {
        let mut frame = [[id << 1 | 1].as_slice(), data, &[0x80; 14][data.len()..], &[0]].concat();
        for index in 1..8 {
            frame[15] |= (frame[2 * index] & 1) << index;
            frame[2 * index] &= !1;
        }
        frame
    };
    trace.chunks(14).flat_map(frame).collect()
}
