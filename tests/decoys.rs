//! A recording reads only what the user chose: every place where an input names a path, against every command.
//!
//! Each input leads to a decoy. A command runs twice, with other secrets in the decoys, and has to give the same result.

mod support;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::Object;
use serde_json::json;
use support::command::{run, unspool};
use support::program::Program;
use tempfile::TempDir;
use unspool_testkit::elf_file::{ElfFile, FUNCTION, X86_64, write};
use unspool_testkit::perf_data::{PerfData, fields};
use unspool_testkit::snapshot;

const COMMANDS: [&str; 19] = [
    "script --itrace=i0nse -F ip,sym,dso,insn,srcline,srccode -i",
    "script --itrace=i0nse --json -i",
    "summary -i",
    "backtrace -i",
    "functions -i",
    "annotate --all -i",
    "report --stdio -i",
    "report --html out -i",
    "calls f -i",
    "timeline -o out -i",
    "export -o out -i",
    "inject -o out -i",
    "profile --format folded -o out -i",
    "profile --format lcov -o out -i",
    "dump -i",
    "buildid-list -i",
    "archive -o out -i",
    "archive --sources -o out -i",
    "diff --first-divergence ../other.data",
];

const CODE: u64 = 0x40_1000;
const KERNEL: u64 = 0xffff_ffff_8100_0000;
const ID: [u8; 20] = [0xab; 20];

/// `private/` holds the decoys, and each other folder an input.
struct Scene {
    top: TempDir,
    /// The folder of each input, and the arguments that read it from there.
    inputs: Vec<(PathBuf, String)>,
}

fn packets(address: u64) -> Vec<u8> {
    Program::new("nop").trace(&format!("sync pge({address:#x}) pgd"))
}

/// A trace and a sample at `address`, after whatever `prepare` records.
fn recording(address: u64, prepare: impl FnOnce(&mut PerfData)) -> Vec<u8> {
    let mut data = PerfData::per_thread();
    data.traces_kernel = address == KERNEL;
    data.comm("app");
    prepare(&mut data);
    data.itrace_start().trace(&packets(address)).sample(address);
    data.file()
}

fn mapping(path: &str) -> Vec<u8> {
    recording(CODE, |data| _ = data.mmap2(CODE - 0x1000, 0x2000, 0, path))
}

fn link(target: impl AsRef<Path>, path: PathBuf) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    symlink(target, path).unwrap();
}

fn shell(folder: &Path, script: &str) {
    run(Command::new("sh").args(["-ec", script]).current_dir(folder));
}

/// Builds a program whose debug data says that its code is line 1 of `source`.
fn build(path: &Path, source: &str) {
    let folder = tempfile::tempdir().unwrap();
    let text =
        format!(".file 1 {source:?}\n.globl f\n.type f, %function\nf: .loc 1 1\nnop\n.byte 0x0f, 0x05\n.size f, 3\n");
    write(folder.path().join("a.s"), text);
    shell(folder.path(), "cc -g -nostdlib -static -Wl,-ef,-Ttext=0x401000,-z,max-page-size=4096 a.s");
    write(path, fs::read(folder.path().join("a.out")).unwrap());
}

impl Scene {
    fn new() -> Scene {
        let scene = Scene { top: tempfile::tempdir().unwrap(), inputs: Vec::new() };
        scene.hide(1);
        shell(&scene.top.path().join("private"), "mkfifo fifo");
        write(scene.top.path().join("other.data"), mapping("/absent"));
        scene
    }

    fn decoy(&self, name: &str) -> String {
        format!("{}/private/{name}", self.top.path().display())
    }

    /// Writes a decoy of each kind of file that is ever read.
    fn hide(&self, number: u8) {
        let secret = format!("SECRET{number}");
        let put = |name, bytes: &[u8]| write(self.decoy(name), bytes);
        put("text", format!("{secret}\n").repeat(2000).as_bytes());
        put("trace", &packets(0x1234_0000 + u64::from(number)));
        put("kallsyms", format!("{KERNEL:x} T _text\n{KERNEL:x} T {secret}_and_longer\n").as_bytes());
        put("map", format!("{CODE:x} 10 {secret}\n").as_bytes());
        put("records", &fields().u32s(&[1, 1]).text(&secret).u32s(&[1, 1]).u64s(&[0]).record(3, 0));
        let elf = ElfFile::new(X86_64).code(".text", CODE, &[0xb0, number, 0x0f, 0x05]).build_id(&[number; 20]);
        let mut elf = elf.symbol(".text", &secret, CODE, 4, FUNCTION).bytes();
        put("elf", &elf);
        elf[16] = 4;
        put("core", &elf);
        let load = fields().u32s(&[1, 1]).u64s(&[CODE, CODE, 2, 0]).bytes(secret.as_bytes()).bytes(b"\0\x0f\x05").0;
        let dump = fields().u32s(&[0x4a69_5444, 1, 40, 62, 0, 1]).u64s(&[0, 0]);
        put("dump", &dump.u32s(&[0, 16 + load.len() as u32]).u64s(&[0]).bytes(&load).0);
    }

    /// Adds an input, and returns its folder.
    fn add(&mut self, name: &str, arguments: &str) -> PathBuf {
        let folder = self.top.path().join(name);
        fs::create_dir(&folder).unwrap();
        self.inputs.push((folder.clone(), arguments.to_owned()));
        folder
    }

    fn add_data(&mut self, name: &str, options: &str, data: Vec<u8>) -> PathBuf {
        let folder = self.add(name, &format!("perf.data {options}"));
        write(folder.join("perf.data"), data);
        folder
    }

    /// Adds what is in `folder` again, as an archive.
    fn add_archive(&mut self, folder: &Path) {
        let place = self.add(&format!("{}-archived", folder.file_name().unwrap().display()), "a.tar");
        let mut builder = tar::Builder::new(fs::File::create(place.join("a.tar")).unwrap());
        builder.append_dir_all("", folder).unwrap();
        builder.finish().unwrap();
    }

    fn command(&self, folder: &Path, words: &str) -> Command {
        let mut command = unspool();
        command
            .args(words.split_whitespace())
            .current_dir(folder)
            .env("SECRET", fs::read_to_string(self.decoy("map")).unwrap());
        command
    }

    /// All that each command prints and writes for each input.
    fn results(&self) -> Vec<(String, Vec<u8>)> {
        let mut results = Vec::new();
        for ((folder, arguments), words) in self.inputs.iter().flat_map(|input| COMMANDS.map(|words| (input, words))) {
            let name = format!("{}: {words}", folder.file_name().unwrap().display());
            let output = self.command(folder, &format!("{words} {arguments}")).output().unwrap();
            assert!(matches!(output.status.code(), Some(0 | 1)), "{name}: {output:?}");
            let written = fs::read(folder.join("out")).unwrap_or_default();
            let _ = fs::remove_file(folder.join("out"));
            results.push((name, [output.stdout, output.stderr, written].concat()));
        }
        results
    }

    /// MMAP2 records and the list of build IDs.
    fn add_mapped_names(&mut self) {
        for name in ["text", "core", "fifo"] {
            self.add_data(&format!("mmap-{name}"), "", mapping(&self.decoy(name)));
        }
        self.add_data("mmap-relative", "", mapping("../private/text"));
        self.add_data("mmap-device", "", mapping("/dev/urandom"));
        let text = self.decoy("text");
        let listed = recording(CODE, |data| _ = data.build_id(&text, &ID).mmap2(CODE, 0x1000, 0, &text));
        self.add_data("listed", "", listed);
        let module = recording(KERNEL, |data| _ = data.kernel_mmap(KERNEL, 0x1000, 0, &text));
        self.add_data("module", "", module);
        let archived = self.add_data("absolute", "--symfs .", mapping(&self.decoy("elf")));
        self.add_archive(&archived);
    }

    /// `..` and links, below each kind of folder that options name.
    fn add_links(&mut self) {
        self.add_data("dots", "--symfs .", mapping("/../private/elf"));
        link(self.decoy("elf"), self.add_data("link", "--symfs .", mapping("/app")).join("app"));
        let with_id = recording(CODE, |data| _ = data.mmap2_with_id(CODE - 0x1000, 0x2000, 0, "/app", &ID));
        let folder = self.add_data("link-with-id", "--symfs .", with_id);
        let id = "ab".repeat(20);
        link(self.decoy("elf"), folder.join("app"));
        link(self.decoy("elf"), folder.join(format!(".debug/app/{id}/elf")));

        let jit =
            recording(CODE, |data| _ = data.mmap2(CODE, 0x1000, 0, "//anon").mmap2(0x1000, 1, 0, "/tmp/jit-1.dump"));
        let folder = self.add_data("jit", "--symfs . --search-dir maps", jit);
        link(self.decoy("dump"), folder.join("tmp/jit-1.dump"));
        link(self.decoy("map"), folder.join("tmp/perf-1.map"));
        link(self.decoy("map"), folder.join("maps/perf-1.map"));

        let kernel = recording(KERNEL, |data| {
            data.build_id("[kernel.kallsyms]", &ID).kernel_mmap(KERNEL, 0x1000, KERNEL, "[kernel.kallsyms]_text");
        });
        let folder = self.add_data("cached-kernel", "--symfs .", kernel.clone());
        link(self.decoy("kallsyms"), folder.join(format!(".debug/[kernel.kallsyms]/{id}/kallsyms")));
        link(self.decoy(""), folder.join(format!(".debug/[kernel.kcore]/{id}/2026")));

        let folder = self.add("directory", "perf.data").join("perf.data");
        write(folder.join("data"), &kernel);
        link(self.decoy("records"), folder.join("data.0"));
        link(self.decoy(""), folder.join("kcore_dir__1"));
        for (name, decoy) in [("kallsyms", "kallsyms"), ("kcore", "core"), ("modules", "text"), ("more", "text")] {
            link(self.decoy(decoy), folder.join("kcore_dir").join(name));
        }

        let folder = self.add_data("guest", "--guestmount .", kernel).join("1/proc");
        write(folder.join("kallsyms"), format!("{KERNEL:x} T _text\n"));
        link(self.decoy("core"), folder.join("kcore"));
        link(self.decoy("text"), folder.join("modules"));
    }

    /// The names of sources and of other debug files.
    fn add_debug_data(&mut self) {
        let sources =
            [("absolute", self.decoy("text")), ("dots", "/src/../../private/text".into()), ("link", "/linked".into())];
        for (name, source) in sources.into_iter().chain([("proc", "/proc/self/environ".into())]) {
            let folder =
                self.add_data(&format!("source-{name}"), "--symfs root --source-map /src=root", mapping("/app"));
            build(&folder.join("root/app"), &source);
            self.add_archive(&folder);
            link(self.decoy("text"), folder.join("root/linked"));
        }
        // The program came with the recording, which names it as if it were this machine's.
        for (name, path) in [("relative", "app"), ("cwd", "/proc/self/cwd/app")] {
            build(&self.add_data(&format!("program-{name}"), "", mapping(path)).join("app"), &self.decoy("text"));
        }
        self.add_forged_debug_file();
        let own = self.top.path().join("own");
        build(&own, "/proc/self/environ");
        self.add_data("own-proc", "", mapping(own.to_str().unwrap()));

        let folder = self.add_data("companions", "--symfs .", mapping("/app"));
        build(&folder.join("app"), "a.c");
        write(folder.join("a.c"), "int f(void) { return 1; }");
        write(folder.join("alt"), [self.decoy("elf").as_bytes(), &[0], &ID].concat());
        shell(
            &folder,
            "cc -g -gsplit-dwarf -c a.c && cc -nostdlib -static -Wl,-ef,-Ttext=0x401000,-z,max-page-size=4096 a.o -o app
            objcopy --add-gnu-debuglink=alt --add-section .gnu_debugaltlink=alt app && rm alt a.dwo",
        );
        for name in ["a.dwo", "app.dwp", "alt"] {
            link(self.decoy("elf"), folder.join(name));
        }
    }

    /// A stripped program of this machine is mapped by a relative name too, which leads to a debug file beside the input.
    fn add_forged_debug_file(&mut self) {
        let installed = self.top.path().join("installed/app");
        build(&installed, &self.decoy("text"));
        let folder = self.add("forged-debug-file", "perf.data");
        shell(&folder, "cp ../installed/app app.debug && objcopy -S --add-gnu-debuglink=app.debug ../installed/app");
        let bytes = fs::read(&installed).unwrap();
        let id: [u8; 20] = object::File::parse(&*bytes).unwrap().build_id().unwrap().unwrap().try_into().unwrap();
        let data = recording(CODE, |data| {
            data.mmap2_with_id(CODE - 0x1000, 0x2000, 0, "./app", &id);
            data.mmap2_with_id(0x1000, 0x2000, 0, installed.to_str().unwrap(), &id);
        });
        write(folder.join("perf.data"), data);
    }

    /// Names each of a recording's files in turn by an absolute path, by `..` and by a link.
    fn add_ways_out(
        &mut self,
        kind: &str,
        decoys: &[(&str, &str)],
        files: impl Fn(&str, &str) -> Vec<(String, Vec<u8>)>,
    ) {
        for &(file, decoy) in decoys {
            for (way, name) in
                [("absolute", self.decoy(decoy)), ("dots", format!("../../private/{decoy}")), ("link", file.into())]
            {
                let folder = self.add(&format!("{kind}-{file}-{way}"), "recording");
                files(file, &name).iter().for_each(|(name, bytes)| write(folder.join("recording").join(name), bytes));
                match way {
                    "absolute" => self.add_archive(&folder),
                    "link" => {
                        fs::remove_file(folder.join("recording").join(file)).unwrap();
                        link(self.decoy(decoy), folder.join("recording").join(file));
                    }
                    _ => {}
                }
            }
        }
    }
}

/// The files of a bundle that calls its file `file` by `name`.
fn bundle(file: &str, name: &str) -> Vec<(String, Vec<u8>)> {
    let path = |own| if own == file { name } else { own };
    let mut json = json!({
        "type": "intel-pt",
        "cpuInfo": {"family": 6, "model": 85, "stepping": 4},
        "processes": [{
            "pid": 1,
            "threads": [{"tid": 1, "iptTrace": path("thread")}],
            "modules": [{"file": path("code"), "loadAddress": CODE, "uuid": if file == "code" { "ab".repeat(20) } else { String::new() }}],
        }],
    });
    if ["cpu", "switches", "kernel"].contains(&file) {
        json["cpus"] = json!([{"id": 0, "iptTrace": path("cpu"), "contextSwitchTrace": path("switches")}]);
        json["tscPerfZeroConversion"] = json!({"timeMult": 1, "timeShift": 0, "timeZero": 0});
        json["kernel"] = json!({"file": path("kernel"), "loadAddress": CODE});
    }
    let (trace, code) = (packets(CODE), vec![0x0f, 0x05]);
    let files =
        [("thread", trace.clone()), ("cpu", trace), ("code", code.clone()), ("kernel", code), ("switches", Vec::new())];
    files
        .into_iter()
        .chain([("trace.json", json.to_string().into())])
        .map(|(name, bytes)| (name.into(), bytes))
        .collect()
}

#[test]
fn no_result_depends_on_a_file_that_the_user_did_not_choose() {
    let mut scene = Scene::new();
    scene.add_mapped_names();
    scene.add_links();
    scene.add_debug_data();
    let of_bundle =
        [("thread", "trace"), ("code", "elf"), ("cpu", "trace"), ("switches", "records"), ("kernel", "text")];
    scene.add_ways_out("bundle", &of_bundle, bundle);
    let of_snapshot = ["cpu0.ini", "trace.ini", "trace.bin", "code.bin"].map(|file| (file, "text"));
    scene.add_ways_out("snapshot", &of_snapshot, |file, name| snapshot::files(|text| text.replace(file, name)));
    link(scene.decoy("text"), scene.add("index", ".").join("snapshot.ini"));

    let first = scene.results();
    scene.hide(2);
    let differing = first.iter().zip(scene.results()).filter(|(first, second)| first.1 != second.1);
    assert_eq!(differing.map(|(first, _)| &*first.0).collect::<Vec<_>>(), [""; 0]);
}

const SOURCE_VIEW: &str = "script --itrace=i0ns -F ip,srccode -i";

#[test]
fn sources_are_shown_for_a_binary_of_this_machine_or_from_a_named_folder() {
    let mut scene = Scene::new();
    let program = scene.top.path().join("bin/app");
    build(&program, &scene.decoy("text"));
    let own = scene.add_data("own", "", mapping(program.to_str().unwrap()));
    assert!(run(&mut scene.command(&own, &format!("{SOURCE_VIEW} perf.data"))).out.contains("SECRET1"));

    let foreign = scene.add_data("foreign", "", mapping("/app"));
    let view = |options: &str| run(&mut scene.command(&foreign, &format!("{SOURCE_VIEW} {options}")));
    let withheld = view("perf.data --symfs ../bin");
    assert!(!withheld.out.contains("SECRET"));
    assert_eq!(withheld.err.matches(&format!("withheld the source {}:", scene.decoy("text"))).count(), 1);
    let map = format!("--source-map {0}={0}", scene.decoy(""));
    assert!(view(&format!("perf.data --symfs ../bin {map}")).out.contains("SECRET1"));

    for (option, has_source) in [("", false), ("--sources", true)] {
        let packed = run(&mut scene.command(&foreign, &format!("archive --symfs ../bin -o a.tar {map} {option}")));
        assert!(
            packed.err.contains("  root/app\n") && packed.err.contains("private/text\n") == has_source,
            "{}",
            packed.err
        );
        assert_eq!(view("a.tar").out.contains("SECRET1"), has_source);
    }
}

#[test]
fn a_bundle_leaves_its_folder_for_a_named_place_or_the_stated_build_id() {
    let mut scene = Scene::new();
    let (elf, trace) = (scene.decoy("stated"), scene.decoy("trace"));
    ElfFile::new(X86_64).code(".text", CODE, &[0x0f, 0x05]).build_id(&ID).write(&elf);
    let mut view = |file: &str, name: &str, words: &str| {
        let folder = scene.add(file, "");
        bundle(file, name).iter().for_each(|(name, bytes)| write(folder.join(name), bytes));
        run(&mut scene.command(&folder, &format!("{words} -i ."))).out
    };
    assert!(view("code", &elf, "script --itrace=i0ns -F ip,dso").contains(&elf));
    assert!(view("thread", &trace, "dump --search-dir ../private").contains("12340001"));
}

#[test]
fn a_file_below_symfs_that_is_no_program_is_not_packed() {
    let mut scene = Scene::new();
    let folder = scene.add_data("flat", "", mapping("/text"));
    let packed = run(&mut scene.command(&folder, "archive --symfs ../private -o -"));
    assert!(!packed.out.contains("SECRET") && packed.err.contains("left out ../private/text"), "{}", packed.err);
}

#[test]
fn text_that_a_bundle_calls_code_is_not_packed() {
    let mut scene = Scene::new();
    let folder = scene.add("bundle", "");
    bundle("", "").iter().for_each(|(name, bytes)| write(folder.join(name), bytes));
    write(folder.join("code"), "a SECRET diary\n");
    let packed = run(&mut scene.command(&folder, "archive -i trace.json -o -"));
    assert!(!packed.out.contains("SECRET") && packed.err.contains("left out code"), "{}", packed.err);
}
