use std::fmt;
use std::marker::PhantomData;

use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Serialize};

/// A protocol message inside replicated state. Kept encoded, it can gain fields without changing the
/// checkpoint format, and it does not hold on to the buffer of the entry that it came in.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Encoded<T>(Bytes, PhantomData<T>);

impl<T: Message + Default> Encoded<T> {
    pub fn new(message: &T) -> Encoded<T> {
        Encoded(message.encode_to_vec().into(), PhantomData)
    }

    pub fn get(&self) -> T {
        T::decode(self.0.clone()).expect("it was encoded here")
    }
}

impl<T: Message + Default + fmt::Debug> fmt::Debug for Encoded<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.get().fmt(formatter)
    }
}
