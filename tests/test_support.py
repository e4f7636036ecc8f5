import pytest

from support import run_isolated


def test_a_missing_server_skips_the_outer_test_too_and_fails_it_in_ci(tmp_path, monkeypatch):
    (tmp_path / "inner.py").write_text("import pytest\ndef test(): pytest.skip('no Orthanc')")
    monkeypatch.delenv("CI", raising=False)
    with pytest.raises(pytest.skip.Exception) as skipped:
        run_isolated(tmp_path / "inner.py")
    if "Orthanc" not in str(skipped.value):
        raise skipped.value  # this machine can't isolate a test
    monkeypatch.setenv("CI", "true")
    with pytest.raises(pytest.fail.Exception, match="no Orthanc"):
        run_isolated(tmp_path / "inner.py")
