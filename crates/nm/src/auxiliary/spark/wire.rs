//! The values from which Spark's network messages are made, as its `Encoders` writes them.

use anyhow::{Context, Result, ensure};
use bytes::BufMut;

/// In one list, and of the blocks in one request.
pub const MAX_ITEMS: usize = 250_000;

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    /// Nothing that the service reads may be negative.
    pub fn int(&mut self) -> Result<u32> {
        self.array().map(i32::from_be_bytes)?.try_into().context("a number is negative")
    }

    pub fn long(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.int()? as usize;
        self.0.split_off(..length).context("a message is cut short")
    }

    pub fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).context("a string is not UTF-8")
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.int()? as usize;
        ensure!(count <= MAX_ITEMS, "a list has {count} items, and the limit is {MAX_ITEMS}");
        (0..count).map(|_| item(self)).collect()
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().context("a message is cut short")?;
        self.0 = rest;
        Ok(*first)
    }
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: impl AsRef<[u8]>) {
    out.put_u32(bytes.as_ref().len() as u32);
    out.put_slice(bytes.as_ref());
}

pub fn put_texts(out: &mut Vec<u8>, texts: &[impl AsRef<str>]) {
    out.put_u32(texts.len() as u32);
    texts.iter().for_each(|text| put_bytes(out, text.as_ref()));
}
