//! The `user[:password]` of a URL, for proxies and the `http` probe.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, header::InvalidHeaderValue};
use percent_encoding::percent_decode_str;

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
