//! Follows Intel PT into every kind of code and through every kind of event, on recordings built from specifications.

mod support;

mod everywhere {
    mod bare;
    mod case;
    mod companions;
    mod deferral;
    #[path = "../../src/dso/tests/elf_file.rs"]
    #[allow(dead_code, reason = "the unit tests use the rest")]
    mod elf_file;
    mod events;
    mod functions;
    mod guests;
    #[path = "../../src/dso/tests/jit_file.rs"]
    #[allow(dead_code, reason = "the unit tests use the rest")]
    mod jit_file;
    mod kernel;
    mod untimed;
    mod user;
}
