//! Writes the log to standard error. Lines that come together can share one write.

use std::cell::RefCell;
use std::io::{self, Write};

thread_local! {
    static HELD: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) };
}

pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        HELD.with_borrow_mut(|held| {
            held.as_mut()
                .map_or_else(|| io::stderr().write(line), |held| held.write(line))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Runs `work`, and then writes all that it has logged at once.
pub fn in_one_write(work: impl FnOnce()) {
    HELD.set(Some(Vec::new()));
    work();
    _ = io::stderr().write_all(&HELD.take().unwrap_or_default());
}
