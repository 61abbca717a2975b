//! Writes an auth-provider's new tokens back to its kubeconfig, as kubectl does.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::Path,
};

use serde_json::Value;

use super::{KubeconfigError, first_document};

pub(in crate::kubernetes) fn save_provider_config(
    file: &Path,
    user: &str,
    entries: &[(&str, &str)],
) -> Result<(), KubeconfigError> {
    let file = fs::canonicalize(file)?;
    if !file.is_file() {
        return Err(io::Error::other("it is not a regular file").into());
    }
    let text = with_entries(&crate::runtime::files::read_text(&file)?, user, entries)?;
    // Opened first, so that a file that is meant to be read-only is not replaced either.
    let mut original = OpenOptions::new().write(true).open(&file)?;
    // A file that is mounted by itself, or is in somebody else's folder, can be written only in
    // place.
    if replace(&file, &text).is_err() {
        original.write_all(text.as_bytes())?;
        original.set_len(text.len() as u64)?;
        original.sync_all()?;
    }
    Ok(())
}

/// Keeps the comments and the layout where swapping the values in the text is enough. Otherwise the
/// result is JSON.
fn with_entries(
    text: &str,
    user: &str,
    entries: &[(&str, &str)],
) -> Result<String, KubeconfigError> {
    let mut document = first_document(text)?;
    let mut users = document
        .get_mut("users")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten();
    let named = users.find(|named| named["name"].as_str().unwrap_or_default() == user);
    let config = named.and_then(|named| {
        named
            .pointer_mut("/user/auth-provider/config")?
            .as_object_mut()
    });
    let config = config.ok_or_else(|| KubeconfigError::Missing {
        what: "OIDC user",
        name: user.into(),
    })?;
    let mut edited = text.to_owned();
    for (key, value) in entries {
        if let Some(Value::String(old)) = config.insert((*key).into(), (*value).into())
            && !old.is_empty()
        {
            edited = edited.replace(&old, value);
        }
    }
    if first_document(&edited).is_ok_and(|read| read == document) {
        Ok(edited)
    } else {
        Ok(format!("{document:#}\n"))
    }
}

fn replace(file: &Path, text: &str) -> io::Result<()> {
    let metadata = fs::metadata(file)?;
    let draft_path = file.with_extension(format!("{:016x}", fastrand::u64(..)));
    let mut draft = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&draft_path)?;
    let mut finish = || {
        fchown(&draft, Some(metadata.uid()), Some(metadata.gid()))?;
        draft.set_permissions(metadata.permissions())?;
        draft.write_all(text.as_bytes())?;
        draft.sync_all()?;
        fs::rename(&draft_path, file)
    };
    if let Err(error) = finish() {
        fs::remove_file(&draft_path)?;
        return Err(error);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str =
        "# mine\nusers:\n- name: ann\n  user: {auth-provider: {config: {refresh-token: old}}}\n";

    #[test]
    fn a_token_is_swapped_in_place() {
        assert_eq!(
            with_entries(TEXT, "ann", &[("refresh-token", "new")]).unwrap(),
            TEXT.replace("old", "new")
        );
    }

    #[test]
    fn nothing_else_changes_where_a_swap_would_not_do() {
        let text = format!("{TEXT}current-context: old\n");
        let saved = with_entries(
            &text,
            "ann",
            &[("refresh-token", "a: b"), ("id-token", "c")],
        )
        .unwrap();
        let saved = first_document(&saved).unwrap();
        assert_eq!(saved["current-context"], "old");
        let config = &saved["users"][0]["user"]["auth-provider"]["config"];
        assert_eq!(
            *config,
            serde_json::json!({"refresh-token": "a: b", "id-token": "c"})
        );
    }
}
