//! Spark's frames (`Message`), and the calls inside them (`BlockTransferMessage`).

use anyhow::{Context, Result, bail, ensure};
use bytes::BufMut;

use super::blocks::Block;
use super::wire::{MAX_ITEMS, Reader, put_bytes, put_texts};

/// A frame begins with its length, in so many bytes, which that length includes.
pub const LENGTH_BYTES: usize = 8;
const NO_PUSH: &str = "Triply's shuffle service does not merge pushed blocks; \
    leave `spark.shuffle.push.enabled` off";

pub enum Request<'a> {
    Call {
        id: i64,
        body: &'a [u8],
    },
    Chunk(ChunkId<'a>),
    /// Part of push-based shuffle. So many bytes follow the frame.
    Push {
        id: i64,
        following: u64,
    },
    /// Nothing that Spark sends this way concerns the service.
    OneWay,
}

/// One block of a stream that a call has opened.
#[derive(Clone, Copy)]
pub struct ChunkId<'a> {
    pub stream: i64,
    pub index: u32,
    /// Set if the client saves the block to disk, and so wants it after the frame and not inside.
    name: Option<&'a str>,
}

pub struct Call<'a> {
    pub application: &'a str,
    pub action: Action<'a>,
}

pub enum Action<'a> {
    Register { executor: &'a str, dirs: Vec<&'a str>, sub_dirs: u32 },
    Open { executor: &'a str, blocks: Vec<Block> },
    Remove { executor: &'a str, files: Vec<&'a str> },
    GetDirs { executors: Vec<&'a str> },
    Diagnose { executor: &'a str, block: Block, checksum: i64, algorithm: &'a str },
}

impl<'a> Request<'a> {
    /// `frame` is what follows the length.
    pub fn parse(frame: &'a [u8]) -> Result<Self> {
        let mut frame = Reader(frame);
        Ok(match frame.byte()? {
            0 => Self::Chunk(ChunkId { stream: frame.long()?, index: frame.int()?, name: None }),
            3 => Self::Call { id: frame.long()?, body: frame.bytes()? },
            6 => {
                let name = frame.text()?;
                let (stream, index) = name.split_once('_').context("a stream's name has no `_`")?;
                Self::Chunk(ChunkId {
                    stream: stream.parse()?,
                    index: index.parse()?,
                    name: Some(name),
                })
            }
            9 => Self::OneWay,
            10 => {
                let (id, _header) = (frame.long()?, frame.bytes()?);
                Self::Push { id, following: frame.long()?.try_into()? }
            }
            11 => Self::Push { id: frame.long()?, following: 0 },
            other => bail!("a frame of type {other} is no request"),
        })
    }
}

impl<'a> Call<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        let mut body = Reader(body);
        let (kind, application) = (body.byte()?, body.text()?);
        let action = match kind {
            0 => Action::Open {
                executor: body.text()?,
                blocks: body.list(|names| Block::named(names.text()?))?,
            },
            2 => Action::Register {
                executor: body.text()?,
                dirs: body.list(Reader::text)?,
                sub_dirs: body.int()?,
            },
            7 => Action::Remove { executor: body.text()?, files: body.list(Reader::text)? },
            9 => Action::Open { executor: body.text()?, blocks: shuffle_blocks(&mut body)? },
            10 => Action::GetDirs { executors: body.list(Reader::text)? },
            16 => Action::Diagnose {
                executor: body.text()?,
                block: Block::partition(body.int()?, body.long()?, body.int()?),
                checksum: body.long()?,
                algorithm: body.text()?,
            },
            12 | 13 | 15 | 19 => bail!(NO_PUSH),
            other => bail!("the shuffle service has no call of type {other}"),
        };
        Ok(Self { application, action })
    }
}

/// The rest of a `FetchShuffleBlocks`: maps, and for each either its partitions or one range of them.
fn shuffle_blocks(body: &mut Reader) -> Result<Vec<Block>> {
    let (shuffle, maps) = (body.int()?, body.list(Reader::long)?);
    let partitions = body.list(|lists| lists.list(Reader::int))?;
    let are_ranges = body.byte()? != 0;
    ensure!(maps.len() == partitions.len(), "the lists of maps and of partitions differ in length");
    let mut blocks = Vec::new();
    for (map, partitions) in maps.into_iter().zip(partitions) {
        match partitions[..] {
            [start, end] if are_ranges => blocks.push(Block::Shuffle { shuffle, map, start, end }),
            _ if are_ranges => bail!("a range of partitions needs two ends"),
            _ => blocks.extend(partitions.iter().map(|each| Block::partition(shuffle, map, *each))),
        }
        ensure!(blocks.len() <= MAX_ITEMS, "one request may name {MAX_ITEMS} blocks");
    }
    Ok(blocks)
}

/// A frame, less the last `rest` bytes, which the caller sends after it.
fn frame(kind: u8, rest: u64, fields: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = vec![0; LENGTH_BYTES];
    out.put_u8(kind);
    fields(&mut out);
    let length = out.len() as u64 + rest;
    out[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    out
}

pub fn call_success(id: i64, body: &[u8]) -> Vec<u8> {
    frame(4, 0, |out| {
        out.put_i64(id);
        put_bytes(out, body);
    })
}

pub fn call_failure(id: i64, cause: &str) -> Vec<u8> {
    frame(5, 0, |out| {
        out.put_i64(id);
        put_bytes(out, cause);
    })
}

pub fn push_failure(id: i64) -> Vec<u8> {
    call_failure(id, NO_PUSH)
}

impl ChunkId<'_> {
    /// What goes before a block of `length` bytes.
    pub fn success(self, length: u64) -> Vec<u8> {
        match self.name {
            None => frame(1, length, |out| self.put(out)),
            Some(_) => frame(7, 0, |out| {
                self.put(out);
                out.put_u64(length);
            }),
        }
    }

    pub fn failure(self, cause: &str) -> Vec<u8> {
        frame(if self.name.is_none() { 2 } else { 8 }, 0, |out| {
            self.put(out);
            put_bytes(out, cause);
        })
    }

    fn put(self, out: &mut Vec<u8>) {
        match self.name {
            Some(name) => put_bytes(out, name),
            None => {
                out.put_i64(self.stream);
                out.put_u32(self.index);
            }
        }
    }
}

pub fn stream_handle(stream: i64, blocks: usize) -> Vec<u8> {
    [&[3][..], &stream.to_be_bytes(), &(blocks as u32).to_be_bytes()].concat()
}

pub fn blocks_removed(count: usize) -> Vec<u8> {
    [&[8][..], &(count as u32).to_be_bytes()].concat()
}

/// `dirs` has a list for each of `executors`.
pub fn local_dirs(executors: &[&str], dirs: &[Vec<String>]) -> Vec<u8> {
    let mut out = vec![11];
    put_texts(&mut out, executors);
    out.put_u32(dirs.len() as u32);
    dirs.iter().for_each(|each| out.put_u32(each.len() as u32));
    put_texts(&mut out, &dirs.concat());
    out
}

pub fn corruption_cause(cause: u8) -> Vec<u8> {
    vec![17, cause]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Small bytes make plausible lengths, so that parsing gets far.
        #[test]
        fn a_cut_call_is_refused_and_noise_does_no_harm(
            kind in 0..20_u8,
            noise in prop::collection::vec(prop::sample::select(&[0, 0, 0, 0, 1, 2, 255_u8][..]), 0..80),
            cut: prop::sample::Index,
        ) {
            let noise = [&[kind][..], &noise].concat();
            drop((Request::parse(&noise), Call::parse(&noise)));

            let mut call = vec![7];
            put_bytes(&mut call, "application");
            put_bytes(&mut call, "executor");
            put_texts(&mut call, &["rdd_1_2"]);
            prop_assert!(Call::parse(&call).is_ok());
            prop_assert!(Call::parse(&call[..cut.index(call.len())]).is_err());
        }
    }
}
