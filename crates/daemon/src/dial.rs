//! How a connection to the API server is made: TCP, a proxy if there is one, and TLS.

use std::time::Duration;

use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use kube::{Config, client::ConfigExt};
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use crate::{basic_credentials, last_read};

/// A silent connection is given up within this plus [`LINE_DEADLINE`].
pub const PING_INTERVAL: Duration = Duration::from_secs(20);
/// For what waits in no queue of the API server, such as a handshake or a ping.
pub const LINE_DEADLINE: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// One type for every kind of proxy. With one for each, every node would hold four HTTP clients in memory.
type Route = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<last_read::Stream>>, BoxError>;
pub type Dialler = HttpsConnector<Route>;

pub fn dialler(config: &Config) -> Result<Dialler, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // Otherwise HTTP/2's small frames wait on delayed ACKs, and every write takes 40 ms longer.
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    // For a load balancer that only offers HTTP/1.1, which has no pings.
    tcp.set_keepalive(Some(PING_INTERVAL));
    tcp.set_keepalive_interval(Some(LINE_DEADLINE));
    tcp.set_keepalive_retries(Some(2));
    let tcp = ServiceExt::<Uri>::map_response(tcp, last_read::Stream::wrap);

    api_client::tls::install();
    let mut tls =
        HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = &config.tls_server_name {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let route = match config.proxy_url.clone() {
        None => Route::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)),
        Some(proxy) if proxy.scheme_str() == Some("http") => {
            Route::new(tunnel(proxy, tcp)?.map_response(MaybeHttpsStream::Http).map_err(BoxError::from))
        }
        Some(proxy) if proxy.scheme_str() == Some("https") => Route::new(
            tunnel(proxy, config.rustls_https_connector_with_connector(tcp)?)?.map_err(BoxError::from),
        ),
        Some(socks) => {
            Route::new(SocksV5::new(socks, tcp).map_response(MaybeHttpsStream::Http).map_err(BoxError::from))
        }
    };
    Ok(tls.enable_all_versions().wrap_connector(route))
}

fn tunnel<C>(proxy: Uri, connector: C) -> Result<Tunnel<C>, BoxError> {
    let user = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@'));
    let login = user.map(|(user, _)| basic_credentials(user)).transpose()?;
    let tunnel = Tunnel::new(proxy, connector);
    Ok(match login {
        Some(login) => tunnel.with_auth(login),
        None => tunnel,
    })
}
