use std::collections::BTreeSet;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
use fastrand::Rng;
use quayside_amqp::codec::{Error, Frame, Glance, Properties, Table};

use crate::{decode, encode, samples};

fn oracle_encode(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).unwrap().write
}

#[test]
fn the_oracle_reads_what_we_write() {
    for seed in 0..200 {
        for (ours, theirs) in samples::frames(&mut Rng::with_seed(seed)) {
            assert_eq!(parse_frame(&encode(&ours)[..]).unwrap(), (&[][..], theirs), "seed {seed}");
        }
    }
}

#[test]
fn we_read_what_the_oracle_writes() {
    for seed in 0..200 {
        for (ours, theirs) in samples::frames(&mut Rng::with_seed(seed)) {
            assert_eq!(decode(&oracle_encode(&theirs)), Ok(Some(ours)), "seed {seed}");
        }
    }
}

#[test]
fn properties_from_the_oracle_are_decoded_and_glanced_at() {
    for seed in 0..2000 {
        let (ours, properties) = samples::properties(&mut Rng::with_seed(seed));
        let header = AMQPFrame::Header(1, AMQPContentHeader { class_id: 60, body_size: 0, properties });
        let Ok(Some(Frame::Header { properties: raw, .. })) = decode(&oracle_encode(&header)) else {
            panic!("seed {seed} gave no header");
        };
        assert_eq!(Properties::decode(raw.clone()).as_ref(), Ok(&ours), "seed {seed}");
        let headers = ours.headers.as_ref().map(Table::encode);
        let expected = Glance {
            headers: headers.as_deref(),
            has_cc_or_bcc: ours.headers.is_some_and(|table| table.get("CC").or(table.get("BCC")).is_some()),
            priority: ours.priority,
            reply_to: ours.reply_to.as_deref(),
            expiration: ours.expiration.as_deref(),
            user_id: ours.user_id.as_deref(),
        };
        assert_eq!(Glance::of(&raw), Ok(expected), "seed {seed}");
    }
}

#[test]
fn each_method_that_we_know_is_compared_and_named_after_its_variant() {
    let methods = samples::methods(&mut Rng::with_seed(0));
    let is_known = |&(class, method): &(u16, u16)| {
        let frame = [1, 0, 0, 0, 0, 0, 4, 0, class as u8, 0, method as u8, 0xce];
        decode(&frame) != Err(Error::UnknownMethod { class, method })
    };
    let known: BTreeSet<_> =
        (0..256).flat_map(|class| (0..256).map(move |method| (class, method))).filter(is_known).collect();
    assert_eq!(known, methods.iter().map(|(ours, _)| ours.id()).collect());
    for (ours, _) in methods {
        let variant = format!("{ours:?}").to_lowercase();
        assert_eq!(variant.split(' ').next(), Some(ours.name().replace(['.', '-'], "").as_str()));
    }
}
