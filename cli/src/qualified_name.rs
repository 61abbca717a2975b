//! Names with their kind in front, such as `work/shop`, as `-o name` prints them.

/// The kinds of resource that a name can have in front.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Work,
    Cluster,
    Service,
    Token,
    Workspace,
    Source,
    Credential,
    Notifier,
}

impl Kind {
    const ALL: [Self; 8] = [
        Self::Work,
        Self::Cluster,
        Self::Service,
        Self::Token,
        Self::Workspace,
        Self::Source,
        Self::Credential,
        Self::Notifier,
    ];

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Work => "work",
            Self::Cluster => "cluster",
            Self::Service => "service",
            Self::Token => "token",
            Self::Workspace => "workspace",
            Self::Source => "source",
            Self::Credential => "credential",
            Self::Notifier => "notifier",
        }
    }

    /// Scripts from before these kinds write source/NAME for a cluster that the workspace "source"
    /// shares. So where they do not fit, they are no mistake, but part of a name.
    pub(crate) fn is_part_of_name_among(self, wanted: &[Self]) -> bool {
        matches!(self, Self::Source | Self::Credential | Self::Notifier)
            && wanted.contains(&Self::Cluster)
            && !wanted.contains(&self)
    }

    /// The name in `text`, with or without this kind in front.
    pub(crate) fn name_in(self, text: &str) -> Result<&str, WrongKind> {
        // NAMESPACE/NAME, whatever the namespace is called.
        if self == Self::Service && text.matches('/').count() == 1 {
            return Ok(text);
        }
        match QualifiedName::parse(text) {
            Some(qualified) if qualified.kind.is_part_of_name_among(&[self]) => Ok(text),
            Some(qualified) => qualified.require(&[self]).map(|()| qualified.name),
            None => Ok(text),
        }
    }
}

/// `KIND/NAME`, taken apart.
#[derive(Clone, Copy)]
pub(crate) struct QualifiedName<'a> {
    pub(crate) kind: Kind,
    pub(crate) name: &'a str,
}

impl<'a> QualifiedName<'a> {
    /// None also for what only starts like one, such as the label `cluster/tier=gold`, or its
    /// removal `cluster/tier-`.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let (word, name) = text.split_once('/')?;
        let kind = Kind::ALL.into_iter().find(|kind| kind.word() == word)?;
        let is_end = |c: char| c.is_ascii_alphanumeric();
        let is_name =
            name.starts_with(is_end) && name.ends_with(is_end) && !name.contains(['=', ':']);
        (is_name && (kind != Kind::Service || name.contains('/'))).then_some(Self { kind, name })
    }

    pub(crate) fn require(self, wanted: &[Kind]) -> Result<(), WrongKind> {
        if wanted.contains(&self.kind) {
            Ok(())
        } else {
            Err(WrongKind {
                found: self.kind,
                wanted: wanted.into(),
            })
        }
    }
}

/// It leaves the name out, which may be a whole token that was given by mistake.
#[derive(Debug, thiserror::Error)]
#[error(
    "{found}/... names a {found}, and a {} is needed here{}",
    self.wanted(),
    self.advice(),
    found = .found.word()
)]
pub(crate) struct WrongKind {
    found: Kind,
    wanted: Vec<Kind>,
}

impl WrongKind {
    fn wanted(&self) -> String {
        self.wanted
            .iter()
            .map(|kind| kind.word())
            .collect::<Vec<_>>()
            .join(" or a ")
    }

    fn advice(&self) -> String {
        if self.wanted != [Kind::Cluster] || self.found == Kind::Service {
            return String::new();
        }
        format!(
            "; a cluster that the workspace {0:?} shares is cluster/{0}/NAME",
            self.found.word()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_have_its_kind_in_front() {
        for (kind, text, name) in [
            (Kind::Work, "work/shop", "shop"),
            (Kind::Work, "work", "work"),
            (Kind::Cluster, "cluster/eu-1", "eu-1"),
            (Kind::Cluster, "team/eu-1", "team/eu-1"),
            (Kind::Cluster, "service/eu-1", "service/eu-1"),
            (Kind::Cluster, "cluster/team/eu-1", "team/eu-1"),
            (Kind::Cluster, "cluster/cluster/eu-1", "cluster/eu-1"),
            (Kind::Cluster, "source/eu-1", "source/eu-1"),
            (Kind::Source, "source/fleet", "fleet"),
            (Kind::Service, "service/shop/web", "shop/web"),
            (Kind::Service, "work/web", "work/web"),
        ] {
            assert_eq!(kind.name_in(text).unwrap(), name);
        }
    }

    #[test]
    fn another_kind_is_refused_without_its_name() {
        let error = Kind::Work.name_in("token/whole.secret").unwrap_err();
        assert_eq!(
            error.to_string(),
            "token/... names a token, and a work is needed here"
        );
        assert!(
            Kind::Cluster
                .name_in("work/shop")
                .unwrap_err()
                .to_string()
                .ends_with("cluster/work/NAME")
        );
    }
}
