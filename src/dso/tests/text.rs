//! kallsyms, lists of modules and perf maps, as the kernel writes them and as people save them.

use tempfile::tempdir;
use unspool_flow::{Address, Offset};
use unspool_testkit::elf_file::write;

use crate::dso::jit::perf_map;
use crate::dso::kernel::kallsyms::{Kallsyms, loaded_modules};
use crate::dso::symbols::Symbols;
use crate::dso::text::TextFile;

pub const KALLSYMS: &str = "\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _text
ffffffff81000000 T startup_64
ffffffff81000040 t $x
ffffffff81000080 r some_constant
ffffffff81000100 t _text_poke
ffffffffc0002000 t later\t[kvm_intel]
ffffffffc0000000 t mount\t[ext4]
";

fn kallsyms(text: &str) -> Kallsyms {
    Kallsyms::new("kallsyms".into(), TextFile(text.as_bytes().to_vec().into()))
}

fn listing(list: &Kallsyms, module: Option<&str>) -> String {
    format!("{:?}", list.symbols(module, |address| Some(Offset(address.0 & 0xffff))))
}

#[test]
fn kallsyms_is_read_however_it_was_saved() {
    let saved = format!("\u{feff}{}", KALLSYMS.replace('\n', " \r\n\r\n").replace('\t', "  ").replace("ffff", "FFFF"));
    for list in [kallsyms(KALLSYMS), kallsyms(&saved), kallsyms(&KALLSYMS.trim_end().replace('\n', "\r"))] {
        assert_eq!(listing(&list, Some("")), "[0x0..0x100 startup_64, 0x100..0x2000 _text_poke]");
        assert_eq!(listing(&list, Some("[ext4]")), "[0x0..0x1000 mount]");
        assert_eq!(list.address_of("_text_poke"), Some(Address(0xffff_ffff_8100_0100)));
        assert_eq!((list.address_of("text"), list.warning()), (None, None));
    }
}

#[test]
fn a_bad_kallsyms_is_explained() {
    let cases = [
        (
            "1000 T good\nnonsense\n2000 T\n",
            "kallsyms: line 2 is not UTF-8 text of the form ADDRESS TYPE NAME [MODULE]; lines skipped: 2",
        ),
        ("0000000000000000 T _text\n", "kallsyms: it gives no addresses"),
    ];
    for (text, message) in cases {
        let list = kallsyms(text);
        listing(&list, None);
        assert!(list.warning().unwrap().starts_with(message), "{:?}", list.warning());
    }
}

#[test]
fn a_perf_map_has_names_with_spaces_and_the_later_line_wins() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("perf-7.map");
    write(&path, "1000 20 old\r\n0x00002000 0x10 LazyCompile:~f a.js:1\r\n\r\n1000 10 new\r\n3000 10\r\n");
    let (symbols, warning) = perf_map::read(&Default::default(), &path);
    let symbols = Symbols::new(symbols);
    let names = [0x1000, 0x1010, 0x200f].map(|offset| symbols.find(Offset(offset)).unwrap().name());
    assert_eq!(names, ["new", "old", "LazyCompile:~f a.js:1"]);
    assert!(warning.unwrap().contains("line 5 is not"));
}

#[test]
fn modules_have_a_decimal_size_and_perhaps_taints() {
    let folder = tempdir().unwrap();
    write(folder.path().join("modules"), "kvm 4096 1 kvm_intel, Live 0xffffffffc0000000 (OE)\r\n");
    let addresses = Address(0xffff_ffff_c000_0000)..Address(0xffff_ffff_c000_1000);
    assert_eq!(
        loaded_modules(&Default::default(), &folder.path().join("modules")),
        (vec![("[kvm]".to_owned(), addresses)], None)
    );
}
