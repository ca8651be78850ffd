//! Makes the bodies, and checks that each comes back once and intact.

use std::sync::LazyLock;

use anyhow::{Context, ensure};

/// Far beyond any compressor's reach, so that no batch of bodies compresses.
const NOISE_BYTES: usize = 8 << 20;
const BODY_BYTES_MAX: usize = 1 << 20;
const STAMP_BYTES: usize = size_of::<u64>();

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; NOISE_BYTES + BODY_BYTES_MAX];
    rand::fill(&mut noise[..]);
    noise
});

/// A message's number, then noise that depends on it. It is in parts so that a client copies it only once.
pub struct Body {
    stamp: [u8; STAMP_BYTES],
    noise: &'static [u8],
}

impl Body {
    pub fn parts(&self) -> [&[u8]; 2] {
        [&self.stamp, self.noise]
    }
}

/// Of one queue in one run.
pub struct Audit {
    body_bytes: usize,
    /// Tells these bodies from those of other queues and runs.
    salt: usize,
    /// For each message sent, whether it has come back.
    arrived: Vec<bool>,
    received: u64,
}

impl Audit {
    pub fn new(body_bytes: usize) -> Audit {
        assert!((STAMP_BYTES..=BODY_BYTES_MAX).contains(&body_bytes));
        LazyLock::force(&NOISE);
        Audit { body_bytes, salt: rand::random_range(0..NOISE_BYTES), arrived: Vec::new(), received: 0 }
    }

    pub fn sent(&self) -> u64 {
        self.arrived.len() as u64
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// Messages are numbered from 0.
    pub fn next_body(&mut self) -> Body {
        let number = self.sent();
        self.arrived.push(false);
        Body { stamp: number.to_le_bytes(), noise: self.noise(number) }
    }

    /// Returns the message's number.
    pub fn receive(&mut self, body: &[u8]) -> anyhow::Result<u64> {
        let (stamp, noise) = body.split_first_chunk().context("a message arrived cut short")?;
        let number = u64::from_le_bytes(*stamp);
        ensure!(number < self.sent(), "message {number} arrived, but was never sent");
        ensure!(noise == self.noise(number), "message {number} arrived changed");
        ensure!(
            !std::mem::replace(&mut self.arrived[number as usize], true),
            "message {number} arrived twice"
        );
        self.received += 1;
        Ok(number)
    }

    fn noise(&self, number: u64) -> &'static [u8] {
        let len = self.body_bytes - STAMP_BYTES;
        &NOISE[(self.salt + number as usize * len) % NOISE_BYTES..][..len]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_each_message_once_and_intact_in_any_order() {
        let mut audit = Audit::new(100);
        let [first, second] = [(); 2].map(|()| audit.next_body().parts().concat());
        assert_eq!(audit.receive(&second).unwrap(), 1);
        let (mut flipped, mut unsent) = (first.clone(), first.clone());
        flipped[99] ^= 1;
        unsent[0] = 2;
        let faults: [(&[u8], _); 5] = [
            (&second, "twice"),
            (&flipped, "changed"),
            (&first[..99], "changed"),
            (&first[..7], "cut short"),
            (&unsent, "never sent"),
        ];
        for (body, complaint) in faults {
            assert!(audit.receive(body).unwrap_err().to_string().ends_with(complaint), "{complaint}");
        }
        assert_eq!((audit.sent(), audit.received()), (2, 1));
        assert_eq!(audit.receive(&first).unwrap(), 0);
    }
}
