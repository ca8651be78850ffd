//! A message's headers as HTTP headers. What HTTP cannot carry is percent-encoded, so that it stays text.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};

const PREFIX: &str = "quayside-header-";
const IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const IN_VALUES: &AsciiSet = &CONTROLS.add(b'%');

pub fn to_http(headers: &BTreeMap<String, String>) -> HeaderMap {
    let encoded = headers.iter().filter_map(|(name, value)| {
        let name = HeaderName::try_from(format!("{PREFIX}{}", utf8_percent_encode(name, IN_NAMES))).ok()?;
        Some((name, HeaderValue::try_from(utf8_percent_encode(value, IN_VALUES).to_string()).ok()?))
    });
    encoded.collect()
}

pub fn from_http(headers: &HeaderMap) -> Result<BTreeMap<String, String>, std::str::Utf8Error> {
    let decoded = |bytes| percent_decode(bytes).decode_utf8().map(String::from);
    let ours = headers.iter().filter_map(|(name, value)| Some((name.as_str().strip_prefix(PREFIX)?, value)));
    ours.map(|(name, value)| Ok((decoded(name.as_bytes())?, decoded(value.as_bytes())?))).collect()
}
