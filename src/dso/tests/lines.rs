//! Source lines of a program that the C compiler builds, in each form that debug data takes.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use object::{Object, ObjectSection};
use tempfile::{TempDir, tempdir};
use unspool_flow::{Address, Offset};
use unspool_testkit::elf_file::{ElfFile, X86_64, write};

use super::{recorded, symfs};
use crate::dso::dwarf::budget::DebugBudget;
use crate::dso::{Dso, DsoOrigin, Finder, FunctionNames, Kernel, KernelFacts, Line, Search, Sources};

/// `marker` is the one instruction of line 2, inlined at line 7.
const SOURCE: &str = r#"static inline __attribute__((always_inline)) void inner(void) {
    __asm__ volatile(".globl marker\nmarker: nop");
}

int outer(int count)
{
    inner();
    for (int i = 0; i < count; i++) count -= i & 1 ? 2 : i;
    return count;
}
"#;

fn run(folder: &Path, command: &str) {
    let output = Command::new("sh").args(["-c", command]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
}

fn build(flags: &str, then: &str) -> (TempDir, Dso) {
    let root = tempdir().unwrap();
    write(root.path().join("app.c"), SOURCE);
    run(root.path(), &format!("cc {flags} -fPIC -c app.c && cc {flags} -shared -nostdlib app.o -o app && {then}"));
    let dso = recorded(symfs(root.path()), "/app", None);
    (root, dso)
}

fn marker(dso: &Dso) -> Offset {
    dso.symbols().iter().find(|symbol| symbol.name() == "marker").unwrap().start
}

#[test]
fn every_form_of_debug_data_gives_the_same_frames() {
    let separate = "objcopy --only-keep-debug app app.dbg && objcopy --strip-all --add-gnu-debuglink=app.dbg app";
    let forms = [
        ("-gdwarf-2", "true"),
        ("-gdwarf-3", "true"),
        ("-gdwarf-4", "true"),
        ("-gdwarf-5", "true"),
        ("-g", "objcopy --compress-debug-sections=zlib-gabi app"),
        ("-g", "objcopy --compress-debug-sections=zlib-gnu app"),
        ("-g -Wl,--build-id", separate),
        ("-g -Wl,--build-id=none", separate),
        ("-gdwarf-4 -gsplit-dwarf", "true"),
        ("-gdwarf-5 -gsplit-dwarf", "true"),
    ];
    for (flags, then) in forms {
        let (_root, dso) = build(flags, then);
        let frames = dso.frames(marker(&dso)).into_iter();
        let frames: Vec<_> = frames.map(|at| (at.function.unwrap(), at.line.unwrap().line, at.declared_at)).collect();
        assert_eq!(frames, [("inner".to_owned(), 2, Some(1)), ("outer".to_owned(), 7, Some(5))], "{flags}; {then}");
        assert_eq!(dso.source_line_text(marker(&dso), false), "app.c:2");
        assert!(dso.line_rows().any(|(_, line)| line.line == 8 && line.discriminator > 0), "{flags}");
        assert_eq!(
            (dso.frames(marker(&dso)).last().and_then(|frame| frame.declared_at), dso.warnings()),
            (Some(5), vec![])
        );
    }
}

/// The texts are those of perf 7.3 with GNU addr2line 2.40.
#[test]
fn srcline_has_the_quirks_of_binutils() {
    let bare = "echo 'static void hid(void) {} void open(void) { hid(); }' >bare.c";
    let (_root, dso) = build(
        r#"-gdwarf-5 -fdebug-prefix-map="$PWD"=."#,
        &format!("{bare} && cc -fPIC -shared -nostdlib app.o bare.c -o app"),
    );
    let text =
        |name| dso.source_line_text(dso.symbols().iter().find(|symbol| symbol.name() == name).unwrap().start, true);
    assert_eq!(["marker", "hid", "open"].map(text), ["././app.c:2", "bare.c:0", "??:0"]);
}

#[test]
fn a_debug_file_from_another_build_is_not_used() {
    let then = "objcopy --only-keep-debug app app.dbg && objcopy -g --add-gnu-debuglink=app.dbg app && echo >>app.dbg";
    let (_root, dso) = build("-g -Wl,--build-id=none", then);
    let address = dso.link_address(marker(&dso)).unwrap();
    assert_eq!(dso.source_line_text(marker(&dso), false), format!("app[{address:x}]"));
}

#[test]
fn a_missing_split_unit_costs_the_functions_and_one_warning() {
    let (_root, dso) = build("-g -gsplit-dwarf", "rm app.dwo");
    assert_eq!(dso.line(marker(&dso)).unwrap().line, 2);
    assert!(
        matches!(&dso.warnings()[..], [warning] if warning.ends_with("app.dwo is missing, damaged or from another build"))
    );
}

#[test]
fn damaged_debug_data_costs_the_lines_and_one_warning() {
    let root = tempdir().unwrap();
    let file = ElfFile::new(X86_64).code(".text", 0x1000, &[0xc3]).data(".debug_line", &[0xff; 9]);
    file.data(".debug_info", &[0xfe; 9]).write(root.path().join("app"));
    let dso = recorded(symfs(root.path()), "/app", None);
    assert_eq!((dso.line(Offset(0x1000)), dso.line_rows().count(), dso.warnings().len()), (None, 0, 1));
    assert!(dso.code().is_ok());
}

/// Overwrites 24 bytes of a section of `app`, from `skip` on or, if that is negative, its last ones.
fn damage(root: &Path, section: &str, skip: i64, byte: u8) {
    let mut bytes = fs::read(root.join("app")).unwrap();
    let (start, size) = object::File::parse(&*bytes).unwrap().section_by_name(section).unwrap().file_range().unwrap();
    let from = start + if skip < 0 { size - 24 } else { skip as u64 };
    bytes[from as usize..(from + 24).min(start + size) as usize].fill(byte);
    fs::write(root.join("app"), bytes).unwrap();
}

#[test]
fn each_damaged_section_is_named() {
    let (root, _) = build("-gdwarf-5 -O1 -ffunction-sections", "cp app whole");
    let cases = [
        (".debug_line", 4, 0xff),
        (".debug_line", -1, 0x20),
        (".debug_info", 4, 0xff),
        (".debug_info", 12, 0),
        (".debug_abbrev", 0, 0xff),
        (".debug_abbrev", 0, 0),
        (".debug_aranges", 0, 0xff),
        (".debug_rnglists", 12, 0xff),
        (".debug_str", 0, 0xff),
        (".debug_line_str", 0, 0xff),
        (".symtab", 24, 0xff),
    ];
    for (section, skip, byte) in cases {
        let offset = marker(&recorded(symfs(root.path()), "/whole", None));
        fs::copy(root.path().join("whole"), root.path().join("app")).unwrap();
        damage(root.path(), section, skip, byte);
        let dso = recorded(symfs(root.path()), "/app", None);
        let _ = (dso.symbol(offset), dso.line(offset), dso.frames(offset));
        let warnings = dso.warnings().join("\n");
        assert!(warnings.contains("/app") && warnings.contains(section), "{section} {skip}: {warnings}");
    }
}

#[test]
fn a_cut_or_foreign_debug_file_is_named() {
    let separate = "objcopy --only-keep-debug app app.dbg && objcopy --strip-all --add-gnu-debuglink=app.dbg app";
    for (flags, harm, fault) in [
        ("-g -Wl,--build-id", "truncate -s -100 app.dbg", "app.dbg is cut short"),
        ("-g -Wl,--build-id=none", "echo >>app.dbg", "app.dbg is damaged or the debug file of another build"),
    ] {
        let (_root, dso) = build(flags, &format!("{separate} && {harm}"));
        assert_eq!(dso.line(marker(&dso)), None);
        assert!(matches!(&dso.warnings()[..], [warning] if warning.contains(fault)), "{:?}", dso.warnings());
    }
}

#[test]
fn sources_are_remapped_and_missing_ones_remembered() {
    let (root, _) = build("-g", "true");
    let checkout = tempdir().unwrap();
    write(checkout.path().join("my checkout/a.c"), "\u{feff}one\r\n\r\nthree");
    write(root.path().join("src/b.c"), "in symfs\n");
    let source_maps = vec![format!("/build={}/my checkout", checkout.path().display()).parse().unwrap()];
    let (dso, sources) = (recorded(Search { source_maps, ..symfs(root.path()) }, "/app", None), Sources::default());
    let text =
        |file: &str, line| sources.line(&dso, &Line { file: file.into(), line, ..dso.line(marker(&dso)).unwrap() });
    let lines = [0, 1, 2, 3, 4].map(|number| text("/build/a.c", number));
    assert_eq!(lines.each_ref().map(Option::as_deref), [None, Some("one"), Some(""), Some("three"), None]);
    assert_eq!(text("/src/b.c", 1).unwrap(), "in symfs");
    fs::remove_file(root.path().join("src/b.c")).unwrap();
    assert_eq!(text("/src/b.c", 1).unwrap(), "in symfs");
    assert_eq!(text("/builder/a.c", 1), None);
    let complaints = sources.complaints();
    assert!(
        matches!(&complaints[..], [line] if line.starts_with("cannot find the source /builder/a.c;")),
        "{complaints:?}"
    );
}

#[test]
fn the_lines_of_a_module_are_relocated() {
    let (root, _) = build("-g -ffunction-sections -fno-stack-protector", "mv app.o app.ko");
    let finder = Arc::new(Finder::new(symfs(root.path()), &Default::default()).unwrap());
    let name = "[kernel.kallsyms]".to_owned();
    let facts = KernelFacts {
        recorded_kallsyms: None,
        name,
        build_id: Default::default(),
        release: Default::default(),
        reference: Default::default(),
        end: None,
        root: finder.host(),
        is_guest: false,
        is_traced: false,
        modules: Vec::new(),
        vmlinux: Default::default(),
        kallsyms: Default::default(),
    };
    let origin = DsoOrigin::Module { kernel: Arc::new(Kernel::find(&finder, facts)), start: Address(0x1000) };
    let dso = Dso::new(&finder, finder.host(), "/app.ko", None, origin);
    let functions: Vec<_> = dso.frames(marker(&dso)).into_iter().map(|frame| frame.function.unwrap()).collect();
    assert_eq!((functions, dso.line(marker(&dso)).unwrap().line), (vec!["inner".to_owned(), "outer".to_owned()], 2));
}

#[test]
fn the_debug_data_of_discarded_code_claims_no_live_code() {
    let dead = "__attribute__((visibility(\\\"hidden\\\"))) void dead(volatile int *p) { $(yes '++*p;' | head -n 9000 | tr -d '\\n') }";
    for flags in ["-gdwarf-4", "-gdwarf-5"] {
        let link =
            format!("cc {flags} -fPIC -shared -nostdlib -ffunction-sections -Wl,--gc-sections app.c dead.c -o app");
        let (_root, dso) = build(flags, &format!("echo \"{dead}\" | tee dead.c | sed s/dead/gone/ >>app.c && {link}"));
        let frames = dso.frames(marker(&dso)).into_iter().map(|at| (at.function.unwrap(), at.line.unwrap().line));
        assert_eq!(Vec::from_iter(frames), [("inner".to_owned(), 2), ("outer".to_owned(), 7)], "{flags}");
        assert!(dso.line_rows().all(|(_, line)| line.file.ends_with("app.c") && line.line <= 10), "{flags}");
    }
}

#[test]
fn debug_data_that_made_room_is_read_again() {
    let (root, _) = build("-g", "true");
    let mut finder = Finder::new(symfs(root.path()), &Default::default()).unwrap();
    finder.debug_budget = DebugBudget::new(0);
    let (finder, origin) = (Arc::new(finder), || DsoOrigin::File { other_paths: Vec::new(), pid: 0 });
    let files = [(); 9].map(|()| Dso::new(&finder, finder.host(), "/app", None, origin()));
    for dso in files.iter().chain(&files) {
        assert_eq!((dso.frames(marker(dso)).len(), dso.line(marker(dso)).unwrap().line), (2, 2));
    }
}

#[test]
fn a_place_names_the_function_around_it() {
    let (_root, dso) = build("-g", "true");
    let outer = dso.symbols().iter().find(|symbol| symbol.name() == "outer").unwrap();
    let names = |line| FunctionNames::new([format!("app.c:{line}")]).has(&dso, outer);
    assert_eq!([2, 4, 5, 7, 9, 11].map(names), [false, false, true, true, true, false]);
}
