//! What a URL says: the hosts to try, and how to trust them.

use std::{net::IpAddr, sync::Arc};

use percent_encoding::percent_decode_str;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls_platform_verifier::Verifier;
use tokio_postgres::{
    Config,
    config::{Host, SslMode, TargetSessionAttrs},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::explained;
use crate::store::backend::StoreResult;

/// These stand before a URL's own options, which therefore win.
const DEFAULTS: &str =
    "connect_timeout=3&keepalives_idle=30&keepalives_interval=5&keepalives_retries=3";

/// A database and how to reach it.
pub(super) struct Target {
    /// One for each host, and at least one. The driver would wait for ever on a host that accepts
    /// a connection and says nothing, so it is never given a list.
    pub(super) hosts: Vec<Config>,
    pub(super) tls: MakeRustlsConnect,
}

impl Target {
    /// Reads a URL as libpq does, except that TLS always verifies the server and is the default
    /// for any host but this machine, and that of several hosts only a primary will do.
    pub(super) fn parse(url: &str) -> StoreResult<Self> {
        let (_, rest) = url.split_once("://").ok_or("its URL must start with postgres://")?;
        let (user, rest) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (mut roots, mut places, mut options) = (Vec::new(), Vec::new(), vec![DEFAULTS]);
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("host" | "hostaddr" | "port", _)) => places.push(pair),
                Some(("sslmode", "verify-ca" | "verify-full")) => options.push("sslmode=require"),
                Some(("sslrootcert", path)) => {
                    roots = certificates(path)?;
                    options.insert(0, "sslmode=require");
                }
                _ => options.push(pair),
            }
        }
        let read = |url: String| url.parse::<Config>().map_err(explained);
        let common = read(format!("postgres://{user}/{database}?{}", options.join("&")))?;
        let places = read(format!("postgres://{authority}/?{}", places.join("&")))?;
        let names = |key: &str| options.iter().any(|pair| pair.starts_with(key));

        let mut hosts = each_host(&places, &common)?;
        let several = hosts.len() > 1;
        for host in &mut hosts {
            if !names("sslmode=") {
                host.ssl_mode(if is_local(host) { SslMode::Disable } else { SslMode::Require });
            }
            if several && !names("target_session_attrs=") {
                host.target_session_attrs(TargetSessionAttrs::ReadWrite);
            }
        }
        let encrypts = hosts.iter().any(|host| host.get_ssl_mode() != SslMode::Disable);
        Ok(Self { hosts, tls: tls(roots, encrypts)? })
    }
}

/// A copy of `common` for each host of `places`.
fn each_host(places: &Config, common: &Config) -> StoreResult<Vec<Config>> {
    let (names, addresses, ports) =
        (places.get_hosts(), places.get_hostaddrs(), places.get_ports());
    let count = names.len().max(addresses.len());
    if count == 0 {
        return Err("its URL names no host".into());
    }
    let fits = |length| length == 0 || length == count;
    if !(fits(names.len()) && fits(addresses.len()) && (fits(ports.len()) || ports.len() == 1)) {
        return Err("its URL has unequal numbers of hosts, addresses and ports".into());
    }
    let host = |index: usize| {
        let mut config = common.clone();
        match names.get(index) {
            Some(Host::Tcp(name)) => config.host(name),
            #[cfg(unix)]
            Some(Host::Unix(folder)) => config.host_path(folder),
            // With no name, the certificate must be for the address.
            None => config.host(addresses[index].to_string()),
        };
        if let Some(address) = addresses.get(index) {
            config.hostaddr(*address);
        }
        if let Some(port) = ports.get(index).or(ports.first()) {
            config.port(*port);
        }
        config
    };
    Ok((0..count).map(host).collect())
}

/// The connection goes to the address, if there is one, whatever the name.
fn is_local(host: &Config) -> bool {
    match (host.get_hostaddrs(), host.get_hosts()) {
        ([address], _) => address.is_loopback(),
        (_, [Host::Tcp(name)]) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        #[cfg(unix)]
        (_, [Host::Unix(_)]) => true,
        _ => false,
    }
}

/// None stands for the system's roots.
fn certificates(path: &str) -> StoreResult<Vec<CertificateDer<'static>>> {
    if path == "system" {
        return Ok(Vec::new());
    }
    let path = percent_decode_str(path).decode_utf8()?;
    match CertificateDer::pem_file_iter(&*path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(roots) if roots.is_empty() => {
            Err(format!("sslrootcert {path} has no certificate").into())
        }
        read => Ok(read.map_err(|error| format!("sslrootcert {path}: {error}"))?),
    }
}

fn tls(roots: Vec<CertificateDer<'static>>, encrypts: bool) -> StoreResult<MakeRustlsConnect> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = rustls::ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    let tls = if roots.is_empty() && encrypts {
        tls.dangerous().with_custom_certificate_verifier(Arc::new(Verifier::new(provider)?))
    } else {
        let mut store = rustls::RootCertStore::empty();
        store.add_parsable_certificates(roots);
        tls.with_root_certificates(store)
    };
    Ok(MakeRustlsConnect::new(tls.with_no_client_auth()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{SslMode::*, *};

    fn hosts(rest: &str) -> Vec<Config> {
        Target::parse(&format!("postgres://{rest}")).unwrap().hosts
    }

    #[test]
    fn tls_is_the_default_wherever_the_connection_leaves_this_machine() {
        let cases: [(&str, &[SslMode]); 9] = [
            ("localhost/db", &[Disable]),
            ("db.example/db", &[Require]),
            ("[::1],db.example/db", &[Disable, Require]),
            ("/db?hostaddr=192.0.2.1,127.0.0.1", &[Require, Disable]),
            ("localhost/db?hostaddr=192.0.2.1", &[Require]),
            ("db.example/db?application_name=sslmode=disable", &[Require]),
            ("ann:?sslmode=disable@db.example/db", &[Require]),
            ("localhost/db?sslrootcert=system", &[Require]),
            ("db.example/db?sslmode=disable&sslrootcert=system", &[Disable]),
        ];
        for (url, modes) in cases {
            assert_eq!(Vec::from_iter(hosts(url).iter().map(Config::get_ssl_mode)), modes, "{url}");
        }
    }

    #[test]
    fn each_host_gets_the_options_of_the_url() {
        let [a, b] =
            &hosts("ann:pw@a.example:1,b.example/db?connect_timeout=9&keepalives_idle=7")[..]
        else {
            panic!("there are two hosts")
        };
        assert_eq!((a.get_ports(), b.get_ports()), (&[1][..], &[5432][..]));
        assert_eq!((b.get_user(), b.get_dbname()), (Some("ann"), Some("db")));
        assert_eq!(b.get_connect_timeout(), Some(&Duration::from_secs(9)));
        assert_eq!(b.get_keepalives_idle(), Duration::from_secs(7));
        assert_eq!(b.get_target_session_attrs(), TargetSessionAttrs::ReadWrite);
    }

    #[test]
    fn a_url_that_cannot_be_followed_is_refused() {
        let empty = tempfile::NamedTempFile::new().unwrap();
        let no_roots = format!("localhost/db?sslrootcert={}", empty.path().display());
        for (url, why) in
            [("/db", "no host"), ("a,b/db?hostaddr=::1", "unequal"), (&no_roots, "no certificate")]
        {
            let error = Target::parse(&format!("postgres://{url}")).err().unwrap();
            assert!(error.to_string().contains(why), "{error}");
        }
    }
}
