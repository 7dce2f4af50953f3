//! A task's ends of the exchange topic. Packets are written in its transactions, and read as its source is.

use std::{collections::VecDeque, time::Duration};

use weir_core::{
    Millis,
    checkpoint::Offset,
    packet::{Header, Packet},
    pipeline::exchange_topic,
    tasks::{Inbox, Seat, Share},
    time::Notice,
};
use weir_io::{
    Fault, OrFault, Result,
    kafka::{Event, Kafka, Outgoing, Reader, Writer},
};

use crate::flow::Arrivals;

/// How long the broker may hold a fetch that finds nothing.
const PATIENCE: Duration = Duration::from_millis(500);
/// A task that is so many checkpoints ahead of another in a back-fill waits for it, which bounds the open windows.
const MOST_CHECKPOINTS_AHEAD: usize = 3;

pub struct Receiver {
    reader: Box<dyn Reader>,
    seat: Seat,
    topic: String,
    pub inbox: Inbox,
    /// This task's [pace](Notice::pace) at its last barriers that followed input.
    paces: VecDeque<Millis>,
}

impl Receiver {
    pub fn open(cluster: &dyn Kafka, pipeline: &str, Share { seat, inbox, .. }: &Share) -> Result<Self> {
        let topic = exchange_topic(pipeline);
        let mut reader = cluster.reader(&[(&topic, seat.task as i32)], PATIENCE, 1)?;
        reader.resume(&[(0, inbox.offset)])?;
        Ok(Self { reader, seat: *seat, topic, inbox: inbox.clone(), paces: VecDeque::new() })
    }

    /// About up to so many records and bytes. None if there was no packet. One that says nothing new is only counted.
    pub fn read(&mut self, (most, most_bytes): (usize, usize), mut wait: Duration) -> Result<Option<Vec<Arrivals>>> {
        let Self { reader, seat, topic, inbox, .. } = self;
        let (mut all, mut packets) = (Vec::from_iter((0..inbox.heard.len()).map(Arrivals::at)), 0);
        let lost = || {
            Fault::fatal(format_args!(
                "{topic}:{} lacks records that other tasks have sent this one: it was cut, or Kafka has lost them. Go on \
                 from a savepoint or a restore point, or reset the offsets",
                seat.task
            ))
        };
        let has_room = |all: &[Arrivals]| all.iter().all(|own| own.records < most && own.bytes < most_bytes);
        while has_room(&all) {
            let events = reader.poll(1, std::mem::take(&mut wait), &mut |_, event| {
                let record = match event {
                    Event::Record(record) => record,
                    Event::End(_) => return Ok(()),
                    Event::OutOfRange => return Err(lost()),
                };
                let (bytes, place) = (record.value().unwrap_or_default(), || format!("{topic} at {}", record.offset()));
                let header = Header::read(bytes).ok_or("it is no packet of Weir's");
                let header =
                    header.or_else(|why| Err(why).or_fatal(place()))?.or_else(|newer| Err(newer).or_fatal(place()))?;
                let (cut, from) = (usize::from(header.cut), usize::from(header.from));
                let heard = inbox.heard.get_mut(cut).and_then(|heard| heard.get_mut(from));
                let heard = heard.filter(|_| inbox.received[from] == header.sequence).ok_or_else(lost)?;
                if std::mem::replace(heard, header.notice) != header.notice {
                    all[cut].notices.push((from as u32, header.notice));
                }
                if header.records > 0 {
                    all[cut].push(bytes, header.records as usize);
                }
                inbox.received[from] += 1;
                (inbox.offset, packets) = (Offset(record.offset().0 + 1), packets + 1);
                Ok(())
            })?;
            if events == 0 {
                break;
            }
        }
        all.retain(|own| own.records > 0 || !own.notices.is_empty());
        Ok((packets > 0).then_some(all))
    }

    pub fn note_pace(&mut self, pace: Millis) {
        self.paces.push_back(pace);
        self.paces.drain(..self.paces.len().saturating_sub(MOST_CHECKPOINTS_AHEAD));
    }

    /// A task that has read all that there is waits for no other.
    pub fn is_ahead(&self) -> bool {
        let others = (0..).zip(&self.inbox.heard[0]).filter(|&(task, _)| task != self.seat.task);
        let slowest = others.map(|(_, notice)| notice.pace).min().unwrap_or(Millis::MAX);
        self.paces.len() == MOST_CHECKPOINTS_AHEAD && self.paces.iter().all(|&own| slowest < own && own < Millis::MAX)
    }
}

pub struct Sender {
    seat: Seat,
    topic: String,
    pub sent: Vec<u64>,
    /// By cut and then by task, the last notice in this attempt.
    told: Vec<Vec<Option<Notice>>>,
}

impl Sender {
    pub fn new(pipeline: &str, Share { seat, sent, watermarks, .. }: &Share) -> Self {
        let told = vec![vec![None; sent.len()]; watermarks.len()];
        Self { seat: *seat, topic: exchange_topic(pipeline), sent: sent.clone(), told }
    }

    pub fn send(&mut self, writer: &mut dyn Writer, packet: &mut Packet) -> Result<()> {
        let (topic, lane, to) = (writer.topic(&self.topic, self.seat.tasks as i32)?, packet.to, packet.to as usize);
        self.told[usize::from(packet.cut)][to] = Some(packet.notice);
        let value = Some(packet.seal(self.seat.task, self.sent[to]));
        self.sent[to] += 1;
        writer.send(Outgoing { topic, lane, timestamp: None, key: None, value, headers: &mut std::iter::empty() })
    }

    /// Gives each cut's notice to the tasks that have not had it. No reader could see it before the commit, so once for
    /// each is enough.
    pub fn tell(&mut self, writer: &mut dyn Writer, notices: impl Iterator<Item = Notice>) -> Result<()> {
        for (cut, notice) in notices.enumerate() {
            for to in 0..self.seat.tasks {
                if to != self.seat.task && self.told[cut][to as usize] != Some(notice) {
                    self.send(writer, &mut Packet::new(to, cut as u8, notice))?;
                }
            }
        }
        Ok(())
    }
}
