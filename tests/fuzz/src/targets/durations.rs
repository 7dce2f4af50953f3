//! A duration comes back from its text, whatever its case, and two in a row add up.

use weir_wit::duration::{DAY, display, parse};

use crate::input::{self, Input};

pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let texts = [input.text(), input.text()];
    let [Ok(first), second] = texts.map(parse) else { return };
    assert!((0..=36_525 * DAY).contains(&first));
    assert_eq!(parse(&display(first)), Ok(first));
    assert_eq!(parse(&texts[0].to_ascii_lowercase()), Ok(first));
    if let (Ok(second), Ok(both)) = (second, parse(&texts.join(" "))) {
        assert_eq!(both, first + second);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    input::seeds(&[&["250ms", "1.5h"], &["1h 30m", "2 Days"], &["5217 weeks", ".001s"], &["0", "1 sec"]])
}
