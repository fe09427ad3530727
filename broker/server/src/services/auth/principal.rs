//! Who is asking: [`Principal`].

use std::net::{IpAddr, Ipv4Addr};

use tailrace_metadata::acls::{ANONYMOUS, Caller};
use tailrace_settings::BrokerSettings;

#[derive(Clone)]
pub struct Principal {
    caller: Caller,
    is_checked: bool,
}

impl Principal {
    pub fn of(settings: &BrokerSettings, user: &str, address: IpAddr) -> Principal {
        let caller = Caller::new(user, address);
        let is_super = settings.super_users.iter().any(|name| name == caller.principal());
        Principal { caller, is_checked: !is_super }
    }

    /// For a client of a listener that admits anyone, and for the peer port.
    pub fn unchecked() -> Principal {
        Principal::anyone_at(Ipv4Addr::UNSPECIFIED.into())
    }

    pub fn anyone_at(address: IpAddr) -> Principal {
        Principal { caller: Caller::new(ANONYMOUS, address), is_checked: false }
    }

    pub fn user(&self) -> &str {
        self.caller.user()
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Whether ACLs apply to it.
    pub fn is_checked(&self) -> bool {
        self.is_checked
    }
}
