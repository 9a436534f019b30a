//! What the tests share: a place to run the binary in, spans to send, and a next hop.

mod database;
mod downstream;
mod faults;
mod logs;
mod server;
mod site;
mod spans;

use std::path::Path;
use std::time::{Duration, Instant};

pub use self::database::*;
pub use self::downstream::*;
pub use self::faults::*;
pub use self::logs::*;
pub use self::server::*;
pub use self::site::*;
pub use self::spans::*;

/// Stands for content, and must be readable nowhere.
pub const CANARY: &str = "CANARY-7f3a9c";

/// Polls until `check` gives something. The deadline is for a loaded machine, and measures nothing.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

pub fn contains(haystack: &[u8], needle: impl AsRef<[u8]>) -> bool {
    memchr::memmem::find(haystack, needle.as_ref()).is_some()
}

/// Whether any file under `folder` has these bytes.
pub fn any_file_has(folder: &Path, needle: &[u8]) -> bool {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).any(|path| match path.is_dir() {
        true => any_file_has(&path, needle),
        false => std::fs::read(&path).is_ok_and(|bytes| contains(&bytes, needle)),
    })
}

/// The fenced blocks of this language in a page of the docs.
pub fn code_blocks<'p>(page: &'p str, language: &str) -> impl Iterator<Item = &'p str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}
