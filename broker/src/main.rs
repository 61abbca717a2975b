//! The `towline-broker` program.

/// glibc's allocator keeps most of what a burst has freed. `.cargo/config.toml` has the settings.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    towline_broker::main()
}
