//! Records and their edits come out of a packet as they went in, and a damaged packet names nothing that is not there.

use weir_core::{
    batch::{Batch, Edit, Origin, Partition, Span},
    checkpoint::Offset,
    packet::{Header, Packer, Unpacker},
    time::Notice,
};

use crate::input::Input;

const IDS: [&str; 2] = ["first", "second"];

pub fn check(bytes: &[u8]) {
    let sent = batch(&mut Input(bytes));
    let packets = pack(&sent);
    let header = |packet: &Vec<u8>| Header::read(packet).unwrap().unwrap();
    assert_eq!(packets.iter().map(|packet| header(packet).records as usize).sum::<usize>(), sent.records.len());
    assert_eq!(Vec::from_iter(packets.iter().flat_map(|packet| show(&unpack(packet).unwrap()))), show(&sent));
    unpack(bytes).iter().for_each(|damaged| drop(show(damaged)));
}

fn batch(input: &mut Input) -> Batch {
    let mut batch = Batch::new([0, 1, 300].map(|number| Partition { topic: 0, topic_name: "t".into(), number }).into());
    batch.paths = vec![vec!["a".into()], vec!["a".into(), "é".into()]];
    while !input.0.is_empty() {
        let origin = Origin { partition: u32::from(input.byte() % 3), offset: Offset(input.byte().into()) };
        let [key, value] = [(); 2].map(|()| batch.arena.push_bytes((input.byte() > 9).then(|| input.bytes(200))));
        batch.push_read(origin, input.byte().into(), key, value, Span::NULL);
        let mut last_edit = None;
        for _ in 0..input.byte() % 4 {
            let (path, value) = (u32::from(input.byte() % 2), batch.arena.push_bytes(Some(input.bytes(20))));
            batch.edits.push(Edit { path, value, previous: last_edit.replace(batch.edits.len() as u32) });
        }
        let record = batch.records.last_mut().unwrap();
        (record.last_edit, record.maker) = (last_edit, Some(u16::from(input.byte() % 5)).filter(|&maker| maker < 2));
    }
    batch
}

fn pack(batch: &Batch) -> Vec<Vec<u8>> {
    let (mut packer, mut packets) = (Packer::new(1, 0, Notice::at(0), 0), Vec::new());
    assert!((0..batch.records.len() as u32).all(|record| packer.add(batch, record, &IDS, &mut packets)));
    packer.finish(Notice::at(1), &mut packets);
    (0..).zip(packets).map(|(sequence, mut packet)| packet.seal(0, sequence).to_vec()).collect()
}

fn unpack(packet: &[u8]) -> Option<Batch> {
    let mut batch = Batch::default();
    let mut unpacker = Unpacker { topic_of: &|_| Some(0), ids: &IDS, partitions: Vec::new(), changes: Vec::new() };
    unpacker.read(&mut batch, packet)?;
    for changes in unpacker.changes {
        batch.records[changes.record as usize].last_edit = changes.edits.last();
    }
    batch.partitions = unpacker.partitions.into();
    Some(batch)
}

fn show(batch: &Batch) -> Vec<String> {
    let edit = |index: u32| batch.edits[index as usize];
    let shown = batch.records.iter().map(|record| {
        let origin = record.origin.map(|own| (&batch.partitions[own.partition as usize], own.offset));
        let cells = [record.key, record.value].map(|span| batch.arena.bytes(span));
        let edits = std::iter::successors(record.last_edit.map(edit), |later| later.previous.map(edit));
        let edits = Vec::from_iter(edits.map(|own| (&batch.paths[own.path as usize], batch.arena.bytes(own.value))));
        format!("{:?}", (origin, record.maker, record.timestamp, cells, edits))
    });
    shown.collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let contents = Vec::from_iter((0..=255).chain(0..=255).map(|byte: u8| byte.wrapping_mul(37) % 23));
    pack(&batch(&mut Input(&contents))).into_iter().chain([contents]).collect()
}
