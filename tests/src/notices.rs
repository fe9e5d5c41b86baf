//! Deadlock notices that a test stores directly, as any release of zklock would have written them.

use crate::observer::Observer;

/// Says that a call holds one lock and waits for another, both as paths on the server. With the held path comes
/// the call's access to it, which is `exclusive` or `read`.
///
/// The call acknowledges every cycle and never fails, so a deadlock stands if this is its newest notice.
pub async fn store_notice(observer: &Observer, identity: &str, holds: (&str, &str), wants: &str, has_deadline: bool) {
    let (holds, access) = holds;
    let (directory, id) = (format!("{holds}%waits"), fastrand::u32(..));
    let text = format!(
        "zklock notice 1\nwait=1@{id:032x}\nseen={}\ndeadline={has_deadline}\nholds={access}\nholds_turn=0\n\
         wants=exclusive\nwants_turn=0\nwants_path={wants}\nidentity={identity}",
        i64::MAX
    );
    let node = format!("{directory}/_c_{id:08x}-0000-4000-8000-000000000000-__WAIT__0000000000");
    observer.create(&node, text.as_bytes()).await;
}
