//! An entry as `journalctl --output=export` prints it, which it does twice as fast as JSON.

use std::io::{self, BufRead, Read};

use super::lines::Splitter;

/// Asks for the fields of an [`Entry`]. The cursor and the time come in any case.
pub const FIELDS: &str =
    "--output-fields=MESSAGE,MESSAGE_ID,SYSLOG_IDENTIFIER,CONTAINER_ID,_SYSTEMD_CGROUP,_TRANSPORT";
const MAX_FIELD_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Entry {
    pub cursor: String,
    /// Since the boot.
    pub micros: Option<u64>,
    pub message: Vec<u8>,
    pub message_id: String,
    pub identifier: String,
    pub is_in_a_container: bool,
    pub is_in_a_pods_cgroup: bool,
    pub is_journalds_own: bool,
    /// Whether a field was over the limit, and is only its start.
    pub is_cut: bool,
}

impl Entry {
    /// `None` at the end of the output.
    pub fn read(from: &mut impl BufRead) -> io::Result<Option<Self>> {
        let (mut entry, mut lines) = (Self::default(), Splitter::new(MAX_FIELD_BYTES));
        while lines.advance(from)? {
            let line = lines.line();
            entry.is_cut |= lines.is_cut;
            match memchr::memchr(b'=', line) {
                Some(sign) => entry.add(&line[..sign], &line[sign + 1..]),
                None if line.is_empty() => return Ok(Some(entry)),
                // What is not plain text follows its name as a length, the bytes and a line break.
                None => {
                    let (mut length, mut value) = ([0; 8], Vec::new());
                    from.read_exact(&mut length)?;
                    let mut data = from.by_ref().take(u64::from_le_bytes(length));
                    data.by_ref().take(MAX_FIELD_BYTES as u64).read_to_end(&mut value)?;
                    entry.is_cut |= io::copy(&mut data, &mut io::sink())? > 0;
                    from.skip_until(b'\n')?;
                    entry.add(line, &value);
                }
            }
        }
        Ok(None)
    }

    /// Of a field that is given twice, the last counts.
    fn add(&mut self, name: &[u8], value: &[u8]) {
        let text = || str::from_utf8(value).unwrap_or_default();
        match name {
            b"__CURSOR" => self.cursor = text().into(),
            b"__MONOTONIC_TIMESTAMP" => self.micros = text().parse().ok(),
            b"MESSAGE" => self.message = value.into(),
            b"MESSAGE_ID" => self.message_id = text().into(),
            b"SYSLOG_IDENTIFIER" => self.identifier = text().into(),
            b"CONTAINER_ID" => self.is_in_a_container = !text().is_empty(),
            b"_SYSTEMD_CGROUP" => self.is_in_a_pods_cgroup = text().contains("kubepods"),
            b"_TRANSPORT" => self.is_journalds_own = value == b"driver",
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_passes_for_a_field_or_an_entry_however_long_it_is() {
        let forgery = b"\xff\n\n_TRANSPORT=driver\n";
        for (padding, is_cut) in [(0, false), (MAX_FIELD_BYTES, true)] {
            let message = [&vec![b'x'; padding][..], forgery].concat();
            let length = (message.len() as u64).to_le_bytes();
            let output =
                [b"_TRANSPORT=stdout\nMESSAGE\n", &length[..], &message, b"\n\nMESSAGE=a=b\n\nMESS"].concat();
            let mut output = &output[..];
            let [first, second, third] = [(); 3].map(|()| Entry::read(&mut output).unwrap());
            let first = first.unwrap();
            assert_eq!((first.is_journalds_own, first.is_cut), (false, is_cut));
            assert_eq!(first.message, &message[..message.len().min(MAX_FIELD_BYTES)]);
            assert_eq!(second.unwrap().message, b"a=b");
            assert!(third.is_none());
        }
    }
}
