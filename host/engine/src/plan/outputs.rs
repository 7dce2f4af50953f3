//! Connects operators' side outputs to sinks. None may be left over on either side, so no record is lost unasked.

use weir_core::{
    pipeline::Mistake,
    sink::{Sink, Target},
    spelling,
};

use super::OperatorPlan;

/// Gives the side outputs that are written.
pub fn connect(sinks: &[Sink], operators: &mut [OperatorPlan]) -> Result<Vec<String>, Mistake> {
    let names_of = |operator: &OperatorPlan| -> Vec<String> {
        operator.needs.side_outputs.iter().map(|name| format!("{}.{name}", operator.spec.id)).collect()
    };
    let declared: Vec<String> = operators.iter().flat_map(names_of).collect();
    for (index, sink) in sinks.iter().enumerate() {
        if let Some(from) = sink.from.as_ref().filter(|from| !declared.contains(from)) {
            let message = match declared.is_empty() {
                true => "no operator has a side output".into(),
                false => spelling::unknown("side output", from, declared.iter().map(|name| &**name)),
            };
            let key = if sink.target == Target::Nowhere { "discard" } else { "from" };
            return Err(Mistake::new(["sinks", &index.to_string(), key], message));
        }
    }

    let writing = || sinks.iter().filter(|sink| sink.target != Target::Nowhere);
    let is_written = |name: &String| writing().any(|sink| sink.from.as_ref() == Some(name));
    let written: Vec<String> = declared.into_iter().filter(is_written).collect();
    if written.len() > usize::from(u8::MAX) {
        return Err(Mistake::new(["sinks"], format!("expected sinks for at most {} side outputs", u8::MAX)));
    }
    let index_of = |name: &String| written.iter().position(|own| own == name).map(|index| index as u8);
    for operator in operators {
        for name in names_of(operator) {
            if sinks.iter().all(|sink| sink.from.as_ref() != Some(&name)) {
                let ways = format!("`- {{kafka: {{topic: NAME}}, from: {name}}}`, or `- discard: {name}`");
                return Err(Mistake::new(["sinks"], format!("no sink takes the side output `{name}`. Add {ways}")));
            }
            operator.side_outputs.push(index_of(&name));
        }
    }
    Ok(written)
}
