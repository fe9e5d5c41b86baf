//! The macro accepts a fixed path exactly if the runtime locks that path unchanged.

#[path = "../../../zklock-macros/src/path_rules.rs"]
mod of_the_macro;

use zklock_runtime::encode_value;
use zklock_runtime::testing::TestStore;

#[test]
fn both_crates_refuse_the_same_characters() {
    for text in (char::MIN..=char::MAX).filter(|&character| character != '/').map(String::from) {
        assert_eq!(of_the_macro::check_characters(&text).is_ok(), encode_value(&text) == text, "{text:?}");
    }
}

#[tokio::test]
async fn both_crates_accept_the_same_paths() {
    let markers =
        ["lock-", "lease-", "latch-", "__READ__", "__WRIT__", "__lock__", "__rlock__", "__WAIT__", "job-", "-", ""];
    let numbers = ["1", "00000001", "000000001", "0000000001", "00000000001", "9999999999", "0000000001a"];
    let mut segments = ["", ".", "..", "...", "a b", "%", "é", "\n", "😀"].map(String::from).to_vec();
    for (marker, number) in markers.iter().flat_map(|marker| numbers.map(|number| (marker, number))) {
        for start in ["", "x", "x-", "_c_x"] {
            segments.extend([format!("{start}{marker}{number}"), format!("{start}{marker}-{number}")]);
        }
    }
    segments.extend((of_the_macro::MAX_BYTES - 4..=of_the_macro::MAX_BYTES).map(|length| "a".repeat(length)));

    let store = TestStore::install();
    for path in segments.iter().flat_map(|s| [s.clone(), format!("/{s}"), format!("/{s}/b"), format!("/a/{s}")]) {
        let is_locked_unchanged = store.rival().lock(&path).acquire().await.is_ok_and(|guard| guard.path() == path);
        let verdict = of_the_macro::check(&path, path.len()).map_err(|violation| violation.describe());
        assert_eq!(verdict.is_ok(), is_locked_unchanged, "{path:?}: {verdict:?}");
    }
}
