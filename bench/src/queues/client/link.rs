//! A socket with a buffer in each direction.

use std::net::Ipv4Addr;

use anyhow::{Context, ensure};
use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const READ_BYTES: usize = 256 << 10;

pub struct Link {
    stream: TcpStream,
    pub input: BytesMut,
    pub output: BytesMut,
}

impl Link {
    pub async fn connect(port: u16) -> anyhow::Result<Link> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await;
        let stream = stream.with_context(|| format!("cannot connect to port {port}"))?;
        stream.set_nodelay(true)?;
        Ok(Link { stream, input: BytesMut::new(), output: BytesMut::new() })
    }

    /// Writes what the socket takes, until there is more input. It may be cancelled.
    pub async fn exchange(&mut self) -> anyhow::Result<()> {
        self.input.reserve(READ_BYTES);
        let (mut reader, mut writer) = self.stream.split();
        loop {
            tokio::select! {
                biased;
                written = writer.write_buf(&mut self.output), if !self.output.is_empty() => written.map(drop)?,
                read = reader.read_buf(&mut self.input) => {
                    ensure!(read? > 0, "the broker closed the connection");
                    return Ok(());
                }
            }
        }
    }
}
