//! jemalloc, since under load glibc's allocator costs a replica up to half of its throughput.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// By default it keeps freed pages for ten seconds, in four arenas for each core. A busy replica
/// then holds up to twice the memory that it uses.
#[allow(unsafe_code, reason = "jemalloc reads its options from this symbol, before `main`")]
// SAFETY: it replaces a weak symbol that is a pointer to a C string, as this is.
#[unsafe(export_name = "_rjem_malloc_conf")]
static OPTIONS: &[u8; 29] = b"narenas:2,dirty_decay_ms:200\0";

/// Otherwise calls would pay for returning freed memory, and an idle daemon would keep it.
pub fn return_memory_in_background() {
    _ = tikv_jemalloc_ctl::background_thread::write(true);
}

#[test]
fn the_options_take_effect() {
    assert_eq!(tikv_jemalloc_ctl::opt::narenas::read().unwrap(), 2);
}
