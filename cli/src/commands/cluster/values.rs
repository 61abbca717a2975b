//! `cluster set`: the vars and secrets that Works substitute.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
};

use clap::{ArgGroup, Args};
use towline_common::model::text::quote;
use towline_proto::v1;

use super::{ClusterArgument, Edit, split_edits};
use crate::{
    client::Client,
    commands::brake::with_confirmation,
    error::{Error, Result},
    terminal,
};

/// What a Kubernetes Secret can hold. The broker has its own limit; this one only bounds the read.
const MAX_SECRET_BYTES: usize = 1 << 20;
const STDIN: &str = "-";

#[derive(Args)]
#[command(group(ArgGroup::new("values").required(true).multiple(true)))]
pub(crate) struct Set {
    #[command(flatten)]
    target: ClusterArgument,
    /// Set ${cluster.vars.K}, or remove it
    #[arg(long, group = "values", value_name = "K=V|K-", value_parser = parse_edit)]
    var: Vec<Edit>,
    /// Set ${cluster.secrets.K} to the content of a file (- is standard input), or remove it
    #[arg(long, group = "values", value_name = "K=FILE|K-", value_parser = parse_edit)]
    secret_file: Vec<Edit>,
    /// Go ahead even if this renames, and so prunes, most of a Work's objects
    #[arg(short, long)]
    yes: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("expected KEY=... to set, or KEY- to remove")]
struct MalformedEdit;

fn parse_edit(text: &str) -> Result<Edit, MalformedEdit> {
    let (key, value) = match text.split_once('=') {
        Some((key, value)) => (key, Some(value.into())),
        None => (text.strip_suffix('-').ok_or(MalformedEdit)?, None),
    };
    if key.is_empty() {
        return Err(MalformedEdit);
    }
    Ok((key.into(), value))
}

impl Set {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let (set_vars, remove_vars) = split_edits("var", self.var)?;
        let (files, remove_secrets) = split_edits("secret", self.secret_file)?;
        if files.values().filter(|path| *path == STDIN).count() > 1 {
            return Err(Error::Usage("standard input can be read only once".into()));
        }
        let mut set_secrets = BTreeMap::new();
        for (key, path) in files {
            // The path stays out of the message, as it may be the secret itself, given by mistake.
            let unusable = |problem| {
                Error::Failed(format!(
                    "the file for the secret {}: {problem}",
                    quote(&key)
                ))
            };
            let secret = read_secret(&path).map_err(unusable)?;
            if secret.ends_with('\n') && secret.lines().count() == 1 {
                terminal::warn(&format!(
                    "the secret {} ends in a line break, which is kept",
                    quote(&key)
                ));
            }
            set_secrets.insert(key, secret);
        }
        let request = v1::ConfigureClusterRequest {
            workspace: client.workspace(),
            name: self.target.name.clone(),
            validate_only: self.target.dry_run,
            set_vars,
            remove_vars,
            set_secrets,
            remove_secrets,
            ..Default::default()
        };
        let attempt = async |confirm| {
            let request = v1::ConfigureClusterRequest {
                confirm,
                ..request.clone()
            };
            client
                .call(async |api| api.clusters().configure_cluster(request).await)
                .await
        };
        with_confirmation(self.yes, attempt).await?;
        self.target.report("configured")
    }
}

#[derive(Debug, thiserror::Error)]
enum SecretFileError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is empty")]
    Empty,
    #[error("it is not UTF-8; encode it as base64")]
    NotText,
    #[error("it is over the limit of {} MiB", MAX_SECRET_BYTES >> 20)]
    TooLarge,
}

fn read_secret(path: &str) -> Result<String, SecretFileError> {
    let input: Box<dyn Read> = match path {
        STDIN => Box::new(io::stdin()),
        _ => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::new();
    input
        .take(MAX_SECRET_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    match bytes.len() {
        // That is what a failed command leaves in a pipe.
        0 => Err(SecretFileError::Empty),
        1..=MAX_SECRET_BYTES => String::from_utf8(bytes).map_err(|_| SecretFileError::NotText),
        _ => Err(SecretFileError::TooLarge),
    }
}
