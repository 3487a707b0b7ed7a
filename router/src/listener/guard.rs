//! Keeps web pages away from the router.
//!
//! A page on any site can make a browser post to a local port, and by pointing its own name at
//! 127.0.0.1 can read the answer too. `Origin` gives away the first, and `Host` the second.

use std::net::IpAddr;

use http::header::{HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use skillway_pipeline::outcome::{Code, Failure};
use url::Url;

const PROXY_HEADERS: [&str; 6] = [
    "forwarded",
    "via",
    "x-real-ip",
    "true-client-ip",
    "cf-connecting-ip",
    "x-envoy-expected-rq-timeout-ms",
];

pub(super) struct Guard<'a> {
    pub(super) is_loopback: bool,
    pub(super) allowed_hosts: &'a [String],
    pub(super) public_url: Option<&'a Url>,
}

impl Guard<'_> {
    pub(super) fn check<B>(&self, request: &http::Request<B>) -> Result<(), Failure> {
        let refuse =
            |detail: &str, hint: &str| Err(Failure::new(Code::PermissionDenied, detail).hint(hint));
        let header = request.headers().get(HOST).map(|host| host.to_str().unwrap_or("?"));
        let host = request.uri().authority().map(Authority::as_str).or(header);
        if self.is_loopback && host.is_some_and(|host| !self.knows(host)) {
            return refuse(
                "the Host is not this machine",
                "Call it as localhost, or list the name under allowed_hosts in its configuration.",
            );
        }
        let is_own = |origin: &http::HeaderValue| {
            let authority = origin
                .to_str()
                .ok()
                .and_then(|origin| origin.split_once("://"))
                .map(|parts| parts.1);
            let is_public = |url: &Url| *origin == url.origin().ascii_serialization();
            authority
                .zip(host)
                .is_some_and(|(authority, host)| authority.eq_ignore_ascii_case(host))
                || self.public_url.is_some_and(is_public)
        };
        if request.headers().get_all(ORIGIN).iter().all(is_own) {
            Ok(())
        } else {
            refuse(
                "the request comes from a page of another Origin",
                "Call from a server or a command line.",
            )
        }
    }

    fn knows(&self, host: &str) -> bool {
        let name = without_port(host);
        let listed = self.allowed_hosts.iter().map(String::as_str);
        let mut allowed = listed.chain(self.public_url.and_then(Url::host_str));
        names_this_machine(name) || allowed.any(|allowed| allowed.eq_ignore_ascii_case(name))
    }
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |parts| parts.0)
}

fn names_this_machine(name: &str) -> bool {
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// Whether a request that came over loopback bears a proxy's marks, and so may be from anywhere.
pub(super) fn is_forwarded(request: &Parts) -> bool {
    let is_a_proxys = |name: &http::HeaderName| {
        let name = name.as_str();
        name.starts_with("x-forwarded-") || PROXY_HEADERS.contains(&name)
    };
    let header = || request.headers.get(HOST)?.to_str().ok();
    let host = request.uri.authority().map(Authority::as_str).or_else(header);
    // Unless it is told otherwise, nginx adds no header, but speaks HTTP/1.0.
    request.version < http::Version::HTTP_11
        || request.headers.keys().any(is_a_proxys)
        || host.is_some_and(|host| !names_this_machine(without_port(host)))
}
