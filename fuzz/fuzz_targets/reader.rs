//! No bytes make the manifest reader panic, and what it accepts reads back as itself.
#![no_main]

use towline_common::model::{
    encoding::decode,
    manifest::{ManifestSet, documents, to_yaml},
};

fn normalise(text: &str) -> Option<Vec<String>> {
    let mut set = ManifestSet::new("");
    set.add_text(text, "input").ok().map(|()| set.into_texts())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = decode(bytes) else {
        return;
    };
    for document in documents(&text).flatten() {
        let written = to_yaml(&document.value).expect("a value that was read can be written");
        assert_eq!(
            documents(&written)
                .next()
                .and_then(Result::ok)
                .map(|read| read.value),
            Some(document.value)
        );
    }
    // Few random inputs are objects, so each is also tried as the rest of one.
    for text in [
        format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: a, uid: u}}\n{text}"),
        text,
    ] {
        if let Some(once) = normalise(&text) {
            assert_eq!(normalise(&once.join("\n")), Some(once));
        }
    }
});
