//! Waiting for what a broker records.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tonic::{Code, Status};
use towline_tests::prelude::*;

use crate::{report, testbed::STEP_TIMEOUT};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Asks again and again, with a pause that stays small beside what is timed.
pub(super) async fn until(
    what: &str,
    pause: Duration,
    mut is_so: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let wait = async {
        while !is_so().await? {
            sleep(pause).await;
        }
        Ok(())
    };
    timeout(STEP_TIMEOUT, wait)
        .await
        .with_context(|| format!("waited in vain for {what}"))?
}

/// Repeats a call for as long as the broker asks for that, as a client would.
pub(super) async fn retrying<T, F>(call: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let start = Instant::now();
    loop {
        let error = match call().await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let code = error.downcast_ref().map(Status::code);
        let may_pass = matches!(code, Some(Code::Unavailable | Code::Aborted));
        if !may_pass || start.elapsed() > WAIT_TIMEOUT {
            return Err(error);
        }
        report::progress(format!("a call is repeated after: {error}"));
        sleep(RETRY_PAUSE).await;
    }
}

/// Between two looks at a Work that is on its way to so many clusters.
pub(super) fn pause_for(clusters: usize) -> Duration {
    Duration::from_micros((clusters as u64).clamp(500, 20_000))
}

/// Fails if the Work has failed anywhere, as waiting would not cure that.
pub(super) async fn counts_of(client: &Client, work: &str) -> Result<v1::AssignmentCounts> {
    let status = retrying(|| client.work_status(work)).await?;
    ensure!(
        status.state != "Failed",
        "{work} failed: {}",
        status.message
    );
    Ok(status.clusters.unwrap_or_default())
}

pub(super) fn name_of(work: &v1::Work) -> String {
    work.metadata.clone().unwrap_or_default().name
}

/// The time from submitting a Work until the broker has recorded it Healthy on `clusters` clusters.
pub(super) async fn fan_out(client: &Client, work: v1::Work, clusters: usize) -> Result<Duration> {
    let name = name_of(&work);
    let start = Instant::now();
    retrying(|| client.apply(work.clone())).await?;
    let is_healthy = async || Ok(counts_of(client, &name).await?.healthy as usize == clusters);
    until(&name, pause_for(clusters), is_healthy).await?;
    Ok(start.elapsed())
}

/// One of the counts, summed over all Works.
pub(super) async fn total(
    client: &Client,
    count: impl Fn(v1::AssignmentCounts) -> u32,
) -> Result<usize> {
    let mut sum = 0;
    let mut request = v1::ListWorksRequest::default();
    loop {
        let list = || async { Ok(client.works().list_works(request.clone()).await?) };
        let page = retrying(list).await?.into_inner();
        for work in page.works {
            let counts = work.status.and_then(|status| status.clusters);
            sum += count(counts.unwrap_or_default()) as usize;
        }
        if page.next_page_token.is_empty() {
            return Ok(sum);
        }
        request.page_token = page.next_page_token;
    }
}

pub(super) async fn all_healthy(client: &Client, assignments: usize) -> Result<()> {
    let is_so = async || Ok(total(client, |counts| counts.healthy).await? >= assignments);
    until("every assignment", Duration::from_millis(100), is_so).await
}
