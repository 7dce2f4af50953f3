use weir_core::{
    END_OF_TIME, Millis,
    batch::{Batch, Origin, Partition, Span, Stage},
    checkpoint::Offset,
    flood::FloodGuard,
    format::Format,
    pace::Pace,
    pipeline::{TimeRules, Tolerance, Topic},
    time::{Activity, START_OF_TIME, Watermarks, cap},
};

/// A batch from two partitions, of records given as (partition, time).
fn batch(records: impl IntoIterator<Item = (u32, Millis)>) -> Batch {
    let mut batch = Batch::new((0..2).map(|number| Partition { topic: 0, topic_name: "t".into(), number }).collect());
    for (index, (partition, time)) in (0..).zip(records) {
        batch.push_read(Origin { partition, offset: Offset(0) }, time, Span::NULL, Span::NULL, Span::NULL);
        batch.times.push(cap(time, time, END_OF_TIME, &TimeRules::default()).unwrap());
        batch.live.push(index);
    }
    batch
}

#[test]
fn a_record_carries_its_own_partitions_watermark_or_the_operators() {
    let topics = [Topic {
        name: "t".into(),
        format: Format::Json,
        key_format: Format::Raw,
        schemas: Default::default(),
        time: TimeRules { delay: 10, ..Default::default() },
    }];
    let mut watermarks = Watermarks { partitions: Vec::new(), operators: START_OF_TIME };
    let mut stamp = |records: &[(u32, Millis)], activity| {
        let mut batch = batch(records.iter().copied());
        watermarks.stamp(&mut batch, &topics, &activity);
        (batch.times.iter().map(|times| (times.watermark, times.stream)).collect::<Vec<_>>(), watermarks.operators)
    };
    assert_eq!(stamp(&[(0, 100), (0, 50)], Activity::All), (vec![(START_OF_TIME, 100), (90, 90)], START_OF_TIME));
    assert_eq!(stamp(&[(1, 30)], Activity::All), (vec![(START_OF_TIME, 30)], 20));
    assert_eq!(stamp(&[], Activity::Except(vec![true, false])).1, 20);
    assert_eq!(stamp(&[], Activity::Except(vec![true, true])).1, 90);
    assert_eq!(stamp(&[(1, 40)], Activity::All), (vec![(90, 90)], 90));
    assert_eq!(stamp(&[], Activity::QuietUntil(500)).1, 490);
    assert_eq!(stamp(&[], Activity::Ended).1, END_OF_TIME);
}

#[test]
fn a_time_is_capped_by_the_kafka_timestamp_and_the_clock() {
    let rules = TimeRules { max_ahead: 100, ..Default::default() };
    assert_eq!(cap(150, 60, 70, &rules).map(|times| (times.event, times.stream)), Ok((150, 60)));
    assert_eq!(cap(150, 80, 70, &rules).map(|times| times.stream), Ok(70));
    assert!(cap(171, -1, 70, &rules).unwrap_err().contains("the host's clock"));
}

#[test]
fn a_partition_far_ahead_is_paused_until_the_slowest_nears_it_or_ends() {
    let (mut pace, mut paused) = (Pace::default(), [false; 2]);
    for watermark in 1..=11 {
        pace.observe(&batch([(0, 0); 10_000]), &[watermark, 0]);
        pace.decide(&[false, false], &mut paused);
        assert_eq!(paused, [watermark == 11, false]);
    }
    pace.observe(&batch([]), &[11, 5]);
    pace.decide(&[false, false], &mut paused);
    assert_eq!(paused, [true, false]);
    pace.decide(&[false, true], &mut paused);
    assert_eq!(paused, [false, false]);
}

#[test]
fn a_flood_is_a_bad_start_or_over_half_of_a_partitions_recent_records() {
    let finding = |tolerance, count: u32, reason: &str, is_bad: fn(u32) -> bool| {
        let mut batch = batch((0..count).map(|_| (1, 0)));
        (0..count).filter(|&record| is_bad(record)).for_each(|record| batch.reject(record, Stage::Source, reason, ""));
        FloodGuard::new(tolerance, Some(0)).check(&batch).err().map(|flood| flood.finding)
    };
    let half = Tolerance::Share(0.5);
    assert_eq!(finding(half, 999, "decode", |_| true), None);
    assert_eq!(finding(half, 1000, "decode", |_| true).unwrap(), "the first 1000 records are all bad");
    assert_eq!(finding(half, 5000, "late", |_| true), None);
    assert_eq!(finding(half, 50_000, "decode", |record| record % 2 == 1), None);
    assert_eq!(
        finding(half, 50_000, "late", |record| record > 20_000).unwrap(),
        "5001 of the last 10000 records of t:1 are bad"
    );
    assert_eq!(finding(Tolerance::All, 50_000, "decode", |_| true), None);
    assert!(finding(Tolerance::None, 10, "decode", |record| record == 7).is_some());
}
