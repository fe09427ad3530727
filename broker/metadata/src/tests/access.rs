//! Users and ACLs.

use super::*;
use crate::acls::Operation::{self, *};
use crate::acls::{Acl, Acls, Caller, Kind, Pattern, Permission};
use crate::users::{Credential, Mechanism};

/// A name that ends in a dot is a prefix.
fn allow(user: &str, operation: Operation, name: &str) -> Acl {
    let pattern = if name.ends_with('.') { Pattern::Prefixed } else { Pattern::Literal };
    Acl::allowing(user, operation, Kind::Topic, pattern, name)
}

fn deny(user: &str, operation: Operation, name: &str) -> Acl {
    Acl { permission: Permission::Deny, ..allow(user, operation, name) }
}

fn ann() -> Caller {
    Caller::new("ann", "::ffff:10.0.0.1".parse().unwrap())
}

#[test]
fn a_denial_wins_and_only_an_allowance_implies_another() {
    let from = |host: &str| Acl { host: host.into(), ..allow("ann", Read, "a.b") };
    for (acls, operation, strict, open) in [
        (vec![], Read, false, true),
        (vec![allow("bob", Read, "a.")], Read, false, false),
        (vec![allow("bob", Read, "b.")], Read, false, true),
        (vec![allow("*", All, "*")], Delete, true, true),
        (vec![allow("ann", Read, "a.")], Describe, true, true),
        (vec![allow("ann", Read, "a.")], DescribeConfigs, false, false),
        (vec![allow("ann", Read, "a.b"), deny("*", All, "a.")], Read, false, false),
        (vec![allow("ann", Write, "a.b"), deny("ann", Read, "*")], Describe, true, true),
        (vec![from("10.0.0.1")], Read, true, true),
        (vec![from("::ffff:a00:1")], Read, true, true),
        (vec![from("10.0.0.2")], Read, false, false),
    ] {
        let acls = Acls::from(acls);
        let decided = [false, true].map(|open| acls.allows(&ann(), operation, Kind::Topic, "a.b", open));
        assert_eq!(decided, [strict, open], "{operation:?} under {acls:?}");
        assert_eq!(
            [false, true].map(|open| acls.allowing(&ann(), operation, Kind::Topic, open)("a.b")),
            decided
        );
    }
}

#[test]
fn some_topic_is_writable_unless_denials_cover_every_allowance() {
    for (allowed, denied, expected) in [
        ("a.b", "a.", false),
        ("a.", "a.b", true),
        ("a.b.", "a.", false),
        ("*", "a.", true),
        ("a.", "*", false),
    ] {
        let acls = Acls::from(vec![allow("ann", Write, allowed), deny("ann", Write, denied)]);
        assert_eq!(acls.allows_some(&ann(), Write, Kind::Topic, false), expected, "{allowed} but {denied}");
    }
}

#[test]
fn what_is_removed_leaves_no_trace_and_what_could_not_work_is_refused() {
    let mut cluster = Cluster::of(1);
    let adding = |acl| Command::AlterAcls { add: vec![acl], remove: Vec::new() };
    let user = |name: &str, iterations: Option<u32>| {
        let key = vec![0; 32];
        let credential =
            |iterations| Credential { salt: vec![1], iterations, stored_key: key.clone(), server_key: key };
        Command::AlterUser(name.into(), vec![(Mechanism::Sha256, iterations.map(credential))])
    };
    cluster.submit(adding(allow("ann", Read, "a."))).unwrap();
    cluster.submit(user("ann", Some(4096))).unwrap();
    assert_eq!((cluster.image.acls().iter().count(), cluster.image.users().len()), (1, 1));
    cluster.submit(Command::AlterAcls { add: Vec::new(), remove: vec![allow("ann", Read, "a.")] }).unwrap();
    cluster.submit(user("ann", None)).unwrap();
    assert_eq!((cluster.image.acls(), cluster.image.users().len()), (&Acls::default(), 0));

    cluster.refuses(adding(Acl { host: "10.0.0.0/8".into(), ..deny("ann", Read, "a") }), "one address");
    cluster.refuses(adding(Acl { principal: "ann".into(), ..allow("", Read, "a") }), "User:billing");
    cluster.refuses(user("ann", Some(4095)), "4096 to 16384 iterations");
    cluster.refuses(user("*", Some(4096)), "cannot be a user's name");
}
