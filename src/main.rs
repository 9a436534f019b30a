//! The `spanseal` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // By default it keeps freed memory for a second, which under a burst of large requests doubles the peak.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 100);
    mimalloc::option_set(mimalloc::sys::mi_option_arena_max_object_size, 8 << 10); // KiB
    spanseal::cli::main()
}
