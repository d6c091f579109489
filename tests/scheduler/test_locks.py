from scheduler.locks import try_acquire_lock


def test_try_acquire_lock_is_exclusive_until_released(tmp_path):
    path = tmp_path / "lock"
    with try_acquire_lock(path) as is_first_acquired, try_acquire_lock(path) as is_second_acquired:
        assert is_first_acquired
        assert not is_second_acquired
    with try_acquire_lock(path) as is_reacquired:
        assert is_reacquired
