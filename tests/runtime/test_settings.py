import pytest

from runtime.errors import TrueupError
from runtime.settings import load_settings


def test_a_secret_can_come_from_a_file(monkeypatch, tmp_path):
    monkeypatch.setenv("STRIPE_API_KEY_FILE", str(tmp_path / "key"))
    with pytest.raises(TrueupError, match="Cannot read STRIPE_API_KEY_FILE"):
        load_settings()
    (tmp_path / "key").write_text("rk_live_abc\n")
    assert (load_settings().require("api_key"), load_settings().livemode) == ("rk_live_abc", True)
    monkeypatch.setenv("STRIPE_API_KEY", "sk_test_abc")
    with pytest.raises(TrueupError, match="Both STRIPE_API_KEY and STRIPE_API_KEY_FILE"):
        load_settings()


def test_every_bad_setting_is_named_and_no_value_is_shown(monkeypatch):
    bad = {"STRIPE_API_KEY": "pk_test_private", "TRUEUP_PORT": "private", "TRUEUP_STRIPE_RATE": "0"}
    for name, value in bad.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(TrueupError) as error:
        load_settings()
    assert all(name in str(error.value) for name in bad)
    assert "private" not in str(error.value)


def test_a_key_from_stripe_sandbox_create_is_a_test_key():
    assert load_settings(STRIPE_API_KEY="rkcs_test_abc").livemode is False


def test_the_variables_of_a_kubernetes_service_are_no_ports(monkeypatch):
    monkeypatch.setenv("TRUEUP_PORT", "tcp://192.0.2.7:80")
    monkeypatch.setenv("TRUEUP_ADMIN_PORT", "tcp://192.0.2.8:80")
    assert (load_settings().port, load_settings().admin_port) == (8080, 9464)
