//! Fields come in any order, and any number of times: the last counts, but messages merge and lists join.

use std::collections::{HashMap, HashSet};

use jiff::civil;
use prost_reflect::DynamicMessage;
use weir_core::{
    Millis,
    batch::MAX_RECORD_BYTES,
    schema::{Integer, Meaning, Member, Node, NodeId, Schema, Shape, Wire},
};
use weir_wit::{Cell, Kind};

use super::{
    DELIMITED, EIGHT_BYTES, END_GROUP, FOUR_BYTES, START_GROUP, VARINT, bare_wire_type, well_known, wire_type,
};
use crate::{
    MAX_DEPTH, json,
    pick::{Pick, Picked},
    scalar::{self, DAY, SECOND},
    varint::{self, Result},
};

const WRONG_TYPE: &str = "a field is not of its type in the schema";

pub fn to_json(schema: &Schema, body: &[u8], out: &mut Vec<u8>) -> std::result::Result<(), String> {
    Ok(Reader { schema, end: out.len() + MAX_RECORD_BYTES }.value(schema.root, &[Raw::of(body)], 0, out)?)
}

#[inline]
pub fn pick<'t>(
    schema: &Schema,
    body: &[u8],
    pick: &Pick<'t>,
    picked: &mut Picked<'t>,
) -> std::result::Result<(), String> {
    Ok(Reader { schema, end: MAX_RECORD_BYTES }.pick(schema.root, &[Raw::of(body)], pick, 0, picked)?)
}

/// One occurrence of a field.
#[derive(Clone, Copy, Default)]
pub(super) struct Raw<'a> {
    /// Its number, and later its place among the message's members.
    pub field: u32,
    wire_type: u8,
    number: u64,
    pub bytes: &'a [u8],
}

type Fields<'a> = smallvec::SmallVec<Raw<'a>, 12>;

impl<'a> Raw<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        Self { wire_type: DELIMITED as u8, bytes, ..Self::default() }
    }

    #[inline(always)]
    pub fn next(rest: &mut &'a [u8]) -> Result<Self> {
        let (field, wire_type) = read_tag(rest)?;
        let raw = Self::untagged(wire_type, rest).or_else(|why| {
            *rest = after_group(field, rest, 0).filter(|_| wire_type == START_GROUP).ok_or(why)?;
            Ok(Self { wire_type: START_GROUP as u8, ..Self::default() })
        });
        raw.map(|raw| Self { field, ..raw })
    }

    #[inline(always)]
    fn untagged(wire_type: u64, rest: &mut &'a [u8]) -> Result<Self> {
        let (number, bytes) = match wire_type {
            VARINT => (varint::read(rest)?, &[][..]),
            DELIMITED => (0, varint::read(rest).and_then(|length| varint::take(rest, length))?),
            EIGHT_BYTES => (u64::from_le_bytes(varint::take_array(rest)?), &[][..]),
            FOUR_BYTES => (u32::from_le_bytes(varint::take_array(rest)?).into(), &[][..]),
            _ => return Err("a field has an unknown wire type"),
        };
        Ok(Self { field: 0, wire_type: wire_type as u8, number, bytes })
    }

    #[inline(always)]
    fn expect(self, wire_type: u64) -> Result<Self> {
        if u64::from(self.wire_type) == wire_type { Ok(self) } else { Err(WRONG_TYPE) }
    }
}

/// A field's number and its wire type.
#[inline(always)]
fn read_tag(rest: &mut &[u8]) -> Result<(u32, u64)> {
    let tag =
        u32::try_from(varint::read(rest)?).ok().filter(|tag| tag >> 3 > 0).ok_or("a field has no valid number")?;
    Ok((tag >> 3, u64::from(tag & 7)))
}

/// What follows a group that has just started. None is read, but a writer's schema may have one that this lacks.
#[cold]
fn after_group(group: u32, mut rest: &[u8], depth: usize) -> Option<&[u8]> {
    loop {
        match read_tag(&mut rest).ok()? {
            (field, END_GROUP) => return (field == group).then_some(rest),
            (field, START_GROUP) if depth < MAX_DEPTH => rest = after_group(field, rest, depth + 1)?,
            (_, wire_type) => _ = Raw::untagged(wire_type, &mut rest).ok()?,
        }
    }
}

/// Shows each field of a message that came in these parts.
#[inline(always)]
fn each_field<'a>(parts: &[Raw<'a>], mut visit: impl FnMut(Raw<'a>)) -> Result<()> {
    for part in parts {
        let mut rest = part.expect(DELIMITED)?.bytes;
        while !rest.is_empty() {
            visit(Raw::next(&mut rest)?);
        }
    }
    Ok(())
}

/// The last of each of the fields 1 to `N`.
#[inline]
fn first_fields<'a, const N: usize>(parts: &[Raw<'a>]) -> Result<[Option<Raw<'a>>; N]> {
    let mut fields = [None; N];
    each_field(parts, |raw| fields.get_mut(raw.field as usize - 1).into_iter().for_each(|field| *field = Some(raw)))?;
    Ok(fields)
}

/// The occurrences of the wanted members, in the members' order. Of a oneof, only those since another member was set.
#[inline(always)]
fn collect<'a>(
    members: &[Member],
    parts: &[Raw<'a>],
    is_wanted: impl Fn(usize) -> bool,
    fields: &mut Fields<'a>,
) -> Result<()> {
    let (mut is_sorted, mut has_oneof) = (true, false);
    each_field(parts, |raw| {
        let guess = Some(raw.field as usize - 1)
            .filter(|&place| members.get(place).is_some_and(|member| member.number == raw.field));
        let Some(place) = guess.or_else(|| members.binary_search_by_key(&raw.field, |member| member.number).ok())
        else {
            return;
        };
        has_oneof |= members[place].oneof.is_some();
        if is_wanted(place) || members[place].oneof.is_some() {
            is_sorted &= fields.last().is_none_or(|last| last.field <= place as u32);
            fields.push(Raw { field: place as u32, ..raw });
        }
    })?;
    if has_oneof {
        let oneof = |raw: &Raw| members[raw.field as usize].oneof.as_deref();
        // From the end: each oneof's last member, until another is met.
        let mut last = HashMap::new();
        fields.reverse();
        fields.retain(|raw| {
            oneof(raw).is_none_or(|oneof| {
                let member = last.entry(oneof).or_insert(Some(raw.field));
                *member = member.filter(|&member| member == raw.field);
                member.is_some()
            })
        });
        fields.reverse();
    }
    if !is_sorted {
        fields.sort_by_key(|raw| raw.field);
    }
    Ok(())
}

/// Takes the occurrences of the member at this place off the front.
#[inline(always)]
fn occurrences<'f, 'a>(fields: &mut &'f [Raw<'a>], place: usize) -> &'f [Raw<'a>] {
    let count = fields.iter().take_while(|raw| raw.field as usize == place).count();
    fields.split_off(..count).expect("they were counted")
}

struct Reader<'s> {
    schema: &'s Schema,
    /// How long the output may grow.
    end: usize,
}

impl Reader<'_> {
    fn pick<'t>(&self, id: NodeId, raws: &[Raw], pick: &Pick<'t>, depth: usize, picked: &mut Picked<'t>) -> Result<()> {
        match (pick, self.schema.not_null(id).map(|id| &self.schema.nodes[id].shape)) {
            (Pick::Whole(tree) | Pick::Text(tree) | Pick::EventTime(tree, _), _) => {
                self.value(id, raws, depth, &mut picked.json).map(|()| picked.end(tree))
            }
            (Pick::Members(picks), Some(Shape::Record(members))) if !raws.is_empty() => {
                let mut fields = Fields::new();
                collect(members, raws, |place| !matches!(picks[place], Pick::Nothing), &mut fields)?;
                let mut fields = &fields[..];
                for (place, (member, pick)) in members.iter().zip(picks).enumerate() {
                    match (pick, occurrences(&mut fields, place)) {
                        (Pick::Nothing, _) => {}
                        (_, []) if member.oneof.is_some() => {}
                        (Pick::Text(tree), [.., last]) => picked.text(tree, last.expect(DELIMITED)?.bytes)?,
                        (Pick::EventTime(..), own @ [_, ..]) if picked.set_event_time(millis(own)) => {}
                        (Pick::Whole(tree) | Pick::Text(tree) | Pick::EventTime(tree, _), own) => {
                            self.member(member, own, depth + 1, &mut picked.json).map(|()| picked.end(tree))?
                        }
                        (_, own) => self.pick(member.node, own, pick, depth + 1, picked)?,
                    }
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn member(&self, member: &Member, raws: &[Raw], depth: usize, out: &mut Vec<u8>) -> Result<()> {
        match (member.default.as_ref().filter(|_| raws.is_empty()), self.schema.not_null(member.node)) {
            (Some(serde_json::Value::String(default)), Some(id)) => {
                write_default(&self.schema.nodes[id].shape, default, out)
            }
            _ => self.value(member.node, raws, depth, out),
        }
    }

    /// With no occurrence, it is null if it can be, or else its type's zero.
    fn value(&self, id: NodeId, raws: &[Raw], depth: usize, out: &mut Vec<u8>) -> Result<()> {
        if depth > MAX_DEPTH || out.len() > self.end {
            return Err("it is nested more than 100 deep, or is larger than 64 MiB as JSON");
        }
        let node = &self.schema.nodes[id];
        match (node.meaning, &node.shape) {
            (_, Shape::Union(_)) if raws.is_empty() => out.extend_from_slice(b"null"),
            (_, Shape::Union(_)) => self.value(self.schema.not_null(id).ok_or(WRONG_TYPE)?, raws, depth, out)?,
            (Meaning::Plain, Shape::Record(members)) => {
                let mut fields = Fields::new();
                collect(members, raws, |_| true, &mut fields)?;
                let mut fields = &fields[..];
                out.push(b'{');
                for (place, member) in members.iter().enumerate() {
                    let own = occurrences(&mut fields, place);
                    if member.oneof.is_none() || !own.is_empty() {
                        json::write_name(&member.name, out);
                        self.member(member, own, depth + 1, out)?;
                    }
                }
                out.push(b'}');
            }
            (_, Shape::Array(items)) => self.list(*items, raws, depth + 1, out)?,
            (_, Shape::Map(keys, values)) => self.map(*keys, *values, raws, depth + 1, out)?,
            (Meaning::Plain, shape) => write_scalar(shape, raws.last(), out)?,
            _ => write_message(node, raws, out)?,
        }
        Ok(())
    }

    fn list(&self, items: NodeId, raws: &[Raw], depth: usize, out: &mut Vec<u8>) -> Result<()> {
        let own = wire_type(&self.schema.nodes[items]);
        out.push(b'[');
        let mut item = |raw| {
            json::separate(b'[', out);
            self.value(items, &[raw], depth, out)
        };
        for &raw in raws {
            let (is_packed, mut packed) = (own != DELIMITED && u64::from(raw.wire_type) == DELIMITED, raw.bytes);
            while is_packed && !packed.is_empty() {
                item(Raw::untagged(own, &mut packed)?)?;
            }
            if !is_packed {
                item(raw)?;
            }
        }
        out.push(b']');
        Ok(())
    }

    fn map(&self, keys: NodeId, values: NodeId, raws: &[Raw], depth: usize, out: &mut Vec<u8>) -> Result<()> {
        let (mut entries, mut seen) = (Vec::new(), HashSet::new());
        for &raw in raws.iter().rev() {
            let (mut key, mut value, mut name) = (None, smallvec::SmallVec::<_, 1>::new(), Vec::new());
            each_field(&[raw], |raw| match raw.field {
                1 => key = Some(raw),
                2 => value.push(raw),
                _ => {}
            })?;
            self.value(keys, key.as_slice(), depth, &mut name)?;
            entries.extend(seen.insert(name.clone()).then_some((name, value)));
        }
        out.push(b'{');
        for (name, value) in entries.iter().rev() {
            json::separate(b'{', out);
            let quote: &[u8] = if name[0] == b'"' { b"" } else { b"\"" };
            [quote, name, quote, b":"].iter().for_each(|text| out.extend_from_slice(text));
            self.value(values, value.as_slice(), depth, out)?;
        }
        out.push(b'}');
        Ok(())
    }
}

#[inline]
fn write_scalar(shape: &Shape, raw: Option<&Raw>, out: &mut Vec<u8>) -> Result<()> {
    let Raw { number, bytes, .. } = raw.map_or(Ok(Raw::default()), |raw| raw.expect(bare_wire_type(shape)))?;
    let mut integer = |number: i64| scalar::write_integer(Meaning::Plain, number, out);
    match shape {
        Shape::Integer(Integer { wire: Wire::Zigzag, bits: 32, .. }) => {
            integer(varint::unzigzag((number as u32).into()))
        }
        Shape::Integer(Integer { wire: Wire::Zigzag, .. }) => integer(varint::unzigzag(number)),
        Shape::Integer(Integer { bits: 32, is_signed: true, .. }) => integer((number as i32).into()),
        Shape::Integer(Integer { bits: 32, .. }) => integer((number as u32).into()),
        Shape::Integer(Integer { is_signed: true, .. }) => integer(number as i64),
        Shape::Integer(_) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Shape::Bool => out.extend_from_slice(if number == 0 { b"false" } else { b"true" }),
        Shape::Float => scalar::write_float(f32::from_bits(number as u32), out),
        Shape::Double => scalar::write_float(f64::from_bits(number), out),
        Shape::Enum(symbols) => match symbols.iter().find(|(own, _)| *own == number as i32) {
            Some((_, name)) => json::write_text(name, out),
            None => integer((number as i32).into()),
        },
        Shape::Text => json::write(Cell::new(Kind::Text, bytes), out).map_err(|_| "a string is not UTF-8")?,
        _ => scalar::write_bytes(Meaning::Plain, bytes, out)?,
    }
    Ok(())
}

/// Of a message that is one value to operators.
fn write_message(node: &Node, raws: &[Raw], out: &mut Vec<u8>) -> Result<()> {
    let long = |raw: Option<Raw>| raw.map_or(Ok(0), |raw| raw.expect(VARINT).map(|raw| raw.number as i64));
    let integer = |raw| long(raw).map(|number| i128::from(number as i32));
    if node.meaning == Meaning::WellKnown {
        let bytes: Vec<u8> = raws.iter().flat_map(|raw| raw.bytes).copied().collect();
        let message = DynamicMessage::decode(well_known(node), &*bytes).map_err(|_| "a well-known type is damaged")?;
        return serde_json::to_writer(out, &message).map_err(|_| "a well-known type has no JSON form");
    }
    let [first, second, third, fourth] = first_fields(raws)?;
    let count = match node.meaning {
        Meaning::Wrapper => return write_scalar(&node.shape, first.as_ref(), out),
        Meaning::ScaledDecimal => {
            return scalar::write_decimal(first.unwrap_or_default().bytes, integer(third)? as i64, out);
        }
        Meaning::Date => {
            let [year, month, day] = [integer(first)?, integer(second)?, integer(third)?];
            let date = || civil::Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok();
            let Some(date) = date() else {
                // Such as a month and a year, with no day.
                out.extend_from_slice(format!(r#"{{"year":{year},"month":{month},"day":{day}}}"#).as_bytes());
                return Ok(());
            };
            date.duration_since(civil::date(1970, 1, 1)).as_nanos() / DAY
        }
        Meaning::Time { .. } => {
            ((integer(first)? * 60 + integer(second)?) * 60 + integer(third)?) * SECOND + integer(fourth)?
        }
        _ => i128::from(long(first)?) * SECOND + integer(second)?,
    };
    scalar::write_time(node.meaning, count, out);
    Ok(())
}

/// Of a `google.protobuf.Timestamp`, unless it is damaged.
#[inline]
fn millis(raws: &[Raw]) -> Option<Millis> {
    let [seconds, nanos] = first_fields(raws).ok()?.map(|raw| raw.unwrap_or_default().expect(VARINT));
    (seconds.ok()?.number as i64)
        .checked_mul(1000)?
        .checked_add((nanos.ok()?.number as i32).div_euclid(1_000_000).into())
}

/// Of a proto2 field, as its descriptor has it.
fn write_default(shape: &Shape, default: &str, out: &mut Vec<u8>) -> Result<()> {
    match shape {
        Shape::Float | Shape::Double => {
            scalar::write_float(default.parse::<f64>().map_err(|_| "a default is no number")?, out)
        }
        Shape::Integer(_) | Shape::Bool if json::validate(default.as_bytes()).is_ok() => {
            out.extend_from_slice(default.as_bytes())
        }
        Shape::Bytes => scalar::write_bytes(Meaning::Plain, default.as_bytes(), out)?,
        _ => json::write_text(default, out),
    }
    Ok(())
}
