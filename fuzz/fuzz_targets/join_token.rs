//! No text makes the token parsers panic, and a token that is made can be read.
#![no_main]

use towline_common::model::token::{JoinToken, TokenSecret};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for text in [
        text.to_owned(),
        format!("tlj1.0123456789ab.{text}"),
        format!("tla1.0123456789ab.{text}"),
    ] {
        if let Ok(token) = text.parse::<JoinToken>() {
            assert_eq!(token.reveal().parse(), Ok(token));
        }
        if let Ok(secret) = TokenSecret::parse_access(&text) {
            assert_eq!(
                TokenSecret::parse_access(&secret.reveal_as_access()),
                Ok(secret)
            );
        }
    }
    // The checksum keeps random input from reaching the address, so that is tried from the other side.
    if let Ok(broker) = text.parse() {
        let token = JoinToken {
            broker,
            ca_fingerprint: [7; 32],
            secret: TokenSecret::generate(),
        };
        assert_eq!(token.reveal().parse(), Ok(token));
    }
});
