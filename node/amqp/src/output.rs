//! The bytes for the client. Large bodies stay where they are, for a vectored write.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};

use crate::codec::{self, FRAME_OVERHEAD, Method};

/// Below this, a copy costs less than another piece.
const SHARED_BYTES_MIN: usize = 8 << 10;
/// Past this, the client must read before it is delivered more.
const FULL_BYTES: usize = 1 << 20;
/// And past this, before it is heard again. Only replies and returns can take it so far, or one large message.
const UNREAD_BYTES_MAX: usize = 32 << 20;

#[derive(Default)]
pub struct Output {
    pieces: VecDeque<Bytes>,
    pieces_bytes: usize,
    /// Follows the pieces.
    pub(crate) tail: BytesMut,
    pub(crate) frame_max: u32,
}

impl Output {
    pub(crate) fn method(&mut self, channel: u16, method: &Method) {
        codec::put_method(&mut self.tail, channel, method);
    }

    pub(crate) fn content(&mut self, channel: u16, properties: &[u8], mut body: Bytes) {
        codec::put_header(&mut self.tail, channel, body.len() as u64, properties);
        while !body.is_empty() {
            let length = body.len().min(self.frame_max as usize - FRAME_OVERHEAD);
            if length < SHARED_BYTES_MIN {
                codec::put_body(&mut self.tail, channel, &body[..length]);
                body.advance(length);
                continue;
            }
            codec::put_body_start(&mut self.tail, channel, length);
            self.pieces_bytes += self.tail.len() + length;
            self.pieces.extend([self.tail.split().freeze(), body.split_to(length)]);
            codec::put_frame_end(&mut self.tail);
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.remaining() >= FULL_BYTES
    }

    pub(crate) fn is_read(&self) -> bool {
        self.remaining() < UNREAD_BYTES_MAX
    }
}

impl Buf for Output {
    fn remaining(&self) -> usize {
        self.pieces_bytes + self.tail.len()
    }

    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&self.tail, |piece| piece)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let chunks =
            self.pieces.iter().map(Bytes::as_ref).chain([self.tail.as_ref()]).filter(|it| !it.is_empty());
        slices.iter_mut().zip(chunks).map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count()
    }

    fn advance(&mut self, mut count: usize) {
        self.pieces_bytes = self.pieces_bytes.saturating_sub(count);
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= count) {
            count -= piece.len();
        }
        match self.pieces.front_mut() {
            Some(piece) => piece.advance(count),
            None => self.tail.advance(count),
        }
    }
}
