//! What `twz` does on Linux as in the guest. The guest's own tests cover the rest.

use std::process::Command;

use libtwz::backend::private;
use libtwz::object::{Resolver, Target};
use libtwz::{BaseType, IPtr, Invariant, Object};

fn twz(words: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_twz"));
    let output =
        command.args(words).env("LICORICE_OBJECTS", private()).current_dir(private()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_named_object_is_persistent_and_comes_back_from_its_bundle() {
    let id = twz(&["create", "made"]);
    assert!(twz(&["stat", "made"]).contains("medium: paged\n"));
    twz(&["export", "made", "bundle"]);
    twz(&["rm", "made"]);
    assert!(!twz(&["ls"]).contains(id.trim()));
    assert!(twz(&["import", "bundle", "again"]).starts_with(&format!("root: {id}")));
    assert!(twz(&["stat", "again"]).starts_with(&format!("id: {id}")));
}

#[test]
fn the_graph_follows_paths_and_shows_other_names() {
    #[derive(Default, Invariant, BaseType)]
    #[repr(C)]
    struct Links([IPtr<Links>; 3]);
    static OTHER: Resolver = Resolver::new("other", &|_| Err(libtwz::Error::BadName));

    let path = format!("{}/links", private().display());
    let links = Object::open_or_create(&path, Links::default).unwrap();
    let targets = [Target::path("links"), Target::path("no \"such\""), Target::named(&OTHER, "key")];
    links.tx(|tx| links.0.iter().zip(targets).try_for_each(|(link, target)| link.bind(tx, target))).unwrap();
    let (id, other) = (links.id(), OTHER.id());
    let expected = [
        format!("{id} Links"),
        format!(r#"  [1] rw- "links" {id} (shown above)"#),
        r#"  [2] rw- "no \"such\"" (No such file or directory (os error 2))"#.into(),
        format!(r#"  [3] rw- "key"@{other:016x} (only its own programs resolve it)"#),
    ];
    assert_eq!(twz(&["graph", &path]).lines().collect::<Vec<_>>(), expected);
    assert!(twz(&["graph", "--dot", &path]).contains(r#"[label="2 rw- \"no \\\"such\\\"\""];"#));
    assert!(twz(&["stat", &path]).contains("fot[1]: \"links\" rw-\n"));
}
