//! Writes values as YAML.

use super::read::documents;

#[derive(Debug, thiserror::Error)]
pub enum ToYamlError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Yaml(#[from] serde_saphyr::ser::Error),
}

/// Writes YAML that [`documents`] and kubectl read back as the same value.
pub fn to_yaml(value: &impl serde::Serialize) -> Result<String, ToYamlError> {
    let json = serde_json::to_value(value)?;
    // Folding would break long tokens over lines.
    let options =
        serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX, min_fold_chars: usize::MAX };
    let yaml = serde_saphyr::to_string_with_options(value, options)?;
    // The library does not quote all that kubectl needs quoted. JSON is YAML too, and always does.
    let reads_back = matches!(documents(&yaml).next(), Some(Ok(read)) if read.value == json);
    if reads_back {
        Ok(yaml)
    } else {
        Ok(format!("{json:#}\n"))
    }
}
