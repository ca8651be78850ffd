use super::*;

fn key(sequence: u64) -> MessageKey {
    MessageKey { publisher: 1, sequence }
}

fn delivery(sequence: u64, earlier_deliveries: u32, removal: Removal) -> Delivery {
    Delivery { message: key(sequence), consumer: 1, earlier_deliveries, removal }
}

/// The checker that objects to a sound history once `spoil` has changed it.
fn queue_objection(spoil: impl FnOnce(&mut QueueHistory)) -> Option<&'static str> {
    let fates = [Fate::Confirmed, Fate::Confirmed, Fate::Unknown, Fate::Refused];
    let mut history = QueueHistory {
        published: (0..).map(key).zip(fates).collect(),
        deliveries: vec![
            delivery(0, 0, Removal::NotAsked),
            delivery(1, 0, Removal::Committed),
            delivery(0, 1, Removal::Asked),
        ],
        removed: Some(2),
    };
    spoil(&mut history);
    history.check().err().map(|violation| violation.checker)
}

fn stream_objection(spoil: impl FnOnce(&mut StreamHistory)) -> Option<&'static str> {
    let counts = RecordCounts { read: 4, inserted: 2, filtered: 1, failed: 1, discarded: 0 };
    let mut history = StreamHistory {
        source: [1, 2, 3].into(),
        withdrawn: [4, 5].into(),
        table: vec![1, 4],
        filtered: vec![2],
        failed: vec![3],
        discarded: Vec::new(),
        counts,
        runs: Some(vec![counts]),
    };
    spoil(&mut history);
    history.check().err().map(|violation| violation.checker)
}

#[test]
fn sound_histories_pass() {
    assert_eq!(queue_objection(|_| {}), None);
    assert_eq!(stream_objection(|_| {}), None);
}

#[test]
fn notices_a_lost_message() {
    assert_eq!(queue_objection(|it| it.deliveries.truncate(2)), Some("nothing confirmed is lost"));
    assert_eq!(queue_objection(|it| it.deliveries.clear()), Some("nothing confirmed is lost"));
}

#[test]
fn notices_an_unpublished_a_refused_and_a_doubled_message() {
    for sequence in [9, 3, 1] {
        let objection = queue_objection(|it| it.deliveries.push(delivery(sequence, 0, Removal::Asked)));
        assert_eq!(objection, Some("only what was published"));
    }
}

#[test]
fn notices_a_delivery_after_its_ack() {
    let objection = queue_objection(|it| it.deliveries.push(delivery(1, 1, Removal::Asked)));
    assert_eq!(objection, Some("nothing after its ack"));
}

#[test]
fn notices_messages_out_of_order() {
    assert_eq!(queue_objection(|it| it.deliveries.swap(0, 1)), Some("order per publisher"));
}

#[test]
fn notices_a_missing_a_doubled_and_an_invented_record() {
    assert_eq!(stream_objection(|it| it.failed.clear()), Some("each record exactly once"));
    for record in [3, 4, 9] {
        assert_eq!(stream_objection(|it| it.table.push(record)), Some("each record exactly once"));
    }
}

#[test]
fn notices_wrong_counts() {
    assert_eq!(queue_objection(|it| it.removed = Some(3)), Some("counters add up"));
    assert_eq!(stream_objection(|it| it.counts.read += 1), Some("counters add up"));
    assert_eq!(stream_objection(|it| it.runs = Some(Vec::new())), Some("counters add up"));
}
