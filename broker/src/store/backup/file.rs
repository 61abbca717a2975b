//! The backup file: a header, the store's entries, and a trailer that vouches for both.
//!
//! ```text
//! "towline-backup\n"  format (u32)
//! for each entry:     length (u32)  a Frame in protobuf
//! 0 (u32)             SHA-256 of all before it    a seal over that hash, by the store's key
//! ```
//! Numbers are big-endian. The hash tells damage from a wrong key; the seal keeps anyone without
//! the key from editing.

use std::io::{self, Read, Write};

use aws_lc_rs::digest::{Context, SHA256};
use prost::Message;
use towline_common::model::clock::Time;

use super::error::RestoreError;
use crate::{
    fleet::model::event::Event,
    store::{
        cipher::Cipher,
        database::{Entry, FactsRow, Row, parse_digest},
    },
};

const MAGIC: &[u8] = b"towline-backup\n";
/// Grows with any change that an older release would misread, in this file or in the records.
const FORMAT: u32 = 2;
/// Above the largest bundle.
const MAX_FRAME_BYTES: u32 = 256 << 20;
const MAX_SEAL_BYTES: u64 = 1024;

/// One [`Entry`].
#[derive(Message)]
struct Frame {
    #[prost(oneof = "RecordContent", tags = "1, 2, 3, 4, 5")]
    content: Option<RecordContent>,
}

#[derive(prost::Oneof)]
enum RecordContent {
    #[prost(uint64, tag = "1")]
    Head(u64),
    #[prost(message, tag = "2")]
    Record(Row),
    #[prost(message, tag = "3")]
    Bundle(Bundle),
    #[prost(message, tag = "4")]
    Event(StoredEvent),
    #[prost(message, tag = "5")]
    Facts(FactsRow),
}

#[derive(Message)]
struct Bundle {
    #[prost(bytes = "vec", tag = "1")]
    digest: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    data: Vec<u8>,
}

#[derive(Message)]
struct StoredEvent {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    time: u64,
    #[prost(string, tag = "3")]
    workspace: String,
    #[prost(string, tag = "4")]
    actor: String,
    #[prost(string, tag = "5")]
    reason: String,
    #[prost(string, tag = "6")]
    work: String,
    #[prost(string, tag = "7")]
    cluster: String,
    #[prost(string, tag = "8")]
    message: String,
}

impl From<Event> for StoredEvent {
    fn from(event: Event) -> Self {
        Self {
            id: event.id,
            time: event.time.0,
            workspace: event.workspace,
            actor: event.actor,
            reason: event.reason,
            work: event.work,
            cluster: event.cluster,
            message: event.message,
        }
    }
}

impl From<StoredEvent> for Event {
    fn from(stored: StoredEvent) -> Self {
        Self {
            id: stored.id,
            time: Time(stored.time),
            workspace: stored.workspace,
            actor: stored.actor,
            reason: stored.reason,
            work: stored.work,
            cluster: stored.cluster,
            message: stored.message,
        }
    }
}

fn encode(entry: Entry) -> Vec<u8> {
    let content = match entry {
        Entry::Head(sequence) => RecordContent::Head(sequence),
        Entry::Record(row) => RecordContent::Record(row),
        Entry::Bundle(digest, data) => RecordContent::Bundle(Bundle {
            digest: digest.0.into(),
            data,
        }),
        Entry::Event(event) => RecordContent::Event(event.into()),
        Entry::Facts(row) => RecordContent::Facts(row),
    };
    Frame {
        content: Some(content),
    }
    .encode_to_vec()
}

fn decode(frame: &[u8]) -> Option<Entry> {
    Some(match Frame::decode(frame).ok()?.content? {
        RecordContent::Head(sequence) => Entry::Head(sequence),
        RecordContent::Record(row) => Entry::Record(row),
        RecordContent::Bundle(Bundle { digest, data }) => {
            Entry::Bundle(parse_digest(digest).ok()?, data)
        }
        RecordContent::Event(event) => Entry::Event(event.into()),
        RecordContent::Facts(row) => Entry::Facts(row),
    })
}

/// Describes a whole file, trailer included.
pub(super) struct Written {
    pub(super) size_bytes: u64,
    /// In hex.
    pub(super) sha256: String,
}

/// Hashes what it writes, for the trailer.
pub(super) struct HashingWriter<W> {
    file: W,
    hash: Context,
    size: u64,
}

impl<W: Write> HashingWriter<W> {
    pub(super) fn begin(file: W) -> io::Result<Self> {
        let mut writer = Self {
            file,
            hash: Context::new(&SHA256),
            size: 0,
        };
        writer.put(MAGIC)?;
        writer.put(&FORMAT.to_be_bytes())?;
        Ok(writer)
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hash.update(bytes);
        self.size += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    pub(super) fn add(&mut self, entry: Entry) -> io::Result<()> {
        let frame = encode(entry);
        self.put(&(frame.len() as u32).to_be_bytes())?;
        self.put(&frame)
    }

    pub(super) fn finish(mut self, cipher: &Cipher) -> io::Result<Written> {
        self.put(&[0; 4])?;
        let hash = self.hash.clone().finish();
        self.put(hash.as_ref())?;
        self.put(&cipher.seal(hash.as_ref(), MAGIC))?;
        self.file.flush()?;
        Ok(Written {
            size_bytes: self.size,
            sha256: hex::encode(self.hash.finish()),
        })
    }
}

/// Nothing that it yields can be trusted until it has yielded `None`.
pub(super) struct Reader<'a, R> {
    file: R,
    hash: Context,
    cipher: &'a Cipher,
    is_finished: bool,
}

impl<'a, R: Read> Reader<'a, R> {
    pub(super) fn begin(file: R, cipher: &'a Cipher) -> Result<Self, RestoreError> {
        let mut reader = Self {
            file,
            hash: Context::new(&SHA256),
            cipher,
            is_finished: false,
        };
        match reader.read_bytes(MAGIC.len() as u32) {
            Ok(magic) if magic == MAGIC => {}
            Ok(_) | Err(RestoreError::Truncated) => return Err(RestoreError::NotABackup),
            Err(error) => return Err(error),
        }
        match reader.read_u32()? {
            found if found > FORMAT => Err(RestoreError::Newer {
                found,
                known: FORMAT,
            }),
            _ => Ok(reader),
        }
    }

    fn read_bytes(&mut self, length: u32) -> Result<Vec<u8>, RestoreError> {
        let mut bytes = Vec::new();
        let mut limited = self.file.by_ref().take(length.into());
        limited.read_to_end(&mut bytes)?;
        if bytes.len() < length as usize {
            return Err(RestoreError::Truncated);
        }
        self.hash.update(&bytes);
        Ok(bytes)
    }

    fn read_u32(&mut self) -> Result<u32, RestoreError> {
        Ok(u32::from_be_bytes(
            self.read_bytes(4)?
                .try_into()
                .map_err(|_| RestoreError::Truncated)?,
        ))
    }

    fn read_entry(&mut self) -> Result<Option<Entry>, RestoreError> {
        match self.read_u32()? {
            0 => self.check_trailer().map(|()| None),
            length @ ..=MAX_FRAME_BYTES => decode(&self.read_bytes(length)?)
                .map(Some)
                .ok_or(RestoreError::Damaged),
            _ => Err(RestoreError::Damaged),
        }
    }

    fn check_trailer(&mut self) -> Result<(), RestoreError> {
        let hash = self.hash.clone().finish();
        if self.read_bytes(hash.as_ref().len() as u32)? != hash.as_ref() {
            return Err(RestoreError::Damaged);
        }
        let mut seal = Vec::new();
        self.file
            .by_ref()
            .take(MAX_SEAL_BYTES)
            .read_to_end(&mut seal)?;
        match self.cipher.open(hash.as_ref(), seal) {
            Some(_) => Ok(()),
            None => Err(RestoreError::Unsealed),
        }
    }
}

impl<R: Read> Iterator for Reader<'_, R> {
    type Item = Result<Entry, RestoreError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_finished {
            return None;
        }
        let entry = self.read_entry().transpose();
        self.is_finished = !matches!(entry, Some(Ok(_)));
        entry
    }
}

#[cfg(test)]
mod tests {
    use towline_common::model::bundle::Digest;

    use super::*;

    #[test]
    fn any_changed_missing_or_added_byte_is_noticed() {
        let cipher = Cipher::from_key_file(Cipher::generate_key().as_bytes()).unwrap();
        let entries = vec![
            Entry::Head(7),
            Entry::Record(Row {
                kind: "work".into(),
                workspace: "w".into(),
                key: "k".into(),
                value: Some(vec![1]),
            }),
            Entry::Bundle(Digest([2; 32]), vec![3]),
            Entry::Event(Event {
                id: 4,
                message: "text".into(),
                ..Event::default()
            }),
        ];
        let mut file = Vec::new();
        let mut writer = HashingWriter::begin(&mut file).unwrap();
        for entry in &entries {
            writer.add(entry.clone()).unwrap();
        }
        writer.finish(&cipher).unwrap();

        let read = |file: &[u8]| Reader::begin(file, &cipher)?.collect::<Result<Vec<_>, _>>();
        assert_eq!(read(&file).unwrap(), entries);
        for index in 0..file.len() {
            let mut changed = file.clone();
            changed[index] ^= 1;
            assert!(
                read(&changed).is_err() && read(&file[..index]).is_err(),
                "at byte {index}"
            );
        }
        assert!(read(&[&file[..], b"\n"].concat()).is_err());
    }
}
