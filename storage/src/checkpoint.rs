//! The encoding of checkpoints: a format version, then bincode.

use bincode::config::standard;
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, FORMAT_VERSION};

pub fn encode(value: &impl Serialize) -> Bytes {
    let mut bytes = FORMAT_VERSION.to_be_bytes().to_vec();
    bincode::serde::encode_into_std_write(value, &mut bytes, standard()).expect("a Vec takes any write");
    bytes.into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let body = check_version(bytes)?;
    match bincode::serde::decode_from_slice(body, standard()) {
        Ok((value, _)) => Ok(value),
        Err(error) => Err(Error::Damaged(format!("a checkpoint cannot be read: {error}"))),
    }
}

/// Returns what follows the version.
pub(crate) fn check_version(bytes: &[u8]) -> Result<&[u8], Error> {
    let (version, body) =
        bytes.split_first_chunk().ok_or_else(|| Error::Damaged("the format version is missing".into()))?;
    match u32::from_be_bytes(*version) {
        version if version > FORMAT_VERSION => Err(Error::NewerFormat(version)),
        _ => Ok(body),
    }
}
