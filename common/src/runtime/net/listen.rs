//! The addresses that servers listen on.

use std::net::SocketAddr;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("it must be IP:PORT, such as 0.0.0.0:8080 or [::]:8080")]
pub struct ListenAddressError;

/// `IP:PORT`. An IPv4 address may be in brackets too, as `[$(POD_IP)]:8080` must do for both
/// families.
pub fn parse_listen(text: &str) -> Result<SocketAddr, ListenAddressError> {
    let bracketed = || {
        let (ip, port) = text.strip_prefix('[')?.split_once("]:")?;
        Some(SocketAddr::new(ip.parse().ok()?, port.parse().ok()?))
    };
    text.parse()
        .ok()
        .or_else(bracketed)
        .ok_or(ListenAddressError)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_address_of_either_family_can_be_listened_on() {
        for (text, address) in [
            ("[10.0.0.1]:80", "10.0.0.1:80"),
            ("[fd00::1]:80", "[fd00::1]:80"),
        ] {
            assert_eq!(parse_listen(text).unwrap().to_string(), address);
        }
        assert!(
            ["[10.0.0.1:80", "fd00::1:80", "localhost:80"]
                .into_iter()
                .all(|text| parse_listen(text).is_err())
        );
    }
}
