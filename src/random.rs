//! Random bytes for salts, keys and ids.

use crate::error::NoRandomness;

/// Bytes from the operating system's generator, fetched in bulk and each used once.
#[derive(Default)]
pub(crate) struct Random {
    pool: Vec<u8>,
}

impl Random {
    #[inline]
    pub(crate) fn bytes<const N: usize>(&mut self) -> Result<[u8; N], NoRandomness> {
        if self.pool.len() < N {
            // The pool starts small and grows with each refill, so that a request with few spans fetches few
            // bytes.
            self.pool = vec![0; (self.pool.capacity() * 4).clamp(128, 4096)];
            getrandom::fill(&mut self.pool).inspect_err(|_| self.pool.clear())?;
        }
        let mut bytes = [0; N];
        let rest = self.pool.len() - N;
        bytes.copy_from_slice(&self.pool[rest..]);
        self.pool.truncate(rest);
        Ok(bytes)
    }
}
