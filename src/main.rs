//! The `unspool` command.

/// It backs the heap with huge pages. Page faults were half the time of a small decode, and a tenth of a large one.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    unspool::run_command_line()
}
