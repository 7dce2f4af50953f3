//! Writes keys and values in a schema, which is registered first: the one that they came in, the one that the sink is
//! given, or one that is derived from them.

use std::{collections::HashMap, sync::Arc};

use weir_core::{
    batch::Span,
    format::{Framing, Language, Side},
    schema::{NodeId, Schema},
};
use weir_formats::{
    frame,
    json::Json,
    schema::{self, Deriving, Fit},
};
use weir_io::{Fault, Result};
use weir_wit::{Cell, Kind};

use super::Packing;
use crate::{lock, plan::SinkPlan};

const MOST_REMEMBERED: usize = 1000;

/// The keys or the values of a batch that are written alike.
#[derive(Clone, Copy, PartialEq)]
pub struct Group {
    pub topic: u32,
    pub side: Side,
    pub language: Language,
    pub framing: Framing,
}

#[derive(Clone, Copy)]
pub struct Job {
    /// An index into the batch's.
    pub parcel: usize,
    pub content: Content,
}

/// Schemas are indexes into the batch's.
#[derive(Clone, Copy)]
pub enum Content {
    /// As it was read, with its frame and without.
    Body { schema: u16, body: Span, original: Span },
    /// With the type that it had in its source.
    Json { json: Span, hint: Option<(u16, NodeId)> },
}

/// By a subject's name and language.
#[derive(Default)]
pub struct Subjects(std::sync::Mutex<HashMap<(String, Language), Arc<Subject>>>);

#[derive(Default)]
struct Subject {
    /// Held while it grows.
    derived: tokio::sync::Mutex<Option<Arc<Schema>>>,
    /// The frame of each schema, or the registry's reason to refuse it.
    frames: tokio::sync::Mutex<Vec<(Arc<Schema>, Framing, Frame)>>,
}

type Frame = Result<Arc<[u8]>, String>;

/// A schema to write in, and the frame for it.
struct Outlet {
    schema: Arc<Schema>,
    frame: Arc<[u8]>,
}

impl Packing<'_> {
    pub(super) async fn write_group(&mut self, sink: &SinkPlan, group: Group, jobs: Vec<Job>) -> Result<()> {
        let name = format!("{}-{}", self.batch.topics[group.topic as usize].0, group.side.name());
        let subject = lock(&self.setting.outlets.subjects.0).entry((name.clone(), group.language)).or_default().clone();
        let (mut frames, mut to_encode, mut scratch) = (HashMap::<u16, Frame>::new(), Vec::new(), Vec::new());
        let mut last: Option<(u16, Frame)> = None;
        for job in jobs {
            let Content::Body { schema, body, original } = job.content else {
                to_encode.push(job);
                continue;
            };
            if last.as_ref().is_none_or(|(own, _)| *own != schema) {
                if let std::collections::hash_map::Entry::Vacant(unknown) = frames.entry(schema) {
                    unknown.insert(self.frame(&subject, &name, group, &self.batch.schemas[usize::from(schema)]).await?);
                }
                last = Some((schema, frames[&schema].clone()));
            }
            let (frame, had_prefix) = (&last.as_ref().expect("just set").1, original != body);
            let prefix = &self.batch.arena.get(original).bytes[..original.size() - body.size()];
            match frame {
                Ok(frame) if group.framing == Framing::Prefix && **frame == *prefix => {
                    self.put(group, job, original, None)
                }
                Ok(frame) if group.framing == Framing::Prefix => {
                    let bytes = [frame, self.batch.arena.get(body).bytes].concat();
                    let bytes = self.batch.arena.push_bytes(Some(&bytes));
                    self.put(group, job, bytes, Some(frame));
                }
                Ok(frame) => self.put(group, job, body, Some(frame)),
                // The id that it came with is valid in any subject.
                Err(_) if had_prefix == (group.framing == Framing::Prefix) => self.put(group, job, original, None),
                Err(why) => return Err(refused(&name, why)),
            }
        }
        let Some(&first) = to_encode.first() else { return Ok(()) };

        // A bare record can only be in the schema that its readers have.
        let record = self.batch.parcels[first.parcel].record;
        let of_source =
            self.setting.version.plan.source_schemas[self.batch.topic_of(record)][group.side as usize].clone();
        let given = sink.schemas[group.side as usize].clone().or(of_source.filter(|_| group.framing == Framing::None));
        let given = given.filter(|given| given.language == group.language);
        let (outlet, misfits) = match given {
            Some(schema) => (Some(self.outlet(&subject, &name, group, schema).await?), to_encode),
            None if self.is_offline() && group.language != Language::Connect => (None, to_encode),
            None => return self.write_derived(&subject, &name, group, to_encode).await,
        };
        for job in misfits {
            if let Err(why) =
                outlet.as_ref().map_or(Ok(()), |outlet| self.write(group, job, outlet, Fit::Lenient, &mut scratch))
            {
                let advice = if sink.schemas[group.side as usize].is_none() {
                    ". Give the sink a `schema` or a `format` of its own"
                } else {
                    ""
                };
                self.refuse_job(group, job, format_args!("{why}{advice}"));
            }
            if let (true, Content::Json { json, .. }) = (self.is_offline(), job.content) {
                self.put(group, job, json, None);
            }
        }
        Ok(())
    }

    /// Goes on from the subject's latest schema, so that a restart does not go back to a narrower one.
    async fn write_derived(&mut self, subject: &Subject, name: &str, group: Group, mut jobs: Vec<Job>) -> Result<()> {
        let (mut scratch, is_registered) = (Vec::new(), group.language != Language::Connect);
        if is_registered && group.framing == Framing::None {
            return Err(Fault::fatal(format_args!(
                "{name} has `framing: none`, so it needs a `{}`",
                group.side.setting("schema")
            )));
        }
        let mut derived = subject.derived.lock().await;
        if derived.is_none() && is_registered {
            let message = self.source_of(jobs[0]).and_then(|(schema, node)| schema.nodes[node].name.clone());
            *derived =
                self.setting.version.registry()?.latest(name, group.language, message.as_deref()).await?.map(Arc::new);
        }
        let earlier = derived.clone();
        drop(derived);
        if let Some(schema) = earlier.clone() {
            let outlet = self.outlet(subject, name, group, schema).await?;
            jobs.retain(|&job| self.write(group, job, &outlet, Fit::Exact, &mut scratch).is_err());
        }
        if jobs.is_empty() {
            return Ok(());
        }

        let mut derived = subject.derived.lock().await;
        let (mut wider, mut problems) = self.derive(group, derived.as_deref(), &jobs);
        if let Some(schema) = wider.take().map(Arc::new) {
            let outlet = self.outlet(subject, name, group, schema.clone()).await?;
            *derived = Some(schema);
            drop(derived);
            for (&job, problem) in jobs.iter().zip(&mut problems).filter(|(_, problem)| problem.is_none()) {
                *problem = self.write(group, job, &outlet, Fit::Exact, &mut scratch).err();
            }
        }
        for (job, mut problem) in jobs.into_iter().zip(problems).filter(|(_, problem)| problem.is_some()) {
            // In Connect's JSON each record can have a schema of its own.
            if !is_registered && let (Some(schema), _) = self.derive(group, None, &[job]) {
                problem = self
                    .write(group, job, &Outlet { schema: Arc::new(schema), frame: [].into() }, Fit::Exact, &mut scratch)
                    .err();
            }
            problem.inspect(|why| self.refuse_job(group, job, format_args!("{why}. No schema can be derived for it")));
        }
        Ok(())
    }

    /// A schema that some of the jobs fit, and for each of the others why it does not.
    fn derive(&self, group: Group, earlier: Option<&Schema>, jobs: &[Job]) -> (Option<Schema>, Vec<Option<String>>) {
        let mut deriving = Deriving::new(group.language, earlier);
        let mut add =
            |job: Job| deriving.add(&self.parse(job)?, self.source_of(job)).map_err(|misfit| misfit.to_string());
        // Twice, since a type that is promoted for one value may no longer hold an earlier one.
        jobs.iter().for_each(|&job| _ = add(job));
        let added: Vec<_> = jobs.iter().map(|&job| add(job)).collect();
        let schema = deriving.finish();
        let check = |(&job, added): (&Job, Result<(), String>)| {
            let schema = added.and(schema.as_ref().map_err(String::clone))?;
            schema::encode(schema, &self.parse(job)?, Fit::Exact, &mut Vec::new()).map_err(|misfit| misfit.to_string())
        };
        let problems: Vec<_> = jobs.iter().zip(added).map(|each| check(each).err()).collect();
        (schema.ok().filter(|_| problems.contains(&None)), problems)
    }

    fn source_of(&self, job: Job) -> Option<(&Schema, NodeId)> {
        let Content::Json { hint: Some((schema, node)), .. } = job.content else { return None };
        Some((&self.batch.schemas[usize::from(schema)], node))
    }

    fn parse(&self, job: Job) -> Result<Json<'_>, String> {
        let Content::Json { json, .. } = job.content else { unreachable!("a body is not encoded") };
        Json::parse(self.batch.arena.get(json).bytes).map_err(|why| format!("it is not JSON: {why}"))
    }

    fn write(
        &mut self,
        group: Group,
        job: Job,
        outlet: &Outlet,
        fit: Fit,
        scratch: &mut Vec<u8>,
    ) -> Result<(), String> {
        self.check_room().map_err(|(_, why)| why)?;
        scratch.clear();
        scratch.extend_from_slice(if group.framing == Framing::Prefix { &outlet.frame } else { &[] });
        schema::encode(&outlet.schema, &self.parse(job)?, fit, scratch).map_err(|misfit| misfit.to_string())?;
        if scratch.len() > weir_core::batch::MAX_RECORD_BYTES {
            return Err("it would be larger than 64 MiB".into());
        }
        let kind = if group.language == Language::Connect { Kind::Json } else { Kind::Bytes };
        let bytes = self.batch.arena.push(Cell::new(kind, scratch));
        self.put(group, job, bytes, Some(&outlet.frame));
        Ok(())
    }

    /// With a frame, the header for one is set or removed.
    #[inline]
    fn put(&mut self, group: Group, job: Job, bytes: Span, frame: Option<&[u8]>) {
        let (parcel, arena, name) =
            (&mut self.batch.parcels[job.parcel], &mut self.batch.arena, frame::HEADERS[group.side as usize]);
        *[&mut parcel.key, &mut parcel.value][group.side as usize] = bytes;
        let wanted = frame.filter(|frame| group.framing == Framing::Header && !frame.is_empty());
        if frame.is_some() && arena.bytes(arena.header(parcel.headers, name)) != wanted {
            let value = wanted.map_or(Span::MISSING, |frame| arena.push_bytes(Some(frame)));
            parcel.headers = arena.replace_header(parcel.headers, name.as_bytes(), value);
        }
    }

    fn refuse_job(&mut self, group: Group, job: Job, why: impl std::fmt::Display) {
        let (record, topic) = (self.batch.parcels[job.parcel].record, &self.batch.topics[group.topic as usize].0);
        self.refuse(
            record,
            ("encode", format!("its {} does not fit the schema for {topic}: {why}", group.side.name())),
        );
    }

    async fn outlet(&self, subject: &Subject, name: &str, group: Group, schema: Arc<Schema>) -> Result<Outlet> {
        Ok(Outlet {
            frame: self.frame(subject, name, group, &schema).await?.map_err(|why| refused(name, &why))?,
            schema,
        })
    }

    /// Empty where records have none.
    async fn frame(&self, subject: &Subject, name: &str, group: Group, schema: &Arc<Schema>) -> Result<Frame> {
        if group.framing == Framing::None || group.language == Language::Connect || self.is_offline() {
            return Ok(Ok([].into()));
        }
        let mut frames = subject.frames.lock().await;
        if let Some((.., frame)) =
            frames.iter().rfind(|(own, framing, _)| Arc::ptr_eq(own, schema) && *framing == group.framing)
        {
            return Ok(frame.clone());
        }
        let frame = self.setting.version.registry()?.register(name, schema, group.framing).await?.map(Arc::from);
        frame.as_ref().err().inspect(|why| tracing::warn!("the schema registry refuses a schema for {name}: {why}"));
        if frames.len() == MOST_REMEMBERED {
            frames.clear();
        }
        frames.push((schema.clone(), group.framing, frame.clone()));
        Ok(frame)
    }
}

fn refused(subject: &str, why: &str) -> Fault {
    Fault::fatal(format_args!(
        "the schema registry refuses the schema for {subject}: {why}. Give the sink a `schema` that it takes, or change that \
         subject's compatibility"
    ))
}
