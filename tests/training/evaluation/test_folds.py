from training.evaluation.folds import split_into_folds

GROUPS = [str(row % 150) for row in range(300)]


def test_split_into_folds_keeps_assignments_when_groups_are_added():
    before = split_into_folds(GROUPS[:60], seed=0)
    after = split_into_folds(GROUPS, seed=0)
    assert [rows.tolist() for rows in before] == [rows[rows < 60].tolist() for rows in after]


def test_split_into_folds_keeps_each_group_in_one_fold():
    for rows in split_into_folds(GROUPS, seed=0):
        assert set(rows[rows >= 150] - 150) == set(rows[rows < 150])
        assert len(rows) > 60
