//! The `spaces` part: SpaceJMP's examples, and what a reboot keeps of spaces and segments.

use anyhow::Result;

use super::drive::Drive;
use super::invocation::exec;
use super::{Check, checks};

pub(super) fn checks() -> Vec<Check> {
    checks!("spaces":
        raw_pointers_are_shared_at_an_address_in_use_and_outlast_a_reboot,
        a_store_with_no_server_loses_no_update_and_outlives_killed_clients,
    )
}

fn raw_pointers_are_shared_at_an_address_in_use_and_outlast_a_reboot() -> Result<()> {
    let list = "0x400000000020: one\n0x400000000040: two\n0x400000000000: Bob's own 42\n";
    for drive in [Drive::new()?, Drive::new()?.into_disk()] {
        drive
            .exec("", "spaces-example alice /home/list one two && spaces-example bob /home/list")?
            .exits(0)?
            .prints(list)?;
        // The space keeps the segment, and the last name takes both along.
        let script = "set -e; rm /home/list.data; su user -c 'spaces-example bob /home/list'
            free() { stat -f -c %f /home; }; before=$(free); rm /home/list; test $(free) -gt $before";
        drive.exec("", script)?.exits(0)?.prints(list)?;
        drive.check()?;
    }
    Ok(())
}

fn a_store_with_no_server_loses_no_update_and_outlives_killed_clients() -> Result<()> {
    let script = r#"set -e; store() { verb=$1; shift; spaces-example $verb /tmp/store "$@"; }
        store create; store put fruit apple
        for client in 1 2 3; do store count visits 500 & done; wait
        for key in a b c d; do
            spaces-example count /tmp/store $key 100000000 &
            until store get $key >/dev/null 2>&1; do :; done; kill -9 $!; wait
        done
        store count visits 1; store get visits
        su user -c 'spaces-example get /tmp/store fruit; ! spaces-example put /tmp/store fruit pear 2>/dev/null'"#;
    exec("", script)?.exits(0)?.prints("1501\napple\n").map(drop)
}
