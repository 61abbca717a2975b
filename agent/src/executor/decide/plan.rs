//! A bundle made ready to run: each object with its settings and its turn.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use towline_common::{
    crypto::sha256,
    manifest::{Hook, ObjectId, masking, secret::decode_base64},
    names::{Account, Name},
    spec::{
        policy::{OnImmutable, Update},
        removal::stands_for,
        rules::{Rules, Settings},
    },
};
use towline_proto::v1::{Bundle, WorkSpec};

use super::health::is_workload;

/// A kind in a namespace: what one watch can cover.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) namespace: String,
}

/// Objects are applied in this order, and deleted in the reverse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    /// The rule's wave, then Helm's phase (before, with or after), then Helm's weight. Each waits for health.
    pub(crate) wave: [i32; 3],
    /// Within a wave, each stage waits only for the one before it to have been tried.
    pub(crate) stage: u8,
}

const FOUNDATIONS: u8 = 0;
const CUSTOM_RESOURCES: u8 = 3;

fn stage(id: &ObjectId) -> u8 {
    match (id.group.as_str(), id.kind.as_str()) {
        ("", "Namespace") | ("apiextensions.k8s.io", _) => FOUNDATIONS,
        ("", "Pod" | "ReplicationController")
        | ("apps" | "batch" | "autoscaling", _)
        | ("networking.k8s.io", "Ingress") => 2,
        ("" | "policy" | "rbac.authorization.k8s.io" | "scheduling.k8s.io" | "storage.k8s.io", _) => 1,
        ("networking.k8s.io" | "node.k8s.io" | "discovery.k8s.io" | "coordination.k8s.io", _) => 1,
        // These put themselves in the way of other requests, before their own backends are up.
        ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => 4,
        _ => CUSTOM_RESOURCES,
    }
}

impl Turn {
    pub(crate) fn of(id: &ObjectId, wave: Option<i32>, hook: Option<Hook>) -> Self {
        let wave = match (wave, hook) {
            (Some(wave), _) => [wave, 0, 0],
            (None, Some(Hook::Before { weight })) => [0, -1, weight],
            (None, Some(Hook::After { weight })) => [0, 1, weight],
            _ => [0; 3],
        };
        Self { wave, stage: stage(id) }
    }

    pub(crate) fn is_custom_resource(self) -> bool {
        self.stage == CUSTOM_RESOURCES
    }
}

/// One object that a Work wants.
pub(crate) struct Target {
    pub(crate) id: Arc<ObjectId>,
    json: Box<str>,
    /// Of all that decides what is written. It is salted, as it goes on the object and the object may be a Secret.
    pub(crate) hash: Box<str>,
    /// An index into the plan's places.
    pub(crate) place: usize,
    pub(crate) turn: Turn,
    pub(crate) settings: Settings,
    /// A Job that the cluster deletes once it has finished.
    pub(crate) expires: bool,
    /// It is a Secret, or was rendered with one of its cluster's secrets.
    pub(crate) holds_secrets: bool,
}

impl Target {
    pub(crate) fn manifest(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    pub(crate) fn creates_only(&self) -> bool {
        self.settings.policy.update == Some(Update::CreateOnly)
    }

    /// Tells apart the manifests that change the object. Under `CreateOnly` none does.
    pub(crate) fn content(&self) -> &str {
        if self.creates_only() { "" } else { &self.hash }
    }

    /// A rule that says when a workload is healthy has the last word, unless `settle` is set too.
    pub(crate) fn must_settle(&self) -> bool {
        let has_rule = self.settings.health.as_ref().is_some_and(|check| check.healthy.is_some());
        is_workload(&self.id) && !self.is_observed() && (!has_rule || self.settings.policy.settle.is_some())
    }

    pub(crate) fn is_observed(&self) -> bool {
        self.settings.policy.update == Some(Update::Observe)
    }
}

pub(crate) struct Plan {
    /// Sorted by identity.
    pub(crate) targets: Box<[Target]>,
    /// Indexes into `targets`, sorted by turn.
    pub(crate) order: Box<[usize]>,
    pub(crate) places: Box<[Place]>,
    pub(crate) rules: Rules,
    pub(crate) account: Option<Account>,
    pub(crate) depends_on: Vec<Name>,
}

impl Plan {
    /// The broker has checked all this, so an error means a bundle from a later release, or a damaged one.
    pub(crate) fn new(bundle: Bundle) -> Result<Self, String> {
        let mut spec = bundle.spec.unwrap_or_default();
        let rules = Rules::compile(spec.policy.as_ref(), &spec.rules).map_err(|invalid| invalid.to_string())?;
        let (mut places, mut targets) = (BTreeMap::new(), Vec::with_capacity(spec.manifests.len()));
        let mut named = BTreeSet::from([spec.default_namespace.clone()]);
        let mut prepare = |json: String| target(json, &spec.default_namespace, &rules, &bundle.salt, &mut places);
        for json in std::mem::take(&mut spec.manifests) {
            targets.push(prepare(json)?);
        }
        if spec.create_namespace {
            named.extend(targets.iter().map(|target| target.id.namespace.clone()));
            let listed: BTreeSet<_> = targets
                .iter()
                .filter(|target| target.id.is("", "Namespace"))
                .map(|target| target.id.name.clone())
                .collect();
            for name in named.difference(&listed).filter(|name| !matches!(name.as_str(), "" | "default")) {
                targets.push(prepare(
                    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}).to_string(),
                )?);
            }
        }
        // Namespaces and CRDs go with the first wave unless a rule places them: even a pre-install hook needs them.
        let first_wave = targets.iter().map(|target| target.turn.wave).min().unwrap_or_default();
        for target in
            targets.iter_mut().filter(|target| target.turn.stage == FOUNDATIONS && target.settings.wave.is_none())
        {
            target.turn.wave = first_wave;
        }
        targets.sort_by(|a, b| a.id.cmp(&b.id));
        let mut order: Vec<_> = (0..targets.len()).collect();
        order.sort_by_key(|index| targets[*index].turn);
        let mut places: Vec<_> = places.into_iter().collect();
        places.sort_by_key(|(_, index)| *index);
        let WorkSpec { service_account, depends_on, .. } = spec;
        Ok(Self {
            places: places.into_iter().map(|(place, _)| place).collect(),
            account: Account::optional(&service_account)?,
            depends_on: depends_on.iter().map(|name| Name::subdomain(name)).collect::<Result<_, _>>()?,
            targets: targets.into_boxed_slice(),
            order: order.into_boxed_slice(),
            rules,
        })
    }

    /// The targets that stand for a live object. One that has no namespace matches whichever was assumed for it.
    pub(crate) fn matching<'a>(&'a self, live: &'a ObjectId) -> impl Iterator<Item = &'a Target> {
        self.targets[self.targets.partition_point(|target| *target.id < *live)..]
            .iter()
            .take_while(|target| stands_for(&target.id, live))
    }

    /// Whether the plan would write this live object.
    pub(crate) fn wants(&self, live: &ObjectId) -> bool {
        self.matching(live).any(|target| !target.is_observed())
    }

    pub(crate) fn has_definitions(&self) -> bool {
        self.places.iter().any(|place| place.kind == "CustomResourceDefinition")
    }
}

fn target(
    mut json: String,
    default_namespace: &str,
    rules: &Rules,
    salt: &[u8],
    places: &mut BTreeMap<Place, usize>,
) -> Result<Target, String> {
    let mut object: Value = serde_json::from_str(&json).map_err(|_| "a manifest is not JSON")?;
    let id = ObjectId::of(&object, default_namespace)?;
    if id.is("", "Secret") {
        fold_string_data(&mut object);
        json = object.to_string();
    }
    let (mut settings, hook) = (rules.settings(&id), Hook::of(&object));
    if hook.is_some() {
        // Helm makes a hook anew each time, and a Job can change in no other way.
        settings.policy.on_immutable.get_or_insert(OnImmutable::Recreate);
    }
    let place = Place {
        api_version: object["apiVersion"].as_str().unwrap_or_default().into(),
        kind: id.kind.clone(),
        namespace: id.namespace.clone(),
    };
    let next = places.len();
    Ok(Target {
        hash: hex::encode(
            &sha256(&[salt, json.as_bytes(), settings.ignore_fields.join("\n").as_bytes()].concat())[..12],
        )
        .into(),
        place: *places.entry(place).or_insert(next),
        turn: Turn::of(&id, settings.wave, hook),
        expires: id.is("batch", "Job") && object["spec"]["ttlSecondsAfterFinished"].is_number(),
        holds_secrets: masking::holds_secrets(&object),
        json: json.into(),
        id: Arc::new(id),
        settings,
    })
}

/// The server stores only `data`, so a key that was applied as `stringData` could neither be pruned nor seen to drift.
fn fold_string_data(secret: &mut Value) {
    let Some(secret) = secret.as_object_mut() else { return };
    let mut values = |field| match secret.remove(field) {
        Some(Value::Object(values)) => values,
        _ => Default::default(),
    };
    let (encoded, plain) = (values("data"), values("stringData"));
    let encoded =
        encoded.into_iter().map(|(key, value)| (key, value.as_str().and_then(decode_base64).unwrap_or_default()));
    let plain = plain.into_iter().map(|(key, value)| (key, value.as_str().unwrap_or_default().into()));
    let data: serde_json::Map<_, _> =
        encoded.chain(plain).map(|(key, bytes)| (key, STANDARD.encode(bytes).into())).collect();
    if !data.is_empty() {
        secret.insert("data".into(), data.into());
    }
}
