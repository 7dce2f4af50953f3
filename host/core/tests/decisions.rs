use std::collections::BTreeMap;

use proptest::{prelude::*, test_runner::RngSeed};
use weir_core::{
    chain::{ChunkRef, Link, LiveChain, Scope, Summary},
    checkpoint::{CheckpointId, CommitRecord, Manifest, Offset, PartitionState, sha256},
    positions::{Extent, TopicExtent, reconcile},
    recovery::{Committed, Decision, Doubt, Facts, InRedis, decide},
};

fn id(sequence: u64) -> CheckpointId {
    CheckpointId { generation: 1, sequence }
}

fn position(offset: i64) -> PartitionState {
    let (topic, topic_id) = ("t".into(), "A".into());
    PartitionState { topic, topic_id, partition: 0, offset: Offset(offset), watermark: 5, last: None }
}

fn manifest(sequence: u64) -> Manifest {
    Manifest {
        format: 1,
        id: id(sequence),
        parent: None,
        pipeline: String::new(),
        inputs: Vec::new(),
        places: Vec::new(),
        tables: Default::default(),
        division: None,
        share: None,
        outputs: Vec::new(),
        mirror_group: None,
        replayed: Default::default(),
        savepoints: Vec::new(),
        finished: false,
        partitions: vec![position(sequence as i64 * 10)],
        watermark: 0,
        probation: None,
        operators: Vec::new(),
    }
}

fn committed(manifest: &Manifest) -> Committed {
    let bytes = serde_json::to_vec(manifest).unwrap();
    let record =
        CommitRecord { format: 1, deployment: "d".into(), checkpoint: manifest.id, manifest_sha256: sha256(&bytes) };
    Committed { record, manifest: Some(bytes) }
}

fn redis_at(sequence: u64) -> InRedis {
    InRedis::of(&manifest(sequence), &committed(&manifest(sequence)).record.manifest_sha256)
}

fn edited(redis: InRedis) -> InRedis {
    InRedis { offsets: BTreeMap::from([("t:0".into(), "3".into())]), ..redis }
}

#[test]
fn redis_is_judged_against_the_last_commit() {
    let at_five = |redis| decide(Facts { commit: Some(committed(&manifest(5))), redis, manifest_with_parent: None });
    assert_eq!(at_five(redis_at(5)), Ok(Decision::Resume(manifest(5))));
    for behind in [redis_at(4), InRedis::default(), InRedis { offsets: BTreeMap::new(), ..redis_at(5) }] {
        assert_eq!(at_five(behind), Ok(Decision::CatchUp(manifest(5))));
    }
    assert_eq!(at_five(redis_at(6)), Err(Doubt::RedisAhead { redis: id(6), kafka: id(5) }));
    for redis in [redis_at(5), redis_at(4), InRedis::default()] {
        assert_eq!(at_five(edited(redis)), Err(Doubt::OffsetsEdited));
    }
}

#[test]
fn without_a_commit_only_a_clean_slate_is_a_first_start() {
    let uncommitted = |redis, manifest_with_parent| decide(Facts { commit: None, redis, manifest_with_parent });
    assert_eq!(uncommitted(InRedis::default(), None), Ok(Decision::FirstStart));
    assert_eq!(uncommitted(redis_at(1), None), Err(Doubt::CommitsLost { place: "Redis", id: id(1) }));
    assert_eq!(
        uncommitted(InRedis::default(), Some(id(2))),
        Err(Doubt::CommitsLost { place: "the state store", id: id(2) })
    );
    assert_eq!(uncommitted(edited(InRedis::default()), None), Err(Doubt::ForeignOffsets));
}

#[test]
fn a_missing_damaged_or_newer_manifest_stops_the_start() {
    let with = |commit| decide(Facts { commit: Some(commit), redis: redis_at(5), manifest_with_parent: None });
    assert_eq!(with(Committed { manifest: None, ..committed(&manifest(5)) }), Err(Doubt::ManifestMissing(id(5))));
    let damaged = with(Committed { manifest: Some(b"{}".to_vec()), ..committed(&manifest(5)) });
    assert!(damaged.unwrap_err().to_string().contains("hash"));
    let newer = with(committed(&Manifest { format: 99, ..manifest(5) }));
    assert!(newer.unwrap_err().to_string().contains("format 99, from a newer Weir"));
}

#[test]
fn a_loss_is_accepted_only_by_its_own_token() {
    let extent = |first, end| Extent { first: Offset(first), end: Offset(end) };
    let offsets = |id: &str, partitions: &[Extent], token: &str| {
        let topic = TopicExtent { name: "t".into(), id: id.into(), partitions: partitions.to_vec() };
        let positions = reconcile(&[position(10)], &[topic], &[token.to_owned()]).map_err(|loss| loss.to_string())?;
        Ok::<_, String>(positions.iter().map(|position| position.offset.0).collect::<Vec<_>>())
    };
    assert_eq!(offsets("A", &[extent(10, 10), extent(4, 9)], ""), Ok(vec![10, 4]));
    assert!(offsets("A", &[extent(15, 20)], "t:0@9").unwrap_err().contains("offsets 10 to 14 of t:0"));
    assert_eq!(offsets("A", &[extent(15, 20)], "t:0@10"), Ok(vec![15]));
    assert!(offsets("A", &[extent(0, 8)], "").unwrap_err().contains("now ends at 8"));
    assert!(offsets("B", &[extent(0, 20)], "").unwrap_err().ends_with("--accept-loss t@A"));
    assert_eq!(offsets("B", &[extent(0, 20)], "t@A"), Ok(vec![0]));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// The model's state is 1024 entries, one in each slice.
    #[test]
    fn a_chain_always_holds_the_whole_state_and_stays_bounded(
        entry_bytes in prop::sample::select(&[100u32, 2000, 50_000]),
        steps in prop::collection::vec((0..1024usize, 0..200usize, prop::bool::weighted(0.002)), 1..600),
    ) {
        let (mut live, mut written) = (LiveChain::default(), [0; 1024]);
        let size = u64::from(entry_bytes) * 1024;
        for (sequence, (from, changes, restart)) in (1..).zip(steps) {
            let scope = live.next_scope(1);
            let in_scope = |entry: usize| match scope {
                Scope::Full => true,
                Scope::Delta { first, end, .. } => (first..end).contains(&(entry as u32)) || (from..from + changes).contains(&entry),
            };
            let count = (0..1024).filter(|&entry| in_scope(entry)).map(|entry| written[entry] = sequence).count() as u32;
            prop_assert!(sequence == 1 || size < 1 << 20 || count < 1024, "a large shard was written at once");
            let chunks = (count > 0).then_some(ChunkRef { file: 0, offset: 0, len: count * entry_bytes, crc32: 0 });
            let link = Link { checkpoint: id(sequence), state_version: 1, chunks: chunks.into_iter().collect() };
            live.append(scope, link, Summary { full: scope == Scope::Full, size });

            let links = &live.chain().links;
            prop_assert!(written.iter().all(|&sequence| links.iter().any(|link| link.checkpoint == id(sequence))));
            prop_assert!(links.iter().map(Link::bytes).sum::<u64>() < 6 * size);
            if restart {
                live = LiveChain::new(live.chain().clone());
            }
        }
    }
}
