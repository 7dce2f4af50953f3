//! Adds columns for new fields, and widens those that a value is too large for.
//!
//! A new column takes its type from the record's own schema where the value fits that, and else from the value.

use std::borrow::Cow;

use iceberg::spec::{ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type};
use weir_core::pipeline::TimeRules;
use weir_formats::{json::Json, schema::Misfit};

use super::{Ids, MAX_DEPTH, Source, Types, position};
use crate::{
    hudi,
    rows::{Column, Plain, Rows},
};

/// An object that is used as a map would have no end of them.
const MOST_COLUMNS: usize = 1000;
/// Of a new column whose first value is too fine for a double.
const LEAST_SCALE: u32 = 18;

type Members<'a> = [(Cow<'a, str>, Json<'a>)];

pub struct Growth<'a> {
    pub columns: Vec<NestedFieldRef>,
    pub has_grown: bool,
    ids: Ids,
    /// Fields up to this id are the table's or the pipeline file's. Up to the next, earlier records have made them.
    fixed: i32,
    earlier: i32,
    /// Of the record at hand.
    is_whole: bool,
    time: &'a TimeRules,
    pub types: Types,
    /// The paths of columns that partitions need to be times.
    pub times: Vec<&'a str>,
    /// Names that no new column can have.
    pub taken: Vec<&'a str>,
    /// Of the field at hand.
    path: Vec<String>,
}

impl<'a> Growth<'a> {
    pub fn new(columns: &[NestedFieldRef], last_id: i32, time: &'a TimeRules) -> Self {
        let (columns, (times, taken, path)) = (columns.to_vec(), Default::default());
        Self {
            columns,
            has_grown: false,
            ids: Ids(last_id),
            fixed: last_id,
            earlier: last_id,
            is_whole: false,
            time,
            types: Types::Iceberg,
            times,
            taken,
            path,
        }
    }

    /// Makes room for a row, unless it would not fit even so. With `is_whole` no operator has changed it, so it has
    /// all of its source's fields, even those that it leaves out. `absent` are fields that it has no value for.
    pub fn add(&mut self, row: &[u8], source: Option<Source>, is_whole: bool, absent: &[String]) -> Result<(), Misfit> {
        let Ok(Json::Object(mut members)) = Json::parse(row) else { return Ok(()) };
        members
            .iter_mut()
            .filter(|(name, _)| absent.iter().any(|own| own == name))
            .for_each(|(_, value)| *value = Json::Null);
        if let Some(source) = source.filter(|_| is_whole) {
            members.splice(..0, source.members().map(|(name, _)| (name.into(), Json::Null)));
        }
        let (before, columns) = (self.ids, self.columns.clone());
        (self.earlier, self.is_whole) = (before.0, is_whole);
        let Some(columns) = self.members(&columns, &members, source) else { return Ok(()) };
        self.check(&columns, row, absent).inspect_err(|_| self.ids = before)?;
        (self.columns, self.has_grown) = (columns, true);
        Ok(())
    }

    fn check(&self, columns: &[NestedFieldRef], row: &[u8], absent: &[String]) -> Result<(), Misfit> {
        let unfit =
            |error: iceberg::Error| Misfit::new(format_args!("has a field that cannot be added: {}", error.message()));
        let schema = Schema::builder().with_fields(columns.iter().cloned()).build().map_err(unfit)?;
        if self.ids.0 > self.earlier && schema.field_id_to_fields().len() > MOST_COLUMNS {
            let name = schema.name_by_field_id(self.ids.0).unwrap_or_default();
            let advice = "If its object is a map, give that a map's type";
            return Err(
                Misfit::new(format_args!("would take the table past {MOST_COLUMNS} columns. {advice}")).within(name)
            );
        }
        if self.types == Types::Hudi {
            hudi::check_columns(columns)?;
        }
        Rows::new(&Column::of_row(columns, self.time).map_err(unfit)?, 1).push(row, absent)
    }

    /// None if they need no change.
    fn members(
        &mut self,
        own: &[NestedFieldRef],
        given: &Members,
        source: Option<Source>,
    ) -> Option<Vec<NestedFieldRef>> {
        let (mut fields, mut next) = (Cow::Borrowed(own), 0);
        for (name, value) in given {
            let is_next = fields.get(next).is_some_and(|field| field.name == *name);
            let index = if is_next { Some(next) } else { position(&fields, name) };
            let source = source.and_then(|source| source.member(name));
            self.path.push(name.to_string());
            match index {
                Some(index) => {
                    next = index + 1;
                    self.widen(&fields[index].clone(), value, source)
                        .into_iter()
                        .for_each(|wider| fields.to_mut()[index] = wider);
                }
                // One more than are allowed, so that the refusal can say so.
                None if name.is_empty()
                    || fields.len() > MOST_COLUMNS
                    || self.taken.contains(&&*self.path.join(".")) => {}
                None => self.create(name, value, source).into_iter().for_each(|new| fields.to_mut().push(new)),
            }
            self.path.pop();
        }
        if let Cow::Owned(fields) = fields { Some(fields) } else { None }
    }

    /// None if nothing shows its type.
    fn create(&mut self, name: &str, value: &Json, source: Option<Source>) -> Option<NestedFieldRef> {
        let kind = source.and_then(|source| source.kind(&mut self.ids, self.types, &[]));
        let is_time = |kind: &Type| {
            kind.as_primitive_type()
                .is_some_and(|kind| *kind == PrimitiveType::Date || kind.to_string().starts_with("timestamp"))
        };
        let must_be_time = self.times.iter().any(|path| path.eq_ignore_ascii_case(&self.path.join(".")));
        let kind = kind.filter(|kind| !must_be_time || is_time(kind));
        let kind = match kind {
            None if must_be_time => {
                let times = [PrimitiveType::Date, PrimitiveType::Timestamptz, PrimitiveType::Timestamp];
                let is_text = |kind: &PrimitiveType| *kind != PrimitiveType::Date || matches!(value, Json::Text(_));
                let kind = times.into_iter().filter(is_text).find(|kind| self.fits(kind, value));
                return Some(self.ids.field(name, kind.unwrap_or(PrimitiveType::Timestamptz).into()));
            }
            None => self.infer(value)?,
            Some(kind) => kind,
        };
        let field = self.ids.field(name, kind);
        Some(self.widen(&field, value, source).unwrap_or(field))
    }

    fn infer(&mut self, value: &Json) -> Option<Type> {
        use PrimitiveType::{Boolean, Decimal, Double, Long, String};
        match value {
            Json::Null => None,
            _ if self.path.len() > MAX_DEPTH => Some(String.into()),
            Json::Bool(_) => Some(Boolean.into()),
            Json::Text(_) => Some(String.into()),
            Json::Number(digits) => {
                let scale =
                    digits.split_once('.').map_or(0, |(_, fraction)| (fraction.len() as u32).clamp(LEAST_SCALE, 38));
                let usual = if digits.contains(['.', 'e', 'E']) { Double } else { Long };
                Some(
                    [usual, Decimal { precision: 38, scale }]
                        .into_iter()
                        .find(|kind| self.fits(kind, value))
                        .unwrap_or(String)
                        .into(),
                )
            }
            Json::Array(items) => {
                self.path.push("element".into());
                let kind = items.iter().find_map(|item| self.infer(item));
                self.path.pop();
                Some(self.ids.list(kind?))
            }
            Json::Object(members) => self.members(&[], members, None).map(|fields| StructType::new(fields).into()),
        }
    }

    /// None if the value fits already, or never can.
    fn widen(&mut self, field: &NestedFieldRef, value: &Json, source: Option<Source>) -> Option<NestedFieldRef> {
        use PrimitiveType::{Decimal, Double, Float, Int, Long};
        let inner = source.and_then(Source::inner);
        let kind = match (&*field.field_type, value) {
            (_, Json::Null) => return None,
            (Type::Struct(own), Json::Object(given)) => {
                StructType::new(self.members(own.fields(), given, source)?).into()
            }
            (Type::List(list), Json::Array(items)) => {
                ListType::new(self.widen_for_all(&list.element_field, items.iter(), inner)?).into()
            }
            (Type::Map(map), Json::Object(entries)) => {
                let values = self.widen_for_all(&map.value_field, entries.iter().map(|(_, value)| value), inner)?;
                MapType::new(map.key_field.clone(), values).into()
            }
            (Type::Primitive(kind), _) if self.fits(kind, value) => return None,
            (Type::Primitive(kind), _)
                if let Some(wider) = match *kind {
                    Int => Some(Long),
                    Float => Some(Double),
                    Decimal { scale, .. } if self.types != Types::Hudi || field.id > self.fixed => {
                        Some(Decimal { precision: 38, scale })
                    }
                    // No table has this promotion, so it is only for a column that is still to be added.
                    Long if field.id > self.fixed => Some(Double),
                    _ => None,
                }
                .filter(|wider| self.fits(wider, value)) =>
            {
                wider.into()
            }
            // An operator has given it another type than its source has.
            _ if field.id > self.earlier && source.is_some() && !self.is_whole => self.infer(value)?,
            _ => return None,
        };
        Some(NestedField { field_type: Box::new(kind), ..NestedField::clone(field) }.into())
    }

    fn widen_for_all<'v>(
        &mut self,
        field: &NestedFieldRef,
        values: impl Iterator<Item = &'v Json<'v>>,
        source: Option<Source>,
    ) -> Option<NestedFieldRef> {
        self.path.push(field.name.clone());
        let widest =
            values.fold(None, |wider, value| self.widen(wider.as_ref().unwrap_or(field), value, source).or(wider));
        self.path.pop();
        widest
    }

    fn fits(&self, kind: &PrimitiveType, value: &Json) -> bool {
        Plain::new(kind, &self.path.join("."), self.time).holds(value)
    }
}
