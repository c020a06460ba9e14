import pytest

from percore.errors import UsageError
from percore.settings import secrets, toml_file
from percore.settings.table import Settings
from percore_workers.sources.servers import ServerCommand


def parsed(*models, **settings):
    return Settings(**toml_file.parsed({"models": list(models), **settings}, Settings))


@pytest.mark.parametrize(
    "typed",
    [
        "HF_TOKEN=hunter2 app {port}",
        "ANYTHING='hunter2 and more' app {port}",
        "DB=postgres://me:hunter2@db/{index} app {port}",
        "app {port} --api-key hunter2",
        "app {port} --hf-token=hunter2 --db postgres://me:hunter2@db",
        "env MY_PASSWORD=hunter2 app {port}",
        """app {port} --config '{"slots": 4, "api_key": "hunter2"}'""",
        """sh -c 'PASSPHRASE="my hunter2" exec app --port {port}'""",
        "sh -c 'KEY=hunter2 exec app --api-key hunter2 --port {port}'",
    ],
)
def test_a_secret_is_hidden_and_comes_back(typed):
    settings = parsed(f"server:{typed}")
    assert "hunter2" not in repr(settings)
    before, after = ServerCommand(f"server:{typed}"), ServerCommand(settings.models[0])
    revealed = settings.secrets.revealed
    assert list(map(revealed, after.words)) == before.words
    assert {name: revealed(value) for name, value in after.variables.items()} == before.variables


def test_a_long_code_in_a_query_is_a_key():
    path = "/run?code=Zx81kQpLm02Vt7RrYw55AaBb==&language_code=en"
    settings = parsed("server:app {port}", path=path)
    assert settings.path == "/run?code=${CODE}&language_code=en"
    assert settings.secrets.revealed(settings.path) == path
    assert parsed("server:app {port}", path="/run?code=en").path == "/run?code=en"


def test_settings_stay_readable():
    model = (
        "server:THREADS=4 BIND=0-7 CPUS={cpus} TYPE=fp16 MODE=fast app --max-batch-tokens 512 "
        "--tokenizer gpt2 --port {port} --config x.toml"
    )
    assert parsed(model).models == [model]


def test_two_values_of_one_name_stay_apart():
    settings = parsed("server:M=org/a-1 app {port}", "server:M=org/b-1 app {port}")
    assert [settings.secrets.settings_in(model) for model in settings.models] == [
        ["org/a-1"],
        ["org/b-1"],
    ]


def test_headers_and_urls():
    settings = parsed("http://host/a?n=1&key=hunter2", header={"X-Id": "hunter2"})
    assert settings.models == ["http://host/a?n=1&key=${KEY}"]
    assert settings.header == ["X-Id: ${X_ID}"]
    with pytest.raises(UsageError) as refusal:
        parsed("http://host", header="Bearer hunter2")
    assert "hunter2" not in str(refusal.value)


def test_a_saved_reference_is_read_from_the_environment(monkeypatch):
    monkeypatch.delenv("X_ID", raising=False)
    with pytest.raises(UsageError, match="set X_ID in the environment"):
        secrets.Secrets().revealed("Bearer ${X_ID}")
    monkeypatch.setenv("X_ID", "hunter2")
    monkeypatch.setenv("MY_TOKEN", "inherited")
    assert secrets.Secrets().revealed("Bearer ${X_ID}") == "Bearer hunter2"
    assert secrets.Secrets().scrubbed("hunter2 inherited", ["${X_ID}"]) == "${X_ID} ${MY_TOKEN}"


def test_a_script_may_have_its_own_variables_but_no_unset_secret(monkeypatch):
    monkeypatch.delenv("API_KEY", raising=False)
    assert secrets.Secrets().revealed("n=1; app ${n}", may_be_script=True) == "n=1; app ${n}"
    with pytest.raises(UsageError, match="set API_KEY"):
        secrets.Secrets().revealed("exec app --api-key ${API_KEY}", may_be_script=True)
