//! Reads an agent's answer within bounds.

use bytes::{Buf, Bytes};
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, decode_key, skip_field},
};
use tonic::Status;
use towline_common::model::manifest::MAX_WORK_OBJECTS;
use towline_proto::v1::Answer;

const MAX_FIELD_BYTES: usize = 4 << 20;
/// Every object may leave, and as many may come, each with a new namespace.
const MAX_FIELDS: usize = 4 * MAX_WORK_OBJECTS;
const BUNDLE_FIELD: u32 = 4;

/// Two bytes can decode to a struct of hundreds, so the fields are counted first. None of them nests a list.
pub(super) fn decode_answer(bytes: Bytes) -> Result<Answer, Status> {
    let malformed =
        |error: DecodeError| Status::data_loss(format!("its agent's answer is malformed: {error}"));
    let (mut rest, mut fields) = (&bytes[..], 0);
    while rest.has_remaining() {
        let start = rest.len();
        let (number, wire_type) = decode_key(&mut rest).map_err(malformed)?;
        skip_field(wire_type, number, &mut rest, DecodeContext::default()).map_err(malformed)?;
        fields += 1;
        if fields > MAX_FIELDS || number != BUNDLE_FIELD && start - rest.len() > MAX_FIELD_BYTES {
            return Err(Status::resource_exhausted(
                "its agent's answer holds more than any Work calls for",
            ));
        }
    }
    Answer::decode(bytes).map_err(malformed)
}

#[cfg(test)]
mod tests {
    use towline_proto::v1::Prospect;

    use super::*;

    #[test]
    fn an_answer_may_hold_a_large_bundle_but_no_flood_of_objects() {
        let decode = |answer: Answer| decode_answer(answer.encode_to_vec().into());
        assert!(
            decode(Answer {
                bundle: vec![0; MAX_FIELD_BYTES + 1].into(),
                ..Answer::default()
            })
            .is_ok()
        );
        assert!(
            decode(Answer {
                prospects: vec![Prospect::default(); MAX_FIELDS + 1],
                ..Answer::default()
            })
            .is_err()
        );
    }
}
