from pathlib import Path

import pytest

from gpuco.common.errors import InputError
from gpuco.model.profile import match_gpu_profile


def write(catalog, name, content):
    path = Path(catalog.home.config_dir, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("config.toml", 'polcy = "fifo"', "polcy: unknown key. Did you mean 'policy'?"),
        ("config.toml", 'policy = "fif"', "policy: There is no policy 'fif'. Did you mean 'fifo'?"),
        ("config.toml", "[jobs]\ngrace_s = -1", "jobs.grace_s: must be a number, 0 or more, not -1"),
        ("config.toml", '[jobs]\nmax_time_s = "7d"', "write: max_time_s = 604800"),
        ("config.toml", '[jobs]\nram_mib = "16G"', "write: ram_mib = 16384"),
        ("config.toml", "[jobs]\ngrace_s = nan", "jobs.grace_s: must be a number"),
        ("config.toml", "[jobs]\ngrace_s = inf", "jobs.grace_s: must be a number"),
        ("config.toml", "[jobs]\ncpu_slots = true", "must be a whole number from 1 to 100000, not true"),
        ("config.toml", "[gpus]\nexclude = 1", "gpus.exclude: must be a list"),
        ("config.toml", '[gpus]\nexclude = [1, "2"]', "gpus.exclude[1]: must be a whole number"),
        ("config.toml", "grace_s = 2", "It belongs under [jobs]"),
        ("config.toml", "gpus = 2", "gpus: must be a table"),
        ("config.toml", "backend = []", "backend: cannot be []"),
        ("config.toml", "policy = fifo", "is not valid TOML"),
        ("config.toml", b"\x00\xff\x81", "is not valid TOML"),
        ("config.toml", '[[mock.cards]]\nprofile = "a10"', "mock.cards[0].profile: There is no GPU profile"),
        ("profiles/policies/mine.toml", '[cooldown]\nmode = "fix"', "cooldown.mode: cannot be 'fix'. Did you mean"),
        ("profiles/policies/mine.toml", 'extends = "mine"', "leads back"),
        ("profiles/policies/mine.toml", 'extends = "ballanced"', "extends: There is no policy"),
        ("profiles/gpus/mine.toml", 'name = "x"', "idle_w: is missing"),
    ],
)
def test_a_wrong_file_is_named_with_its_key_and_what_is_allowed(catalog, name, content, expected):
    path = write(catalog, name, content)
    with pytest.raises(InputError) as raised:
        catalog.check_all()
    assert str(path) in str(raised.value)
    assert expected in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_on_windows_is_read(catalog, encoding):
    write(catalog, "config.toml", '# 83 °C\r\npolicy = "fifo"\r\n'.encode(encoding))
    assert catalog.config().policy == "fifo"


def test_a_users_policy_extends_a_shipped_one(catalog):
    write(catalog, "profiles/policies/study.toml", 'extends = "fifo"\n[cooldown]\nmode = "fixed"')
    write(catalog, "profiles/policies/benchmark.toml", 'extends = "benchmark"\n[cooldown]\nstart_c = 50')
    study, benchmark = catalog.policy("study"), catalog.policy("benchmark")
    assert (study.name, study.cooldown.mode, study.order.interleave) == ("study", "fixed", False)
    assert (benchmark.cooldown.start_c, benchmark.cooldown.mode) == (50, "same_temperature")


def test_a_policy_that_sets_the_look_ahead_still_loads(catalog):
    write(catalog, "profiles/policies/old.toml", "[order]\nlook_ahead_steps = 500\nageing = 0.2")
    assert catalog.policy("old").order.ageing == 0.2


def test_a_value_in_a_windows_code_page_keeps_its_accent(catalog):
    write(catalog, "config.toml", '[notify]\njobs = "mail -s Terminé ada"'.encode("cp1252"))
    assert catalog.config().notify.jobs == "mail -s Terminé ada"


def test_a_policy_path_in_the_config_starts_at_the_configs_folder(catalog):
    write(catalog, "config.toml", 'policy = "night.toml"')
    write(catalog, "night.toml", "[cooldown]\nmax_s = 7")
    assert catalog.policy(catalog.config().policy).cooldown.max_s == 7


@pytest.mark.parametrize(
    ("gpu_name", "limit_w"),
    [
        ("NVIDIA GeForce RTX 3090", 350),
        ("NVIDIA GeForce RTX 3090 Ti", None),
        ("Tesla V100S-PCIE-32GB", 250),
        ("NVIDIA T400", None),
    ],
)
def test_a_profile_matches_its_own_model_only(catalog, gpu_name, limit_w):
    profile = match_gpu_profile(catalog.gpus().values(), gpu_name)
    assert (profile and profile.power_limit_w) == limit_w
