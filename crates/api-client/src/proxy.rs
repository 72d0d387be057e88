//! Which proxy leads to the API server, by Go's rules and so by kubectl's.

use std::{env, net::IpAddr};

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

use crate::unusable::Unusable;

/// The kubeconfig's `proxy-url` is always used. The environment's is not for loopback or what `NO_PROXY` lists.
pub fn choose(proxy_url: Option<&str>, server: &Uri) -> Result<Option<Uri>, Unusable> {
    let is_plain = server.scheme_str() == Some("http");
    let name = if is_plain { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    let (name, proxy) = match (proxy_url, variable(name)) {
        (Some(proxy), _) => ("the kubeconfig's proxy-url", proxy.to_owned()),
        (None, Some(proxy)) if !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) => (name, proxy),
        (None, _) => return Ok(None),
    };
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // A user name may be an e-mail address, and kube ends it at the first @.
    let url = url.replacen('@', "%40", url.matches('@').count().saturating_sub(1));
    let is_known = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    let url = url.parse().ok().filter(is_known);
    url.map(Some).ok_or_else(|| Unusable(format!("{name} is not an http://, https:// or socks5:// URL")))
}

fn variable(name: &str) -> Option<String> {
    [name, &name.to_lowercase()]
        .into_iter()
        .filter_map(|name| env::var(name).ok())
        .find(|value| !value.is_empty())
}

/// hyper's matcher follows curl, so each entry is first put in its terms.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 });
    let is_loopback =
        host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback());
    let covers = |entry: &str| {
        // An entry with another port keeps it, and then matches no host.
        let without_port =
            entry.strip_suffix(&format!(":{port}")).filter(|_| entry.parse::<IpAddr>().is_err());
        let entry = without_port.map_or(entry, |rest| rest.trim_matches(['[', ']']));
        let entry = entry.strip_prefix('*').filter(|rest| rest.starts_with('.')).unwrap_or(entry);
        let is_for_names_under_it =
            entry.strip_prefix('.').is_some_and(|domain| domain.eq_ignore_ascii_case(host));
        entry == "*"
            || !is_for_names_under_it
                && Matcher::builder().all("proxy").no(entry).build().intercept(server).is_none()
    };
    is_loopback || no_proxy.split(',').map(str::trim).any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_means_what_it_does_to_go() {
        let cases: [(&str, &[&str], &[&str]); 5] = [
            (
                "https://a.b.svc",
                &["b.svc", "*.b.svc", ".B.svc", "x,, a.b.svc:443,", "*"],
                &["", ".a.b.svc", "vc", "b.svc:6443"],
            ),
            (
                "https://10.1.2.3:6443",
                &["10.0.0.0/8", "10.1.2.3:6443", "*"],
                &["10.1.2.3:443", "2.3", "::/0"],
            ),
            ("https://[fd00::1]", &["fd00::/8", "fd00:0::1", "[fd00::1]:443"], &["fd00::1:443", "fe80::/10"]),
            ("https://127.0.0.2", &[""], &[]),
            ("https://[::1]", &[""], &[]),
        ];
        for (server, exempt, proxied) in cases {
            for list in [exempt, proxied].concat() {
                assert_eq!(
                    is_exempt(&server.parse().unwrap(), list),
                    exempt.contains(&list),
                    "{server} by {list:?}"
                );
            }
        }
    }
}
