//! What the writer makes is read back.

use unspool_flow::Address;

use super::*;

#[test]
fn both_forms_keep_the_sideband_and_add_samples() {
    let source = open(&busy().file()).unwrap();
    let attr = Attr {
        config: 1,
        sample_type: (sample_type::WEIGHT_STRUCT - 1) & !sample_type::AUX,
        ..source.events[1].attr.clone()
    };
    let events =
        [&source.events[..], &[Event { name: "instructions:u".to_owned(), attr: attr.clone(), ids: vec![77] }]]
            .concat();
    let description = FileDescription { header: &source.header, events: &events, build_ids: &source.header.build_ids };
    let origin = Origin { event: Some(3), pid: 7, tid: 8, cpu: Some(1), time: Nanos(5000), id: 77, ..Origin::UNKNOWN };
    let branches: Vec<_> =
        (0..5000).map(|from| BranchEntry { from: Address(from), ..BranchEntry::default() }).collect();
    let (ip, addr) = (Address(1), Address(2));
    let mut records = raw_records(&source).concat();
    NewSample { origin, misc: 2, ip, addr, period: 3, callchain: &[4], raw: b"56789", branches: &branches }
        .encode(&mut records, &attr);

    let (file, mut pipe) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    for writer in [Writer::file(file.as_file(), &description), Writer::pipe(&mut pipe, &description)] {
        let mut writer = writer.unwrap();
        writer.append(&records).unwrap();
        writer.finish().unwrap();
    }
    for copy in [Recording::open(file.path(), &[]).unwrap(), open(&pipe).unwrap()] {
        assert!(copy.damage.is_empty() && copy.trace.is_none() && !copy.header.has_auxtrace());
        assert_eq!((&copy.header.build_ids, &copy.header.cpuid), (&source.header.build_ids, &source.header.cpuid));
        assert_eq!((copy.events[3].name.as_str(), copy.events[3].attr.config), ("instructions:u", 1));
        assert_eq!(raw_records(&copy).concat(), records);
        assert_eq!(copy.sideband.iter().filter_map(|record| copy.switched_to(&record)).count(), 8);
        let last = copy.sideband.iter().last().unwrap();
        let Body::Sample(sample) = last.body else { panic!("not a sample") };
        assert_eq!(
            (last.origin, sample.ip, sample.addr, sample.period, sample.callchain.get(0)),
            (origin, ip, addr, 3, Some(4))
        );
        assert!(sample.raw.starts_with(b"56789"));
        let kept: Vec<_> = sample.branch_stack.iter().collect();
        assert!(kept.len() > 2700 && branches.starts_with(&kept));
    }
}
