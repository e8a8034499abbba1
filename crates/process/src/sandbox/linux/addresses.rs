//! Which addresses an allowed name may lead to.
//!
//! Whoever runs a name's DNS chooses its addresses, and must not choose this machine's services.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Where an address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reach {
    Public,
    Private,
    Loopback,
    /// Link-local, multicast and reserved addresses, and clouds' metadata services.
    Special,
}

/// Why `host` may not be reached at `address`, if it may not.
pub(super) fn objection(host: &str, address: IpAddr, may_be_private: bool) -> Option<&'static str> {
    match reach(address) {
        Reach::Public => None,
        Reach::Private if may_be_private => None,
        Reach::Private => {
            Some("a private address, which needs its exact name listed, not a wildcard")
        }
        Reach::Loopback if host == "localhost" => None,
        Reach::Loopback => Some("a loopback address, which only the name localhost may have"),
        Reach::Special => Some("a link-local or reserved address, which is never allowed"),
    }
}

fn reach(address: IpAddr) -> Reach {
    match address.to_canonical() {
        IpAddr::V4(address) => reach_v4(address),
        IpAddr::V6(address) => reach_v6(address),
    }
}

fn reach_v4(address: Ipv4Addr) -> Reach {
    match address.octets() {
        [127, ..] => Reach::Loopback,
        [0 | 224.., ..] | [169, 254, ..] | [192, 0, 0, _] => Reach::Special,
        [100, 100, 100, 200] | [168, 63, 129, 16] => Reach::Special,
        [10, ..] | [100, 64..=127, ..] | [172, 16..=31, ..] | [192, 168, ..] => Reach::Private,
        [198, 18 | 19, ..] => Reach::Private,
        _ => Reach::Public,
    }
}

fn reach_v6(address: Ipv6Addr) -> Reach {
    let embedded =
        |high: u16, low: u16| match reach_v4((u32::from(high) << 16 | u32::from(low)).into()) {
            Reach::Loopback => Reach::Special,
            reach => reach,
        };
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 1] => Reach::Loopback,
        // NAT64 and 6to4 lead to an IPv4 address.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
        [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => Reach::Special,
        [0xfc00..=0xfdff, ..] => Reach::Private,
        [0x2000..=0x3fff, ..] => Reach::Public,
        _ => Reach::Special,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_placed_however_they_are_written() {
        for (expected, addresses) in [
            (Reach::Public, "203.0.113.7 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::cb00:7107"),
            (Reach::Private, "10.1.2.3 172.31.0.1 192.168.0.1 100.64.0.1 fd12::1 ::ffff:10.0.0.1"),
            (Reach::Loopback, "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1"),
            (Reach::Special, "0.0.0.0 169.254.1.1 224.0.0.1 :: fe80::1 ff02::1 2002:7f00:1::"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(reach(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    #[test]
    fn only_a_name_that_is_meant_to_leads_inside() {
        for (host, address, may_be_private, expected) in [
            ("x.test", "203.0.113.7", false, true),
            ("x.test", "10.0.0.1", false, false),
            ("x.test", "10.0.0.1", true, true),
            ("x.test", "127.0.0.1", true, false),
            ("localhost", "::1", true, true),
            ("localhost", "169.254.1.1", true, false),
        ] {
            let objection = objection(host, address.parse().unwrap(), may_be_private);
            assert_eq!(objection.is_none(), expected, "{host} at {address}");
        }
    }
}
