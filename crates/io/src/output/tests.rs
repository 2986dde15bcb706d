use super::*;

const RESULT: [&str; 5] = ["amplitudes.npy", "cluster_group.tsv", "spike_clusters.npy", LAST, "spikecube.json"];

/// Writes `text` into every file of a result, and is killed after `fuse` changes of the commit.
fn sort(path: &Path, text: &str, overwrite: bool, fuse: usize) -> Result<Vec<String>> {
    let output = OutputFolder::claim(path, overwrite)?;
    fs::write(output.work_dir().join("checkpoint"), text).unwrap();
    RESULT.iter().for_each(|name| fs::write(output.staging_dir().join(name), text).unwrap());
    output.fuse.set(fuse);
    output.commit()
}

fn contents(path: &Path) -> [String; 5] {
    RESULT.map(|name| fs::read_to_string(path.join(name)).unwrap_or_default())
}

#[test]
fn a_kill_at_any_step_loses_nothing_and_the_same_command_completes() {
    const CURATED: [&str; 5] = ["old", "curated", "old", "old", "old"];
    for (overwrite, curated) in [(false, false), (true, false), (true, true)] {
        for fuse in 0.. {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path();
            if overwrite {
                sort(path, "old", false, usize::MAX).unwrap();
                fs::write(path.join("notes.txt"), "mine").unwrap();
            }
            if curated {
                fs::write(path.join("cluster_group.tsv"), "curated").unwrap();
            }
            let killed = sort(path, "new", overwrite, fuse).is_err();
            if path.join(LAST).exists() {
                let found = contents(path);
                assert!(found == ["new"; 5] || found == if curated { CURATED } else { ["old"; 5] }, "{found:?}");
            }
            if killed {
                let warnings = sort(path, "new", overwrite, usize::MAX).unwrap();
                assert_eq!(warnings.iter().any(|warning| warning.contains("curation-1")), curated);
            }
            assert_eq!(contents(path), ["new"; 5]);
            assert!(!path.join(SCRATCH).exists() && !path.join("curation-2").exists());
            assert_eq!(path.join("notes.txt").exists(), overwrite);
            assert_eq!(contents(&path.join("curation-1")), if curated { CURATED } else { [""; 5] });
            if !killed {
                assert!(fuse > 10);
                break;
            }
        }
    }
}

#[test]
fn an_edit_to_any_array_is_kept() {
    for name in ["amplitudes.npy", LAST] {
        let folder = tempfile::tempdir().unwrap();
        sort(folder.path(), "old", false, usize::MAX).unwrap();
        fs::write(folder.path().join(name), "OLD").unwrap();
        assert!(sort(folder.path(), "new", true, usize::MAX).unwrap()[0].contains("curation-1"));
        assert_eq!(fs::read(folder.path().join("curation-1").join(name)).unwrap(), b"OLD");
    }
}

#[test]
fn finished_busy_and_foreign_folders_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |path: &Path, overwrite| {
        let error = OutputFolder::claim(path, overwrite).unwrap_err();
        assert!(error.is_bad_input());
        error.to_string()
    };
    let path = folder.path().join("a/b");
    sort(&path, "old", false, usize::MAX).unwrap();
    assert!(refusal(&path, false).contains("--overwrite"));
    let _held = OutputFolder::claim(&path, true).unwrap();
    assert!(refusal(&path, true).contains("another run"));
    assert!(refusal(folder.path(), true).contains("did not write"));
    assert_eq!(names(folder.path()).unwrap(), ["a"]);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("nowhere", folder.path().join("link")).unwrap();
        assert!(refusal(&folder.path().join("link"), false).contains("no folder"));
    }
}

#[test]
fn checkpoints_outlive_a_run_and_staged_files_do_not() {
    let folder = tempfile::tempdir().unwrap();
    sort(folder.path(), "first", false, 0).unwrap_err();
    let output = OutputFolder::claim(folder.path(), false).unwrap();
    assert_eq!(names(output.work_dir()).unwrap(), ["checkpoint"]);
    assert!(names(output.staging_dir()).unwrap().is_empty());
}

#[test]
fn a_stale_report_goes_and_phys_cache_moves_aside() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    sort(path, "old", false, usize::MAX).unwrap();
    fs::write(path.join(REPORT), REPORT_TITLE).unwrap();
    fs::create_dir(path.join(".phy")).unwrap();
    assert!(sort(path, "new", true, usize::MAX).unwrap()[0].contains("curation-1"));
    assert!(!path.join("report.html").exists() && !path.join(".phy").exists());
    assert_eq!(names(&path.join("curation-1")).unwrap(), [".phy"]);
}

#[test]
fn a_users_own_report_is_not_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    sort(path, "old", false, usize::MAX).unwrap();
    fs::write(path.join(REPORT), "<title>My notes</title>").unwrap();
    let output = OutputFolder::claim(path, true).unwrap();
    for name in [REPORT, LAST] {
        fs::write(output.staging_dir().join(name), REPORT_TITLE).unwrap();
    }
    assert!(output.commit().unwrap()[0].contains("curation-1"));
    assert_eq!(fs::read(path.join("curation-1").join(REPORT)).unwrap(), b"<title>My notes</title>");
}

#[test]
fn a_later_versions_plan_is_not_carried_out() {
    let folder = tempfile::tempdir().unwrap();
    let (path, scratch) = (folder.path(), folder.path().join(SCRATCH));
    sort(path, "old", false, usize::MAX).unwrap();
    fs::create_dir_all(scratch.join("ready")).unwrap();
    let plan = r#"{"format_version": 2, "aside": "curation-1", "clear": [["amplitudes.npy", false]]}"#;
    fs::write(scratch.join(PLAN), plan).unwrap();
    assert!(OutputFolder::claim(path, true).unwrap_err().to_string().contains("update spikecube"));
    assert_eq!(contents(path), ["old"; 5]);
}

#[test]
fn a_report_that_is_added_last_is_part_of_the_result_and_one_that_fails_commits_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let commit = |report: &dyn Fn(&Path) -> Result<()>| {
        let output = OutputFolder::claim(path, true)?;
        RESULT.iter().for_each(|name| fs::write(output.staging_dir().join(name), "new").unwrap());
        output.commit_with_report(report)
    };
    assert!(commit(&|staging| Err(bad(staging, "no report"))).is_err());
    assert!(!path.join(LAST).exists());
    for _ in 0..2 {
        let written =
            |staging: &Path| fs::write(staging.join(REPORT), REPORT_TITLE).map_err(|cause| bad(staging, cause));
        assert!(commit(&written).unwrap().is_empty(), "nothing is taken for curated");
        assert_eq!(fs::read_to_string(path.join(REPORT)).unwrap(), REPORT_TITLE);
    }
}
