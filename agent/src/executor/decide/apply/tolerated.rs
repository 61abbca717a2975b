//! What still differed right after our own write. Writing again would not change it.

use serde_json::Value;
use towline_proto::v1::Drift;

use crate::executor::decide::object::live::Live;

/// Each difference with the value that it had. No `Debug`: that may be a Secret's.
#[derive(Default)]
pub(crate) struct Tolerated(Vec<(Drift, Option<Value>)>);

/// The record of managers changes with every status, and is nobody's edit.
fn without_record(live: &Live) -> Value {
    let mut object = live.value();
    object["metadata"]["managedFields"].take();
    object
}

impl Tolerated {
    pub(crate) const NOTHING: Self = Self(Vec::new());

    pub(crate) fn new(drift: Vec<Drift>, written: &Live) -> Self {
        if drift.is_empty() {
            return Self::NOTHING;
        }
        let object = without_record(written);
        let with_value = |drift: Drift| {
            let value = object.pointer(&drift.path).cloned();
            (drift, value)
        };
        Self(drift.into_iter().map(with_value).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, drift: &Drift) -> bool {
        self.0.iter().any(|(tolerated, _)| tolerated == drift)
    }

    /// Where the server keeps no record of managers, an edit inside such a value shows in no other
    /// way.
    pub(crate) fn forget_changed(&mut self, live: &Live) {
        if !self.is_empty() {
            let object = without_record(live);
            self.0
                .retain(|(drift, value)| object.pointer(&drift.path) == value.as_ref());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn live(image: &str, time: &str) -> Live {
        let metadata = json!({"managedFields": [{"time": time}]});
        let object = json!({"metadata": metadata, "spec": {"containers": [{"image": image}]}});
        Live::parse(&object.to_string()).unwrap()
    }

    #[test]
    fn a_difference_is_tolerated_until_its_value_changes() {
        let drift = ["/spec/containers", "/metadata/managedFields"];
        let [containers, record] = drift.map(|path| Drift {
            path: path.into(),
            manager: String::new(),
        });
        let mut tolerated = Tolerated::new(
            vec![containers.clone(), record.clone()],
            &live("web:1", "noon"),
        );

        tolerated.forget_changed(&live("web:1", "night"));
        assert!(tolerated.contains(&containers) && tolerated.contains(&record));

        tolerated.forget_changed(&live("web:2", "night"));
        assert!(!tolerated.contains(&containers) && tolerated.contains(&record));
    }
}
