//! Sends dead letters through a running flow. The checkpoint that commits their output also lists them as replayed.

use weir_core::{
    batch::Batch,
    replay::{Outcome, Replayed},
};
use weir_io::Fault;

use super::{committer::Mark, handle::Reply};
use crate::{
    Error,
    dead_letters::{Letter, push_return},
    flow::{BATCH_BYTES, Flow},
};

/// A replay that waits for its commit.
pub struct Replaying {
    /// For each letter. None for one that is on its way.
    outcomes: Vec<Option<Outcome>>,
    reply: Reply<Vec<Outcome>>,
}

impl Replaying {
    /// Also gives the batches to submit, and adds their letters to `replayed`.
    pub fn begin(
        flow: &Flow<Mark>,
        letters: Vec<Letter>,
        replayed: &mut Replayed,
        reply: Reply<Vec<Outcome>>,
    ) -> (Self, Vec<Batch>) {
        let (mut batches, most) = (Vec::<Batch>::new(), flow.setting.gauges.batch_size.records());
        let mut homes: Vec<_> = letters.iter().map(|letter| &letter.home).collect();
        homes.dedup();
        homes.iter().for_each(|(home, first)| replayed.forget_before(home, *first));
        let send = |letter: &Letter| {
            if replayed.has(&letter.home.0, letter.offset) {
                return Some(Outcome::Refused("it has been replayed already".into()));
            }
            if batches.last().is_none_or(|batch| batch.records.len() >= most || batch.arena.0.len() >= BATCH_BYTES) {
                batches.push(Batch::new(flow.partitions.clone()));
            }
            let pushed = push_return(&flow.setting.version.plan, batches.last_mut().expect("just made"), letter);
            pushed.map(|()| replayed.add(&letter.home.0, letter.offset)).err().map(Outcome::Refused)
        };
        let outcomes = letters.iter().map(send).collect();
        batches.retain(|batch| !batch.records.is_empty());
        (Self { outcomes, reply }, batches)
    }

    /// `sent` are the outcomes of those that were on their way.
    pub fn report(self, sent: Vec<Outcome>) {
        let mut sent = sent.into_iter();
        _ = self.reply.send(Ok(self
            .outcomes
            .into_iter()
            .filter_map(|outcome| outcome.or_else(|| sent.next()))
            .collect()));
    }

    pub fn fail(self, error: Error) {
        let advice = "The pipeline goes on from its last checkpoint. It is safe to ask again: none is replayed twice";
        _ = self.reply.send(Err(Fault::fatal(format_args!("the replay failed: {error}\n  {advice}")).into()));
    }
}
