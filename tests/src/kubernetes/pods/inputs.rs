//! What a kubelet gives a container: its variables and its volumes. What the rig cannot give is an error.

use std::{collections::BTreeMap, fs, net::Ipv4Addr, path::Path};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Host, items};
use crate::{
    objects::{object, text, uid},
    sandbox::Folder,
};

type Files = BTreeMap<String, Vec<u8>>;
type Variables = BTreeMap<String, String>;

pub(super) struct Inputs<'a> {
    pub(super) host: &'a Host,
    pub(super) pod: &'a Value,
    pub(super) ip: Ipv4Addr,
    pub(super) root: &'a Folder,
    pub(super) scratch: &'a Folder,
}

/// Replaces each `$(NAME)` that names a variable.
pub(super) fn expand(word: &str, variables: &Variables) -> String {
    variables.iter().fold(word.to_owned(), |word, (name, value)| word.replace(&format!("$({name})"), value))
}

impl Inputs<'_> {
    pub(super) async fn variables(&self) -> Result<Variables> {
        let container = &self.pod["spec"]["containers"][0];
        ensure!(container["envFrom"].is_null(), "the rig does not support envFrom");
        let mut variables = Variables::from([
            ("HOSTNAME".into(), self.field("metadata.name")?),
            ("KUBERNETES_SERVICE_HOST".into(), self.host.api_server.ip().to_string()),
            ("KUBERNETES_SERVICE_PORT".into(), self.host.api_server.port().to_string()),
        ]);
        for variable in items(&container["env"]) {
            let value = match variable["valueFrom"].as_object().and_then(|source| source.iter().next()) {
                None => expand(text(&variable["value"]), &variables),
                Some((kind, source)) if kind == "fieldRef" => self.field(text(&source["fieldPath"]))?,
                Some((kind, source)) if kind == "secretKeyRef" => {
                    match self.data("Secret", &source["name"], source).await?.remove(text(&source["key"])) {
                        Some(value) => String::from_utf8(value)?,
                        None if source["optional"] == true => continue,
                        None => bail!("the Secret {} has no key {}", source["name"], source["key"]),
                    }
                }
                Some((kind, _)) => bail!("the rig does not support {kind}"),
            };
            variables.insert(text(&variable["name"]).to_owned(), value);
        }
        Ok(variables)
    }

    /// Brings the files in the root up to date, and returns the folders to mount for writing, with their places.
    pub(super) async fn mount(&self) -> Result<Vec<[String; 2]>> {
        let (spec, mut writable) = (&self.pod["spec"], Vec::new());
        let mut hosts = "127.0.0.1 localhost\n".to_owned();
        for alias in items(&spec["hostAliases"]) {
            let names: Vec<_> = items(&alias["hostnames"]).iter().map(text).collect();
            hosts += &format!("{} {}\n", text(&alias["ip"]), names.join(" "));
        }
        // With no DNS, a name in a test cannot lead off this machine.
        self.write(
            "/etc",
            Files::from([("hosts".into(), hosts.into()), ("nsswitch.conf".into(), "hosts: files\n".into())]),
        )?;

        for mount in items(&spec["containers"][0]["volumeMounts"]) {
            ensure!(mount["subPath"].is_null(), "the rig does not support subPath");
            let volume = items(&spec["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
            let (volume, place) = (volume.context("no such volume")?, text(&mount["mountPath"]));
            fs::create_dir_all(self.root.file(place.trim_start_matches('/')))?;
            let folder = if let Some(claim) = volume["persistentVolumeClaim"]["claimName"].as_str() {
                self.host.claims.file(uid(&self.host.api.get(&self.neighbour("PersistentVolumeClaim", claim)).await?))
            } else if volume["emptyDir"].is_object() {
                self.scratch.file(text(&volume["name"]))
            } else {
                let mut files = Files::new();
                let sources =
                    volume["projected"]["sources"].as_array().map_or(std::slice::from_ref(volume), Vec::as_slice);
                for source in sources {
                    files.append(&mut self.files(source, place).await?);
                }
                self.write(place, files)?;
                continue;
            };
            fs::create_dir_all(&folder)?;
            writable.push([folder, place.to_owned()]);
        }
        Ok(writable)
    }

    async fn files(&self, source: &Value, place: &str) -> Result<Files> {
        if let Some(path) = source["serviceAccountToken"]["path"].as_str() {
            let token = match fs::read(self.root.file(&format!("{}/{path}", place.trim_start_matches('/')))) {
                Ok(token) => token,
                Err(_) => self.token().await?.into(),
            };
            return Ok(Files::from([(path.into(), token)]));
        }
        if let Some(fields) = source["downwardAPI"]["items"].as_array() {
            let file = |item: &Value| {
                Ok((text(&item["path"]).into(), self.field(text(&item["fieldRef"]["fieldPath"]))?.into()))
            };
            return fields.iter().map(file).collect();
        }
        let (kind, source) = match (source.get("secret"), source.get("configMap")) {
            (Some(secret), _) => ("Secret", secret),
            (_, Some(config_map)) => ("ConfigMap", config_map),
            _ => bail!("the rig does not support the volume {source}"),
        };
        let data = self.data(kind, source.get("secretName").unwrap_or(&source["name"]), source).await?;
        let Some(chosen) = source["items"].as_array() else { return Ok(data) };
        let file = |item: &Value| match data.get(text(&item["key"])) {
            Some(value) => Some(Ok((text(&item["path"]).to_owned(), value.clone()))),
            None if source["optional"] == true => None,
            None => Some(Err(anyhow::anyhow!("the {kind} has no key {}", item["key"]))),
        };
        chosen.iter().filter_map(file).collect()
    }

    async fn data(&self, kind: &str, name: &Value, reference: &Value) -> Result<Files> {
        let Some(found) = self.host.api.find(&self.neighbour(kind, text(name))).await? else {
            ensure!(reference["optional"] == true, "there is no {kind} {name}");
            return Ok(Files::new());
        };
        let decode =
            |value| if kind == "Secret" { BASE64_STANDARD.decode(text(value)) } else { Ok(text(value).into()) };
        found["data"].as_object().into_iter().flatten().map(|(key, value)| Ok((key.clone(), decode(value)?))).collect()
    }

    /// Bound to the pod, so it stops working when the pod is gone.
    async fn token(&self) -> Result<String> {
        let account = self.neighbour("ServiceAccount", text(&self.pod["spec"]["serviceAccountName"]));
        let bound =
            json!({"apiVersion": "v1", "kind": "Pod", "name": self.pod["metadata"]["name"], "uid": uid(self.pod)});
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"boundObjectRef": bound}});
        let granted = self.host.api.post(&format!("{}/token", self.host.api.path(&account).await?), &request).await?;
        Ok(text(&granted["status"]["token"]).to_owned())
    }

    fn field(&self, path: &str) -> Result<String> {
        if path == "status.podIP" {
            return Ok(self.ip.to_string());
        }
        let value = path.split('.').fold(self.pod, |value, name| &value[name]);
        value.as_str().map(str::to_owned).with_context(|| format!("the rig does not support the field {path}"))
    }

    fn neighbour(&self, kind: &str, name: &str) -> Value {
        object("v1", kind, text(&self.pod["metadata"]["namespace"]), name)
    }

    /// Makes `files` the only files in a folder. The process never sees half of one.
    fn write(&self, place: &str, files: Files) -> Result<()> {
        let folder = self.root.file(place.trim_start_matches('/'));
        fs::create_dir_all(&folder)?;
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if entry.file_type()?.is_file() && !files.contains_key(&*entry.file_name().to_string_lossy()) {
                fs::remove_file(entry.path())?;
            }
        }
        for (name, content) in files {
            let path = Path::new(&folder).join(name);
            if fs::read(&path).ok().as_ref() != Some(&content) {
                fs::rename(self.scratch.write(".next", content)?, path)?;
            }
        }
        Ok(())
    }
}
