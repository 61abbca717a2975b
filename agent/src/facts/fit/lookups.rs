//! Reads from the API server what an estimate needs beside nodes and pods.

use std::collections::{BTreeMap, BTreeSet, HashMap, hash_map::Entry};

use serde::Deserialize;
use serde_json::Value;
use towline_common::model::{
    manifest::items,
    names::{Account, NameError},
};
use towline_proto::v1::FitQuery;

use crate::{
    facts::{
        constraints::PodTerm,
        pods::{PodObject, PodPlace},
    },
    member::{ApiError, Call, Member, escape},
};

const PAGE_SIZE: usize = 100;

#[derive(Default)]
pub(super) struct Lookups {
    /// By the account that has read them, and namespace.
    policies: BTreeMap<(String, String), Vec<Value>>,
    /// By name. One that does not exist is left out.
    pub(super) runtime_classes: BTreeMap<String, Value>,
    /// The pods that each term of an anti-affinity matches.
    pub(super) matched: HashMap<PodTerm, Vec<PodPlace>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LookupError {
    #[error(transparent)]
    Account(#[from] NameError),
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl Lookups {
    /// The ResourceQuotas and LimitRanges that `account` may read, each with its `kind`.
    pub(super) fn policies_in(&self, account: &str, namespace: &str) -> &[Value] {
        self.policies
            .get(&(account.into(), namespace.into()))
            .map_or(&[], Vec::as_slice)
    }

    pub(super) async fn read(member: &Member, query: &FitQuery) -> Result<Self, LookupError> {
        let mut lookups = Self::default();
        let asked = query.questions.iter().flat_map(|it| &it.groups);
        let all = asked.clone().chain(&query.reserved);
        let mut scopes: BTreeSet<_> = query
            .reserved
            .iter()
            .map(|it| ("", &*it.namespace))
            .collect();
        for question in &query.questions {
            scopes.extend(
                question
                    .groups
                    .iter()
                    .map(|it| (&*question.service_account, &*it.namespace)),
            );
        }
        for (account, namespace) in scopes {
            let reader = member.impersonating(Account::optional(account)?);
            let policies = read_policies(&reader, namespace).await?;
            lookups
                .policies
                .insert((account.into(), namespace.into()), policies);
        }
        let classes: BTreeSet<_> = all
            .filter_map(|it| runtime_class_of(&it.template))
            .collect();
        for name in classes {
            let path = format!("/apis/node.k8s.io/v1/runtimeclasses/{}", escape(&name));
            if let Some(class) = if_readable(member.fetch(Call::get(path)).await)? {
                lookups.runtime_classes.insert(name, class);
            }
        }
        for group in asked {
            let pod: PodObject = serde_json::from_str(&group.template).unwrap_or_default();
            for term in pod.repulsion(&group.namespace).unwrap_or_default().terms {
                if let Entry::Vacant(unread) = lookups.matched.entry(term) {
                    let pods = pods_matching(member, unread.key()).await?;
                    unread.insert(pods);
                }
            }
        }
        Ok(lookups)
    }
}

pub(super) fn runtime_class_of(template: &str) -> Option<String> {
    let pod: Value = serde_json::from_str(template).ok()?;
    let name = pod["spec"]["runtimeClassName"].as_str()?;
    (!name.is_empty()).then(|| name.into())
}

/// An agent or an account with few rights estimates without what it may not read.
fn if_readable(outcome: Result<Value, ApiError>) -> Result<Option<Value>, ApiError> {
    match outcome {
        Err(error) if matches!(error.code, 403 | 404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn read_policies(member: &Member, namespace: &str) -> Result<Vec<Value>, ApiError> {
    let list = async |kind: &str| {
        let path = format!(
            "/api/v1/namespaces/{}/{}s",
            escape(namespace),
            kind.to_lowercase()
        );
        let list = if_readable(member.fetch(Call::get(path)).await)?.unwrap_or_default();
        let mut objects: Vec<_> = items(&list["items"]).cloned().collect();
        for object in &mut objects {
            object["kind"] = kind.into();
        }
        Ok::<_, ApiError>(objects)
    };
    let (quotas, ranges) = tokio::try_join!(list("ResourceQuota"), list("LimitRange"))?;
    Ok([quotas, ranges].concat())
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct PodPage {
    metadata: Value,
    items: Vec<PodObject>,
}

async fn pods_matching(member: &Member, term: &PodTerm) -> Result<Vec<PodPlace>, ApiError> {
    let Some(selector) = &term.label_selector else {
        return Ok(Vec::new());
    };
    let mut scopes: Vec<_> = term
        .namespaces
        .iter()
        .map(|it| format!("/namespaces/{}", escape(it)))
        .collect();
    if scopes.is_empty() {
        scopes.push(String::new());
    }
    let labels = escape(&selector.text()).to_string();
    let fields = escape("status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!=").to_string();
    let mut places = Vec::new();
    for scope in scopes {
        let mut next = String::new();
        loop {
            let path = format!(
                "/api/v1{scope}/pods?labelSelector={labels}&fieldSelector={fields}&limit={PAGE_SIZE}&continue={}",
                escape(&next)
            );
            let page: PodPage = match member.fetch(Call::get(path)).await {
                // The selector is malformed, which the Work's own status is going to say.
                Err(error) if error.code == 400 => break,
                page => page?,
            };
            places.extend(page.items.iter().map(PodObject::place));
            next = page.metadata["continue"]
                .as_str()
                .unwrap_or_default()
                .into();
            if next.is_empty() {
                break;
            }
        }
    }
    Ok(places)
}
