//! Objects, pages and points that are missing or damaged.

use tailrace_log::TimeQuery;

use super::*;

type Spoil = fn(&Backup, &str);

/// Each with whether the object is then missing.
const WAYS: [(Spoil, bool); 4] = [
    (|backup, key| drop(backup.bucket.remove(key)), true),
    (|backup, key| backup.bucket.flip_bit(key, 0), false),
    (|backup, key| backup.bucket.flip_bit(key, backup.bucket.peek(key).unwrap().len() - 1), false),
    (|backup, key| backup.bucket.insert(key, backup.bucket.peek(key).unwrap().slice(..5)), false),
];

#[tokio::test(start_paused = true)]
async fn reads_and_verify_name_a_bad_object_with_its_offsets() {
    let mut sound = Backup::new(0).await;
    sound.append(FIRST, singles(66), Kind::Own).await;
    sound.append(FIRST, singles(1), PACKED).await;
    sound.tidy(FIRST).await;
    sound.commit(true, None).await;
    let [head, page, _, packed] = <[Extent; 4]>::try_from(sound.extents(FIRST)).unwrap();
    let listed = sound.repository.page(&page).await.unwrap().swap_remove(30);
    // First the edits tell of the objects, and then a snapshot does.
    for _ in 0..2 {
        assert!(sound.verify(true).await.unwrap().is_empty());
        for (extent, (spoil, is_missing)) in
            [&head, &page, &listed, &packed].into_iter().flat_map(|it| WAYS.map(|way| (it, way)))
        {
            let (backup, key) = (sound.fork(), extent.key(FIRST));
            spoil(&backup, &key);
            let (reader, any_time) = (backup.reader(FIRST), TimeQuery::AtOrAfter(Timestamp(0)));
            let fault = fault_of(read_all(&reader, 1000).await);
            assert_eq!((&fault.key, fault.damage.is_none()), (&key, is_missing));
            assert!(fault.to_string().contains(&format!("offsets {} to {},", extent.base, extent.end + -1)));
            assert!(reader.archive.may_need(&fault));
            assert_eq!(fault_of(reader.search_time(any_time, extent.offsets()).await), fault);
            assert_eq!(fault_of(backup.compaction(FIRST, 1 << 20, ROOMY).await), fault);
            let found =
                backup.verify(is_missing).await.unwrap().into_iter().map(|it| (it.fault.key, it.held));
            assert_eq!(Vec::from_iter(found), [(key, vec![(FIRST, extent.offsets())])]);
        }
        sound.expire_all().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn verify_reads_all_of_a_page_that_only_a_copy_still_has_whole() {
    let mut backup = Backup::new(0).await;
    backup.append(FIRST, singles(65), Kind::Own).await;
    backup.tidy(FIRST).await;
    let (point, history) = (backup.commit(true, None).await.number, backup.logs[&FIRST].clone());
    let last = backup.repository.page(&backup.extents(FIRST)[1]).await.unwrap().pop().unwrap();
    backup.edit(FIRST, vec![Edit::Truncate(Offset(10))]);
    backup.copy(FIRST, point, partition(1), history).await;
    backup.commit(true, Some(SnapshotKind::Revives)).await;
    backup.expire_all().await.unwrap();
    backup.bucket.remove(&last.key(FIRST)).unwrap();
    let held = backup.verify(false).await.unwrap().into_iter().flat_map(|it| it.held);
    assert_eq!(Vec::from_iter(held), [(partition(1), last.offsets())]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_list_of_aborts_fails_the_reads_that_it_bears_on() {
    let mut backup = Backup::new(0).await;
    let abort = Content::Marker { producer: 9, committed: false };
    backup.append(FIRST, vec![vec![Content::put_by(9, 1)], vec![abort]], Kind::Own).await;
    let key = backup.extents(FIRST)[1].key(FIRST);
    backup.bucket.flip_bit(&key, 7);
    let (reader, wanted) = (backup.reader(FIRST), super::cache::from(Offset(0)));
    assert!(reader.read(wanted, Offset(2), false, Access::Waiting).await.unwrap().is_some());
    assert_eq!(fault_of(reader.read(wanted, Offset(2), true, Access::Waiting).await).key, key);
}

/// Point 1 claims the bucket. Each letter is another, with one more record: whole or behind, and a capital has a snapshot.
async fn with_points(letters: &str) -> (Backup, Vec<Moment>) {
    let mut backup = Backup::new(0).await;
    let mut moments = vec![Moment::default(), backup.catalog.header.at];
    for letter in letters.chars() {
        backup.append(FIRST, singles(1), PACKED).await;
        let snapshot = letter.is_uppercase().then_some(SnapshotKind::Plain);
        moments.push(backup.commit(letter.eq_ignore_ascii_case(&'w'), snapshot).await);
    }
    (backup, moments)
}

#[tokio::test(start_paused = true)]
async fn around_any_two_bad_points_each_search_gives_what_can_still_be_read() {
    const LETTERS: &str = "wbWwwbBbwWb";
    let (mut sound, moments) = with_points(LETTERS).await;
    let (newest, letter) = (sound.newest(), |number: u64| format!("-B{LETTERS}").as_bytes()[number as usize]);
    let is_whole = |number: &u64| letter(*number).eq_ignore_ascii_case(&b'w');
    for bad in (1..=newest).flat_map(|one| (one..=newest).map(move |other| [one, other])) {
        let backup = sound.fork();
        backup.bucket.flip_bit(&point_key(bad[0]), 9);
        backup.bucket.remove(&point_key(bad[1]));
        let first_bad = |number: u64| {
            let snapshot = (1..=number).rfind(|it| letter(*it).is_ascii_uppercase()).unwrap();
            (snapshot..=number).find(|it| bad.contains(it))
        };
        let (repository, mut readable) = (&backup.repository, Vec::new());
        for number in 1..=newest {
            match repository.catalog(number, None).await {
                Ok(_) => readable.push(number),
                Err(error) => assert!(bad.map(point_key).contains(&fault_of::<()>(Err(error)).key)),
            }
            assert_eq!(readable.last() == Some(&number), first_bad(number).is_none());
            if !bad.contains(&1) {
                let expected = readable.iter().copied().rfind(is_whole).map(|it| moments[it as usize]);
                assert_eq!(
                    repository.last_sound_point(number).await.unwrap(),
                    expected,
                    "{bad:?} up to {number}"
                );
            }
            // A bad point is never passed over if it may be the one that is asked for.
            let found =
                repository.whole_point(newest, Some(Timestamp(moments[number as usize].time.0 + 1))).await;
            let expected = (1..=number.max(2)).rfind(is_whole).map(|it| moments[it as usize]);
            match bad.contains(&number.max(2)) || bad.contains(&(number.max(2) + 1)) {
                true => assert!(fault_of(found).is_of_point()),
                false => assert_eq!(found.unwrap(), expected, "{bad:?} at {number}"),
            }
        }
        let named = backup.verify(false).await.unwrap().into_iter().map(|it| it.fault.key);
        assert!(named.eq(std::collections::BTreeSet::from(bad).into_iter().map(point_key)));

        let salvaged = repository.salvage(newest, None).await.unwrap();
        let end = salvaged.archive(FIRST).map_or(0, |it| it.end.0 as u64);
        assert_eq!(
            (salvaged.header.at.number, end),
            (newest, readable.last().map_or(0, |it| it - 1)),
            "{bad:?}"
        );
        assert!(salvaged.header.era >= sound.catalog.header.era);
        let known = repository.salvage(newest, Some(&sound.catalog)).await.unwrap();
        assert_eq!(known, sound.catalog);
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_of_what_was_salvaged_mends_the_backup() {
    let (sound, _) = with_points("wWbbbb").await;
    sound.bucket.flip_bit(&point_key(6), 9);
    let salvaged = sound.repository.salvage(sound.newest(), None).await.unwrap();
    let mut backup = Backup::over(sound.bucket, sound.machine, salvaged, sound.rng);
    backup.logs = sound.logs;
    backup.logs.get_mut(&FIRST).unwrap().truncate(Offset(4));
    backup.commit(false, Some(SnapshotKind::Revives)).await;
    backup.expire_all().await.unwrap();
    backup.assert_reads_back().await;
    assert_eq!(backup.data_keys(), backup.needed_by(&backup.catalog).await);
    assert!(backup.verify(false).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn nothing_refers_to_an_object_that_the_bucket_has_refused() {
    let mut backup = Backup::new(0).await;
    let (mut writer, mut log) = (backup.writer(), History::default());
    let mut edits = Vec::new();
    backup.bucket.fail_after(1);
    for kind in [Kind::Own, PACKED] {
        let piece = log.write(vec![Content::put(0)], Timestamp(0), &mut backup.rng);
        let extents = vec![writer.add_piece(FIRST, &piece, kind).await];
        edits.push(Edit::Put(Box::new(Archive {
            extents: extents.clone(),
            ..Archive::at(FIRST, Offset(0), None)
        })));
        edits.push(Edit::Append { extents, epochs: Vec::new() });
    }
    let written = writer.finish().await;
    assert!(matches!(written.failure, Some(Error::Unavailable(_))));
    assert_eq!(
        Vec::from_iter(edits.chunks_mut(1).map(|it| written.complete(it))),
        [true, true, false, false]
    );
    assert!(matches!(backup.verify(false).await, Err(Error::Unavailable(_))), "an outage is no finding");
}
