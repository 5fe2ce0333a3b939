//! A damaged data directory is refused, with advice, and left as it is.

use super::*;

#[derive(Clone, Copy, Debug)]
enum Harm {
    Delete,
    Empty,
    Halve,
    /// Everything.
    Garble,
    /// One byte of each place that has this text.
    Flip(&'static str),
    /// Puts the store back as it was one run earlier.
    RollBack,
}

/// Has been run twice, and stopped. Gives the files as they were in between.
fn used() -> (Gateway, BTreeMap<PathBuf, Option<Vec<u8>>>) {
    avoid_end_of(DAY);
    let fixture = Fixture::stdio(bulky(200_000));
    let mut gateway = Gateway::ready(for_two_users(json!({"fx": fixture.entry()})));
    gateway.user("alice").connect(Kind::Bare).tool_names();
    gateway.stop(Signal::TERM);
    let earlier = contents(&gateway.data_dir());
    gateway.launch();
    gateway.user("bob").connect(Kind::Bare).tool_names();
    gateway.stop(Signal::TERM);
    (gateway, earlier)
}

fn inflict(harm: Harm, path: &Path, earlier: Option<&Option<Vec<u8>>>) {
    let mut bytes = fs::read(path).unwrap();
    match harm {
        Harm::Delete => return fs::remove_file(path).unwrap(),
        Harm::Empty => bytes.clear(),
        // The end of sled's log is filler.
        Harm::Halve => bytes.truncate(bytes.iter().rposition(|it| *it > 0).unwrap() / 2),
        Harm::Garble => fastrand::Rng::with_seed(1).fill(&mut bytes),
        Harm::Flip(text) => {
            let places: Vec<_> = memchr::memmem::find_iter(&bytes, text).collect();
            assert!(!places.is_empty());
            places.into_iter().for_each(|place| bytes[place] ^= 1);
        }
        Harm::RollBack => bytes = earlier.cloned().flatten().unwrap(),
    }
    fs::write(path, bytes).unwrap();
}

#[track_caller]
fn assert_refused_untouched(gateway: &mut Gateway, phrases: &[&str]) {
    let before = contents(&gateway.data_dir());
    // Nor does a second try get through, as when systemd starts it again.
    for _ in 0..2 {
        assert_eq!(gateway.try_launch().unwrap_err().code(), Some(1));
    }
    assert!(contents(&gateway.data_dir()) == before, "files have changed");
    assert_says(&gateway.log(), phrases);
    assert_says(&gateway.log(), &["greenroom restore", "aside"]);
}

#[test]
fn harm_to_a_file_is_reported_and_changes_nothing() {
    use Harm::*;
    const STORE: &str = "its store is damaged";
    let kinds: [(&str, &[Harm], &str); 8] = [
        ("store/db", &[Delete, Empty, Halve, Garble, Flip("alice"), Flip("bob"), RollBack], STORE),
        ("store/blobs/", &[Delete, Halve, Garble], STORE),
        ("store/snap.", &[Empty, Garble], STORE),
        ("store/conf", &[Garble], STORE),
        ("store/", &[Delete, Empty], STORE),
        ("store.stamp", &[Empty, Garble], STORE),
        ("admin.key", &[Empty, Halve, Garble], "admin.key is damaged"),
        ("token.key", &[Empty, Halve, Garble], "token.key is damaged"),
    ];
    let (original, earlier) = used();
    let whole = contents(&original.data_dir());
    let cases =
        kinds.iter().flat_map(|(files, harms, says)| harms.iter().map(move |it| (files, it, says)));
    each(cases, |(files, harm, says)| {
        let mut gateway = Gateway::prepare();
        fs::create_dir_all(gateway.path("data/store/blobs")).unwrap();
        for (path, bytes) in &whole {
            let Some(bytes) = bytes else { continue };
            let name = path.strip_prefix(original.data_dir()).unwrap();
            fs::write(gateway.data_dir().join(name), bytes).unwrap();
            if name.to_str().unwrap().starts_with(files) {
                inflict(*harm, &gateway.data_dir().join(name), earlier.get(path));
            }
        }
        assert_refused_untouched(&mut gateway, &[*says]);
    });
}

#[test]
fn a_missing_store_is_made_anew_only_when_the_operator_says_so_and_only_once() {
    let (mut gateway, _) = used();
    let admin = gateway.admin();
    gateway.write_config(&for_two_users(json!({})));
    fs::rename(gateway.path("data/store"), gateway.path("aside")).unwrap();
    assert_refused_untouched(&mut gateway, &["`store/db` is missing", ".accept-store"]);

    gateway.write("data/.accept-store", "");
    gateway.launch();
    admin.get("/admin/api/status").ok();
    assert_eq!(requests_today(&gateway, "alice"), 0);
    gateway.relaunch(Signal::KILL);
    gateway.stop(Signal::TERM);
    fs::remove_dir_all(gateway.path("data/store")).unwrap();
    gateway.try_launch().unwrap_err();
}

#[test]
fn what_loses_no_record_is_no_damage() {
    let (mut gateway, _) = used();
    // What a kill leaves while sled writes a snapshot.
    gateway.write("data/store/snap.7FFFFFFFFFFFFFFF.generating", "half");
    gateway.write("data/admin.key", "a long one of my own\r\n");
    fs::remove_file(gateway.path("data/store.stamp")).unwrap();
    fs::remove_file(gateway.path("data/token.key")).unwrap();
    gateway.write_config(&for_two_users(json!({})));
    gateway.launch();
    assert_eq!(["alice", "bob"].map(|user| requests_today(&gateway, user)), [1, 1]);
    assert_says(&gateway.log(), &["token.key was missing"]);
}
