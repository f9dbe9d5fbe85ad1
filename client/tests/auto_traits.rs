//! Users move the client's types and futures between threads, so losing `Send` or `Sync` would
//! break their programs. The compiler infers both from private details, so this file pins them
//! down. The test is that it compiles.

#![expect(dead_code, reason = "these functions only have to compile")]

use std::time::Duration;

use paddock_client::*;

fn types_can_be_shared_between_threads() {
    fn shared<T: Send + Sync + Unpin>() {}
    fn shared_and_cloned<T: Clone + Send + Sync + Unpin>() {}

    shared_and_cloned::<(Client, ClientBuilder, Admin, Error, LockError, SessionEvent)>();
    shared_and_cloned::<(Lock, LockSet, RwLock, Owner, Contender, GuardView, Deadlock)>();
    shared_and_cloned::<(Barrier, Counter, Election, Group, WorkQueue)>();
    shared_and_cloned::<(blocking::Client, blocking::Lock)>();
    shared::<(LockGuard, LockSetGuard, blocking::LockGuard)>();
    shared::<(Watch, PersistentWatch, SessionEvents, Transaction)>();
    shared::<(Membership, Subtree, SubtreeCache, AdminError, Job, RunError)>();
}

/// Takes what `tokio::spawn` would take, apart from the lifetime.
fn send(_: impl Future + Send) {}

fn calls_can_be_spawned(client: &Client, mut events: SessionEvents, mut watch: PersistentWatch) {
    send(Client::connect(""));
    send(client.close());
    send(events.recv());
    send(client.get(""));
    send(client.exists(""));
    send(client.kind(""));
    send(client.children(""));
    send(client.acl(""));
    send(client.get_many(&[""]));
    send(client.descendant_count(""));
    send(client.descendants("", |_| {}));
    send(client.ephemerals(""));
    send(client.identities());
    send(client.sync());
    send(client.watch_data(""));
    send(client.watch_exists(""));
    send(client.watch_children(""));
    send(client.watch_node(""));
    send(client.watch_subtree(""));
    send(watch.recv());
    send(client.create("", "", CreateMode::Persistent));
    send(client.set("", ""));
    send(client.set_acl("", Vec::new(), None));
    send(client.put("", ""));
    send(client.update("", |_| ""));
    send(client.try_update("", |_| Ok::<_, Error>("")));
    send(client.delete(""));
    send(client.delete_all(""));
    send(client.transaction().commit());
    send(Subtree::read(client, "", |_| {}));
    send(async { Subtree::read(client, "", |_| {}).await?.write(client, "", |_| {}).await });
}

fn locks_can_be_spawned(lock: &Lock, set: &LockSet, guards: [LockGuard; 3], held: LockSetGuard) {
    send(lock.run(async |_| {}));
    send(lock.run_fallible(async |_| Ok(())));
    send(lock.lock());
    send(lock.lock_within(Duration::ZERO));
    send(lock.try_lock());
    send(set.run(async |_| {}));
    send(set.run_fallible(async |_| Ok(())));
    send(set.lock());
    send(set.lock_within(Duration::ZERO));
    send(held.lost());
    send(held.unlock());

    let [first, second, third] = guards;
    send(first.lost());
    send(first.view().lost());
    send(first.run(async |_| {}));
    send(second.downgrade());
    send(third.unlock());
}

/// Spawning also needs the future to own all that it uses, and to be `Send` for any lifetimes.
fn work_under_a_lock_can_be_spawned_for_good(lock: Lock, queue: WorkQueue, name: String) {
    tokio::spawn(lock.clone().lead(move |term| {
        let name = name.clone();
        async move { term.client().set(&name, "").await }
    }));
    tokio::spawn(async move {
        loop {
            let job = queue.take().await?;
            lock.run_fallible(async |guard| Ok(guard.client().set("", job.data()).await?)).await?;
            job.complete_with(|steps| steps.delete("")).await?;
            if queue.pending().await? == 0 {
                return Ok::<_, WorkError>(queue.push("").await?);
            }
        }
    });
}

fn recipes_can_be_spawned(client: &Client, membership: Membership, mut cache: SubtreeCache) {
    send(client.barrier("", 1).wait());
    send(client.counter("").get());
    send(client.counter("").add(1));
    send(client.election("").leader());
    send(client.group("").join(""));
    send(client.group("").members());
    send(client.group("").observe());
    send(membership.leave());
    send(client.cache(""));
    send(cache.changed());
    send(cache.changes());
}

fn operators_calls_can_be_spawned(admin: &Admin, order: Order, client: &Client) {
    send(admin.members());
    send(admin.status());
    send(admin.sessions());
    send(admin.manage(order));
    send(admin.backup(|_, _| Ok(())));
    send(client.contenders(""));
    send(client.locks(""));
}
