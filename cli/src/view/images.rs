//! Which Work runs which image where.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::text::list_some;
use towline_proto::v1;

use super::{rows::Columns, table};

pub(crate) fn table(answers: &[v1::ListImagesResponse], columns: Columns) -> String {
    match columns {
        Columns::Usual => by_image(answers),
        Columns::Wide => by_container(answers),
    }
}

fn by_image(answers: &[v1::ListImagesResponse]) -> String {
    let mut places = BTreeMap::<_, BTreeSet<_>>::new();
    for answer in answers {
        for running in &answer.images {
            let clusters = places.entry((&running.work, &running.image)).or_default();
            clusters.insert(&answer.cluster);
        }
    }
    let rows = places.into_iter().map(|((work, image), clusters)| {
        let number = clusters.len().to_string();
        vec![work.clone(), image.clone(), number, list_some(clusters)]
    });
    table::render(&["WORK", "IMAGE", "CLUSTERS", "WHERE"], rows)
}

fn by_container(answers: &[v1::ListImagesResponse]) -> String {
    let mut rows = Vec::new();
    for answer in answers {
        for running in &answer.images {
            rows.push(vec![
                running.work.clone(),
                running.image.clone(),
                answer.cluster.clone(),
                running.namespace.clone(),
                format!("{}/{}", running.kind, running.name),
                running.container.clone(),
            ]);
        }
    }
    rows.sort();
    let header = [
        "WORK",
        "IMAGE",
        "CLUSTER",
        "NAMESPACE",
        "OBJECT",
        "CONTAINER",
    ];
    table::render(&header, rows)
}
