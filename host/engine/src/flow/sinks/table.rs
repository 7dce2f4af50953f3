//! Hands records to table sinks.

use weir_core::batch::{Batch, Parcel, Span, Stage};
use weir_formats::unpack;
use weir_io::{Fault, Result, lake::Draft};
use weir_wit::change::Op;

use super::Packing;
use crate::{Plan, flow::intake, plan::SinkPlan};

impl Packing<'_> {
    pub(super) async fn for_table(&mut self, sink: &SinkPlan, mut records: Vec<u32>) -> Result<()> {
        if !self.batch.forms.is_empty() {
            records.iter().try_for_each(|&record| self.stop_at_truncate(record, &sink.spec))?;
            records.retain(|&record| {
                let unpacked = unpack(self.batch, record);
                unpacked.map_err(|why| self.refuse(record, ("decode", why))).is_ok()
            });
        }
        if !self.is_offline() {
            let table = self.setting.outlets.tables[self.drafts.len()].clone();
            self.drafts.push(table.draft(self.batch, records));
            return Ok(());
        }
        let topic = self.open_topic(&sink.spec.to_string()).await?.map_err(|(_, why)| Fault::fatal(why))?;
        for record in records {
            let own = self.batch.records[record as usize];
            let is_gone = sink.upserts && self.batch.op(record) == Some(Op::Delete);
            let value = if is_gone { Span::NULL } else { own.value };
            self.batch.parcels.push(Parcel { record, topic, key: own.key, value, headers: own.headers });
        }
        Ok(())
    }
}

/// Writes a batch's rows, in its turn. A record that a table refuses is taken from every sink.
pub async fn write_tables(plan: &Plan, batch: &mut Batch, mut drafts: Vec<Box<dyn Draft>>) -> Result<()> {
    let mut is_refused = vec![true; batch.records.len()];
    batch.live.iter().for_each(|&record| is_refused[record as usize] = false);
    loop {
        let before = batch.dead_letters.len();
        for draft in &mut drafts {
            for (record, (reason, message)) in draft.settle(batch, &is_refused).await? {
                if !std::mem::replace(&mut is_refused[record as usize], true) {
                    match intake::undecodable(plan, batch, record) {
                        Some(why) => batch.reject(record, Stage::Source, "decode", why),
                        None => batch.reject(record, Stage::Sink, reason, message),
                    }
                }
            }
        }
        if batch.dead_letters.len() == before {
            break;
        }
        batch.live.retain(|&record| !is_refused[record as usize]);
        batch.parcels.retain(|parcel| !is_refused[parcel.record as usize]);
    }
    for draft in drafts {
        draft.write().await?;
    }
    Ok(())
}
