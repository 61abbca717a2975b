//! A query to an agent, or its answer, on the wire: in small pieces, and bounded however they are
//! put together.

use std::time::Duration;

use bytes::Bytes;
use tonic::{Status, Streaming};
use towline_proto::v1::Piece;

use super::limits::HEARTBEAT_TIMEOUT;
use crate::model::bundle::MAX_BUNDLE_BYTES;

const PIECE_BYTES: usize = 32 << 10;
/// A bundle, and what goes with it.
const MAX_BYTES: usize = MAX_BUNDLE_BYTES + (8 << 20);

pub fn split(mut rest: Bytes) -> impl Iterator<Item = Piece> + Send + 'static {
    let pieces = rest.len().div_ceil(PIECE_BYTES).max(1);
    (0..pieces).map(move |_| {
        let data = rest.split_to(rest.len().min(PIECE_BYTES));
        Piece {
            data,
            last: rest.is_empty(),
        }
    })
}

/// `first_timeout` is for the first piece. After it, a pause is a dead connection.
pub async fn gather<M>(
    inbound: &mut Streaming<M>,
    piece: fn(M) -> Option<Piece>,
    first_timeout: Duration,
) -> Result<Bytes, Status> {
    let mut whole = Vec::new();
    let mut timeout = first_timeout;
    loop {
        let stalled = |_| Status::deadline_exceeded("the errand's stream stalled");
        let next = tokio::time::timeout(timeout, inbound.message())
            .await
            .map_err(stalled)?;
        let message =
            next?.ok_or_else(|| Status::unavailable("the errand's stream ended early"))?;
        let Piece { data, last } = piece(message).unwrap_or_default();
        if whole.len() + data.len() > MAX_BYTES {
            return Err(Status::resource_exhausted(format!(
                "the errand is over the limit of {} MiB",
                MAX_BYTES >> 20
            )));
        }
        whole.extend_from_slice(&data);
        if last {
            return Ok(whole.into());
        }
        timeout = HEARTBEAT_TIMEOUT;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_piece_says_so() {
        for length in [0, 1, PIECE_BYTES, 2 * PIECE_BYTES + 1] {
            let pieces: Vec<_> = split(vec![7; length].into()).collect();
            assert_eq!(
                pieces.iter().map(|piece| piece.data.len()).sum::<usize>(),
                length
            );
            assert_eq!(
                pieces.iter().position(|piece| piece.last),
                Some(pieces.len() - 1)
            );
        }
    }
}
