//! The cryptography and the logins that the way to the API server and the `http` probe have in common.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, header::InvalidHeaderValue};
use percent_encoding::percent_decode_str;
use rustls::crypto::{CryptoProvider, ring};

/// rustls would offer P-384 first, which costs both ends of a handshake far more than X25519 does.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small and already linked")]
pub fn crypto_provider() -> CryptoProvider {
    use ring::kx_group::{SECP256R1, SECP384R1, X25519};
    CryptoProvider { kx_groups: vec![X25519, SECP256R1, SECP384R1], ..ring::default_provider() }
}

/// The header for the `user[:password]` of a URL.
pub fn basic_credentials(user: &str) -> Result<HeaderValue, InvalidHeaderValue> {
    let mut pair: Vec<u8> = percent_decode_str(user).collect();
    pair.extend((!user.contains(':')).then_some(b':'));
    format!("Basic {}", BASE64_STANDARD.encode(pair)).try_into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_without_a_password_still_ends_in_a_colon() {
        for (user, pair) in [("me", "me:"), ("me:p%40ss", "me:p@ss")] {
            assert_eq!(basic_credentials(user).unwrap(), format!("Basic {}", BASE64_STANDARD.encode(pair)));
        }
    }
}
