//! Keeps web pages away from the router.
//!
//! A page on any site can make a browser post to a local port, and by pointing its own name at
//! 127.0.0.1 can read the answer too. `Origin` gives away the first, and `Host` the second.

use std::net::IpAddr;

use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use skillway_pipeline::outcome::{Code, Failure};

pub(super) struct Guard<'a> {
    pub(super) is_loopback: bool,
    pub(super) allowed_hosts: &'a [String],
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
            authority
                .zip(host)
                .is_some_and(|(authority, host)| authority.eq_ignore_ascii_case(host))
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
        let name = host
            .rsplit_once(':')
            .filter(|(_, port)| port.parse::<u16>().is_ok())
            .map_or(host, |parts| parts.0);
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
            || name.eq_ignore_ascii_case("localhost")
            || self.allowed_hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(name))
    }
}
