use towline_common::model::exports::ServiceId;

use super::*;

const GRACE: Duration = Duration::from_secs(60);

fn name(text: &str) -> Name {
    Name::label(text).unwrap()
}

/// Connects a cluster that exports one record.
fn connect(board: &mut Board, cluster: &str, session: u64, now: Instant) -> Option<Arc<Speaker>> {
    let key = Key {
        workspace: name("default"),
        name: name(cluster),
    };
    let speaker = Arc::new(Speaker {
        cluster: key,
        identity: cluster.into(),
        session,
        is_local: true,
    });
    board.claim(&speaker, now)?;
    let id = RecordId {
        service: ServiceId::default(),
        cluster: name(cluster),
        slice: None,
    };
    assert!(board.publish(&speaker, &Records::unit(id, Content::of(&session)), now));
    Some(speaker)
}

fn exporters_at(board: &mut Board, now: Instant) -> Vec<String> {
    board.sweep(now, GRACE, |_| false);
    board
        .records
        .borrow()
        .keys()
        .map(|id| id.cluster.to_string())
        .collect()
}

#[test]
fn a_cluster_that_was_never_heard_is_not_empty_until_the_grace_is_over() {
    let (mut board, start) = (Board::new(Gauge::default()), Instant::now());
    connect(&mut board, "a", 1, start);
    assert_eq!(
        board.sweep(start + GRACE / 2, GRACE, |_| false),
        Some(start + GRACE)
    );
    assert!(board.is_settled(&name("a")) && !board.is_settled(&name("b")));
    assert_eq!(board.sweep(start + GRACE, GRACE, |_| false), None);
    assert!(board.is_settled(&name("b")));
}

#[test]
fn silence_counts_only_while_somebody_is_heard() {
    let (mut board, start) = (Board::new(Gauge::default()), Instant::now());
    for speaker in ["a", "b"].map(|cluster| connect(&mut board, cluster, 1, start).unwrap()) {
        board.release(&speaker, start);
    }
    let back = start + 10 * GRACE;
    assert_eq!(exporters_at(&mut board, back), ["a", "b"]);
    connect(&mut board, "b", 2, back);
    assert_eq!(exporters_at(&mut board, back + GRACE / 2), ["a", "b"]);
    assert_eq!(exporters_at(&mut board, back + GRACE), ["b"]);
}

#[test]
fn an_older_session_can_neither_speak_nor_silence() {
    let (mut board, start) = (Board::new(Gauge::default()), Instant::now());
    let old = connect(&mut board, "a", 1, start).unwrap();
    connect(&mut board, "a", 2, start).unwrap();
    assert!(
        !board.publish(&old, &Records::new(), start)
            && connect(&mut board, "a", 1, start).is_none()
    );
    board.release(&old, start);
    assert!(!board.is_silent(&name("a")));
    assert_eq!(exporters_at(&mut board, start + 2 * GRACE), ["a"]);
}

#[test]
fn a_revoked_cluster_goes_at_once_and_leaves_nothing() {
    let (bytes, start) = (Gauge::default(), Instant::now());
    let mut board = Board::new(bytes.clone());
    let speaker = connect(&mut board, "a", 1, start).unwrap();
    assert!(bytes.get() > 0);
    board.sweep(start, GRACE, |identity| identity == "a");
    assert!(
        board.is_empty() && bytes.get() == 0 && !board.publish(&speaker, &Records::new(), start)
    );
}
