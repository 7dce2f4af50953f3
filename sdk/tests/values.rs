//! Typed input, typed config and decimals.

use bigdecimal::BigDecimal;
use proptest::{prelude::*, test_runner::RngSeed};
use serde::Deserialize;
use weir_sdk::{
    prelude::*,
    testing::{Harness, Json, json},
};

struct Pricing {
    product: Field,
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    #[expect(dead_code)]
    tiers: Vec<Duration>,
}

#[derive(Deserialize)]
struct Order<'a> {
    id: &'a str,
    #[serde(rename = "line.quantity")]
    quantity: u8,
    #[serde(default)]
    tags: Vec<String>,
    note: Option<String>,
}

#[derive(Deserialize)]
struct Product {
    price: Decimal,
    stock: u32,
}

impl Operator for Pricing {
    type Config = Config;
    type Input<'a> = Order<'a>;

    fn open(_: Config, setup: &mut Setup) -> Result<Self> {
        Ok(Self { product: setup.lookup("products", &["product"]) })
    }

    fn process(&mut self, order: Order, cx: &mut Context) -> Result<()> {
        cx.emit((order.id, order.tags, order.note))?;
        let product: Product = cx.get(self.product).parse()?;
        let cost = &product.price * &i64::from(order.quantity).into();
        cx.keep().set("line.cost", cost)?.set("stock", product.stock)?.remove("tags");
        Ok(())
    }
}

fn push(record: Json) -> (Vec<Json>, Option<String>) {
    let mut harness = Harness::<Pricing>::open(json!({"tiers": []}), &[]).unwrap();
    harness.set_row("products", "7", json!({"price": "0.10", "stock": "5"}));
    harness.push(0, record).unwrap();
    (harness.take_output(), harness.take_dead_letters().pop().map(|dead| dead.message))
}

#[test]
fn input_is_typed_and_numbers_are_read_from_text() {
    let (output, _) = push(json!({"id": 1, "product": 7, "line": {"quantity": "3"}, "tags": ["a\"b"]}));
    let kept = json!({"id": 1, "product": 7, "line": {"quantity": "3", "cost": 0.3}, "stock": 5});
    assert_eq!(output, [kept, json!(["1", ["a\"b"], null])]);
}

#[test]
fn a_record_that_does_not_fit_is_rejected_by_field_and_leaves_no_output() {
    let advice = "If the record is right, change the type in the plugin's `Order`: an `Option` may be null or missing, and a \
        `Decimal` takes any number";
    let rejected = |message: &str| (vec![], Some(format!("{message}. {advice}")));
    assert_eq!(push(json!({"line": {"quantity": 1}})), rejected("missing field `id`"));
    assert_eq!(
        push(json!({"id": "a", "line": {"quantity": 1.5}})),
        rejected("`line.quantity`: expected a whole number, not negative, found 1.5")
    );
    assert_eq!(push(json!({"id": "a", "product": 8, "line": {"quantity": 1}})).0, [] as [Json; 0]);
}

#[test]
fn a_config_error_names_its_setting() {
    let error = Harness::<Pricing>::open(json!({"tiers": ["1s", 5]}), &[]).err().unwrap();
    assert!(error.to_string().starts_with("tiers: 1: `5` is not a duration"), "{error}");
}

#[test]
fn a_stored_decimal_cannot_stand_for_endless_digits() {
    let endless = [json!([1, -9_000_000_000_i64]), json!([1, 9_000_000_000_i64]), json!(["1e9000000000", 0])];
    for pair in endless {
        assert!(rmp_serde::from_slice::<Decimal>(&rmp_serde::to_vec(&pair).unwrap()).is_err(), "{pair}");
        assert!(serde_json::from_value::<Decimal>(pair).is_err());
    }
}

#[test]
fn a_decimal_in_a_tagged_enum_comes_back_from_storage() {
    #[derive(Debug, PartialEq, serde::Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Payment {
        Paid { amount: Decimal },
    }
    for amount in ["12.50", "1e30"] {
        let payment = Payment::Paid { amount: amount.parse().unwrap() };
        assert_eq!(rmp_serde::from_slice::<Payment>(&rmp_serde::to_vec_named(&payment).unwrap()).unwrap(), payment);
    }
}

#[test]
fn decimals_keep_their_digits() {
    let decimal = |text: &str| text.parse::<Decimal>().unwrap();
    let mut sum = decimal("10.50");
    sum += &decimal("1.5");
    assert_eq!(sum.to_string(), "12.00");
    sum -= &decimal("1e2");
    assert_eq!(sum.to_string(), "-88.00");
    assert_eq!(decimal("2").checked_div(&decimal("3")).unwrap().to_string(), "0.6666666666666666666666666666666667");
    assert_eq!(decimal("300.0").checked_div(&decimal("3")).unwrap().to_string(), "100");
    assert_eq!(decimal("1").checked_div(&decimal("0.0")), None);
    assert_eq!(decimal("2.345").round(2).to_string(), "2.34");
    for text in ["", "-", ".", "1.2.3", "1_000", "NaN", "0x10", "1e9999", "--1", "1,5", "true"] {
        assert!(text.parse::<Decimal>().is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn sums_and_comparisons_are_exact_and_survive_storage(
        numbers in prop::collection::vec(r"-?[0-9]{1,20}(\.[0-9]{1,19})?(e-?[0-9]{1,2})?", 1..8),
    ) {
        let (mut sum, mut expected) = (Decimal::default(), BigDecimal::default());
        for number in numbers {
            let (decimal, big): (Decimal, BigDecimal) = (number.parse().unwrap(), number.parse().unwrap());
            prop_assert_eq!(sum.cmp(&decimal), expected.cmp(&big));
            sum += &decimal;
            expected += big;
            let restored: Decimal = rmp_serde::from_slice(&rmp_serde::to_vec(&sum).unwrap()).unwrap();
            prop_assert_eq!(restored.to_string(), sum.to_string());
            prop_assert_eq!(&serde_json::to_string(&sum).unwrap().parse::<BigDecimal>().unwrap(), &expected);
        }
    }
}
