use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use weir_core::{checkpoint::Offset, replay::Replayed};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_replayed_offsets_are_a_set_kept_in_the_fewest_ranges(offsets in vec(0i64..40, 1..60), first in 0i64..40) {
        let (mut replayed, mut model) = (Replayed::default(), BTreeSet::new());
        for offset in offsets {
            prop_assert_eq!(replayed.add("A:0", Offset(offset)), model.insert(offset));
        }
        let ranges = serde_json::to_value(&replayed)?["A:0"].as_array().map(Vec::len);
        prop_assert_eq!(ranges, Some(model.iter().filter(|&offset| !model.contains(&(offset - 1))).count()));
        replayed.forget_before("A:0", Offset(first));
        for offset in first..41 {
            prop_assert_eq!(replayed.has("A:0", Offset(offset)), model.contains(&offset));
            prop_assert!(!replayed.has("B:0", Offset(offset)));
        }
    }
}
