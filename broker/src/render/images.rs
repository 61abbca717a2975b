//! Replaces the images of containers, in any kind of object that has a pod template.

use serde_json::Value;
use towline_common::model::{AtField, Invalid, text::quote};
use towline_proto::v1::ImageOverride;

const MAX_IMAGES: usize = 256;
const MAX_IMAGE_BYTES: usize = 1024;
const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

/// The name, and what follows it. A colon before the last slash is a registry's port.
fn split(image: &str) -> (&str, &str) {
    let tagged = image.split_once('@').map_or(image, |(tagged, _)| tagged);
    let last = tagged.rfind('/').unwrap_or(0);
    image.split_at(
        tagged[last..]
            .find(':')
            .map_or(tagged.len(), |colon| last + colon),
    )
}

fn is_digest(tag: &str) -> bool {
    tag.starts_with("sha256:") || tag.starts_with("sha512:")
}

pub(super) fn check(list: &[ImageOverride]) -> Result<(), Invalid> {
    if list.len() > MAX_IMAGES {
        return Err(Invalid::new(
            "images",
            format!("{} entries are over the limit of {MAX_IMAGES}", list.len()),
        ));
    }
    list.iter().enumerate().try_for_each(|(index, image)| {
        check_one(image, &list[..index])
            .map_err(|invalid| invalid.within(format!("images[{index}]")))
    })
}

fn check_one(image: &ImageOverride, earlier: &[ImageOverride]) -> Result<(), Invalid> {
    let ImageOverride {
        name,
        new_name,
        new_tag,
    } = image;
    let is_word =
        |text: &str| text.len() <= MAX_IMAGE_BYTES && text.chars().all(|c| c.is_ascii_graphic());
    let check_name = |name: &str| match is_word(name) && split(name).1.is_empty() {
        true => Ok(()),
        false => Err(format!(
            "{} is not an image's name without tag or digest",
            quote(name)
        )),
    };
    if name.is_empty() {
        return Err(Invalid::new("name", "the image's name is required"));
    }
    check_name(name).at("name")?;
    check_name(new_name).at("newName")?;
    if earlier.iter().any(|other| other.name == *name) {
        return Err(Invalid::new(
            "name",
            format!("{} is given twice", quote(name)),
        ));
    }
    if new_name.is_empty() && new_tag.is_empty() {
        return Err(Invalid::new("newTag", "newName or newTag is required"));
    }
    let tag = new_tag
        .split_once('@')
        .map_or(new_tag.as_str(), |(tag, _)| tag);
    let is_tag = tag
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        && !new_tag.starts_with('@');
    if !is_word(new_tag) || !(is_tag || is_digest(new_tag) || new_tag.contains("${")) {
        return Err(Invalid::new(
            "newTag",
            format!(
                "{} is not a tag, nor a digest such as sha256:...",
                quote(new_tag)
            ),
        ));
    }
    Ok(())
}

fn replaced(image: &str, list: &[ImageOverride]) -> Option<String> {
    let (name, version) = split(image);
    let ImageOverride {
        new_name, new_tag, ..
    } = list.iter().find(|entry| entry.name == name)?;
    let name = if new_name.is_empty() { name } else { new_name };
    // A new tag takes the old digest away, which would otherwise decide what runs.
    Some(match new_tag.as_str() {
        "" => format!("{name}{version}"),
        digest if is_digest(digest) => format!("{name}@{digest}"),
        tag => format!("{name}:{tag}"),
    })
}

/// `grow` is told the size of each new image, and may refuse it.
pub(super) fn replace(
    value: &mut Value,
    list: &[ImageOverride],
    grow: &mut dyn FnMut(usize) -> Result<(), String>,
) -> Result<(), String> {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .try_for_each(|item| replace(item, list, grow)),
        Value::Object(fields) => fields.iter_mut().try_for_each(|(key, field)| match field {
            Value::Array(containers) if CONTAINER_LISTS.contains(&key.as_str()) => {
                for image in containers
                    .iter_mut()
                    .filter_map(|container| container.get_mut("image"))
                {
                    if let Some(new) = image.as_str().and_then(|old| replaced(old, list)) {
                        grow(new.len())?;
                        *image = new.into();
                    }
                }
                Ok(())
            }
            _ => replace(field, list, grow),
        }),
        _ => Ok(()),
    }
}
