//! Sets of ASCII characters, for the tests that every attribute goes through.

pub(super) struct Alphabet([bool; 256]);

impl Alphabet {
    /// Letters, digits, `_` and `extra`.
    pub(super) const fn word_and(mut extra: &[u8]) -> Self {
        let mut table = [false; 256];
        let mut byte = 0;
        while byte < 128 {
            table[byte] = (byte as u8).is_ascii_alphanumeric() || byte as u8 == b'_';
            byte += 1;
        }
        while let [first, rest @ ..] = extra {
            table[*first as usize] = true;
            extra = rest;
        }
        Self(table)
    }

    #[inline]
    pub(super) fn has_all(&self, text: &[u8]) -> bool {
        // Nearly every text passes, so a branch for each byte would only cost time.
        text.iter().fold(true, |all, &byte| all & self.0[usize::from(byte)])
    }
}
